"""What a plan would return if it were stopped now.

A plan depends only on its job and on the states that it receives, so it can be run again from the
top, as on a resume. That gives any method a test curve, and the method itself never sees a score.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from flwr.serverapp import Grid

from base.errors import FedkinError
from strategies.engine.federation import Exchange, Federation
from strategies.engine.plans import Plan, State

T = TypeVar("T")


def preview(grid: Grid, federation: Federation, plan: Plan[T], states: Sequence[State]) -> T | None:
    """Give a new plan the last `states` of its first phases, and carry out the rest of it.

    Return None if the rest has more than single exchanges, as after a search, or if the plan finds
    the result unsound. Nothing enters the journal.
    """
    try:
        phase = next(plan)
        for state in states:
            phase = plan.send(state)
        while True:
            if not phase.ended(state := phase.begin()):
                if phase.rounds > 1:
                    return None
                exchange = Exchange(federation, phase, state)
                replies = exchange.collect(exchange.deliver(grid))
                state = replace(phase.update(state, replies), round=state.round + 1)
            phase = plan.send(state)
    except StopIteration as end:
        result: T = end.value
        return result
    except FedkinError:
        return None

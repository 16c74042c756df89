"""Carrying out a plan on sites that are at hand, as when a newcomer's file is given to `join`."""

from collections.abc import Sequence
from dataclasses import replace
from typing import TypeVar

from base.errors import FedkinError, at_site
from data.sites import Site
from strategies.engine.contract import Job, Phase, Plan, Replies, Request, State
from strategies.engine.replies import combine, gather

T = TypeVar("T")


def carry_out(plan: Plan[T], sites: Sequence[Site]) -> T:
    """Return what the plan returns. Every site answers every request."""
    try:
        phase = next(plan)
        while True:
            phase = plan.send(_last_state(phase, sites))
    except StopIteration as end:
        outcome: T = end.value
        return outcome


def _last_state(phase: Phase, sites: Sequence[Site]) -> State:
    state = phase.begin()
    while not phase.ended(state):
        replies = _replies(phase.job, sites, phase.request(state), state.round + 1)
        state = replace(phase.update(state, replies), round=state.round + 1)
    return state


def _replies(job: Job, sites: Sequence[Site], request: Request, round: int) -> Replies:
    common = {**request.shared, **request.options, "round": round}
    parts = request.step.function(job, sites, common, request.each)
    batch = gather(zip(job.sites, parts, strict=True), request.own, request.sums)
    for site, fault in batch.rejected.items():
        with at_site(site):
            raise FedkinError(
                f"{fault}, as when a loss overflows. Look for huge values in its rows."
            )
    return combine([batch], job.sites)

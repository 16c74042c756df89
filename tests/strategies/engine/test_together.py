import numpy as np
import pytest

from base.errors import FedkinError
from fedkin.checks.case import weights_of
from strategies import registry
from strategies.engine import Fit, Pick, Request, together
from strategies.engine.lanes import schedule
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime
from strategies.shared.method import Method

from support import as_file, regressions


def lane(job, *rounds):
    states = []
    for count in rounds:
        states.append((yield Averaging(job, Models.single(job), count, Regime(0.01))))
    return sum(state["heads"][0] * state.round for state in states)


class InTurn(Method):
    name = "in-turn"

    def carry_out(self, plans):
        results = []
        for plan in plans:
            results.append((yield from plan))
        return results

    def fit(self):
        plans = [lane(self.job, 1, 4), lane(self.job, 3), lane(self.job), lane(self.job, 2, 2)]
        first, second, nothing, third = yield from self.carry_out(plans)
        assert nothing == 0
        return Fit(self.job.model, Pick(np.array([first, second, third]), np.arange(3)), 1, True)


class SideBySide(InTurn):
    name = "side-by-side"

    def carry_out(self, plans):
        return together(self.job, "lanes", plans)


@pytest.mark.parametrize("participation", [1, 0.6])
def test_plans_side_by_side_give_their_own_results_in_fewer_exchanges(
    run, monkeypatch, participation
):
    monkeypatch.setattr(registry, "METHODS", (InTurn, SideBySide))
    settings = as_file(regressions([[1, 5], [2, 4], [9, 3]]))
    settings |= {"participation": participation, "train.lr": 0.01, "train.batch": 4}
    in_turn, joint = (run(settings, strategy=name) for name in ("in-turn", "side-by-side"))
    np.testing.assert_array_equal(weights_of(joint), weights_of(in_turn))
    assert in_turn.result["exchanges"] - joint.result["exchanges"] == (5 + 3 + 4) - (3 + 4)


class WithoutWaiting(InTurn):
    name = "without-waiting"

    def carry_out(self, plans):
        results = yield from schedule(self.job, "lanes", dict(zip("abcd", plans, strict=True)))
        return results.values()


def test_plans_that_do_not_wait_take_as_many_exchanges_as_the_longest(run, monkeypatch):
    monkeypatch.setattr(registry, "METHODS", (InTurn, WithoutWaiting))
    # Batches are drawn by the round, so each plan must be told its own.
    settings = as_file(regressions([[1, 5], [2, 4], [9, 3]])) | {"train.lr": 0.01, "train.batch": 4}
    in_turn, joint = (run(settings, strategy=name) for name in ("in-turn", "without-waiting"))
    np.testing.assert_array_equal(weights_of(joint), weights_of(in_turn))
    assert in_turn.result["exchanges"] - joint.result["exchanges"] == (5 + 3 + 4) - 5
    assert joint.history["a/round"].dropna().tolist() == [1, 1, 2, 3, 4]
    assert joint.history["d/round"].dropna().tolist() == [1, 2, 1, 2]


def test_a_function_without_the_decorator_is_no_step():
    with pytest.raises(FedkinError, match=r"'lane' is not a step\. Put @fedkin\.step"):
        Request(lane).declared(None)

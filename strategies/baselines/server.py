"""The baselines on the server."""

import numpy as np

from data.arrays import Array
from strategies.baselines import site
from strategies.contract import Fit, Job, Phase, Pick, Plan, Replies, Request, State, ask, personal
from strategies.method import Method
from strategies.training import ROUNDS, SETTLED, relative_change

#: Local training has converged where the gradient is shorter than this.
_FLAT = 1e-5


class Averaging(Phase):
    name = "average"

    def begin(self) -> State:
        return State({"weights": self.job.initial_weights()})

    def request(self, state: State) -> Request:
        return Request(
            site.contribute,
            shared=state.arrays,
            own={"rows": (), "loss": ()},
            sums={"weights": state["weights"].shape},
            attendance="sample",
        )

    def update(self, state: State, replies: Replies) -> State:
        old, rows = state["weights"], replies.own["rows"].sum()
        new = (replies.sums["weights"] / rows).astype(old.dtype) if rows else old
        change = relative_change(new, old)
        return State(
            {"weights": new},
            metrics={"loss": replies.mean("loss"), "change": change},
            converged=change < SETTLED and len(replies.index) == len(self.job.sites),
        )


class FedAvg(Method):
    """One model for all sites."""

    name = "fedavg"

    def fit(self) -> Plan[Fit]:
        state = yield Averaging(self.job, self.job.settings.rounds_or(ROUNDS))
        weights = Pick(state["weights"][None], np.zeros(len(self.job.sites), dtype=int))
        return Fit(self.job.model, weights, state.round, state.converged)


class FineTune(Method):
    """FedAvg, then one round of steps at each site."""

    name = "finetune"

    def fit(self) -> Plan[Fit]:
        state = yield Averaging(self.job, self.job.settings.rounds_or(ROUNDS))
        replies = yield from _train_alone(self.job, state["weights"], rounds=1)
        sites = len(self.job.sites)
        weights = replies.over("weights", np.tile(state["weights"], (sites, 1)))
        return Fit(self.job.model, Pick(weights, np.arange(sites)), state.round, state.converged)


class Local(Method):
    """Each site alone, with as many steps as it takes in the other methods."""

    name = "local"

    def fit(self) -> Plan[Fit]:
        rounds = self.job.settings.rounds_or(ROUNDS)
        replies = yield from _train_alone(self.job, self.job.initial_weights(), rounds)
        labelled = replies.own["rows"] > 0
        weights = personal(self.job, replies.index[labelled], replies.own["weights"][labelled])
        return Fit(self.job.model, weights, rounds, bool(replies.own["slope"].max() < _FLAT))


def _train_alone(job: Job, weights: Array, rounds: int) -> Plan[Replies]:
    own = {"weights": weights.shape, "rows": (), "slope": ()}
    request = Request(site.train_alone, {"weights": weights}, options={"rounds": rounds}, own=own)
    return ask(job, request)

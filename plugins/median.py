"""An example of your own strategy: FedAvg with a median, which one wild site cannot move.

fedkin run strategy=plugins/median.py:Median baselines=fedavg
"""

import numpy as np

import fedkin
from fedkin import Fit, Given, Job, Method, Part, Phase, Plan, Replies, Request, Site, State


@fedkin.step
def improve(job: Job, site: Site, given: Given) -> Part:
    """This runs at each site. Only the `Part` leaves it."""
    weights = fedkin.train(job, site, given["weights"], given["round"])
    return Part({"weights": weights, "rows": len(site.fitting)})


class Rounds(Phase):
    def begin(self) -> State:
        return State({"weights": self.job.initial_weights()})

    def request(self, state: State) -> Request:
        wanted = {"weights": state["weights"].shape, "rows": ()}
        return Request(improve, shared=state.arrays, own=wanted, attendance="sample")

    def update(self, state: State, replies: Replies) -> State:
        models = replies.own["weights"][replies.own["rows"] > 0]
        weights = np.median(models, axis=0) if len(models) else state["weights"]
        change = float(np.linalg.norm(weights - state["weights"]))
        return State({"weights": weights}, metrics={"change": change}, converged=change < 1e-6)


class Median(Method):
    def fit(self) -> Plan[Fit]:
        state = yield Rounds(self.job, self.job.settings.rounds_or(30))
        everyone = fedkin.common(self.job, state["weights"])
        return Fit(self.job.model, everyone, state.round, state.converged)

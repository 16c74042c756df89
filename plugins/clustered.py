"""An example of a clustered strategy: IFCA, in which a site remembers the models' earlier losses.

fedkin run strategy=plugins/clustered.py:Clustered options=k=4 baselines=fedavg
"""

import numpy as np

import fedkin
from fedkin import Fit, Given, Job, Method, Part, Phase, Pick, Plan, Replies, Request, Site, State


@fedkin.step
def choose_and_train(job: Job, site: Site, given: Given) -> Part:
    """Train the model with the lowest running loss. `given["losses"]` is this site's own state."""
    now = np.array([job.model.loss(weights, site.fitting) for weights in given["models"]])
    losses = now + given["losses"] / 2
    weights = fedkin.train(job, site, given["models"][losses.argmin()], given["round"])
    return Part({"losses": losses, "weights": weights, "rows": len(site.fitting)})


class Rounds(Phase):
    def begin(self) -> State:
        job, k = self.job, self.job.settings.keywords.get("k", 2)
        models = np.array([job.model.random(job.rng("start", round=j)) for j in range(k)])
        return State({"models": models, "losses": np.zeros((len(job.sites), k))})

    def request(self, state: State) -> Request:
        return Request(
            choose_and_train,
            shared={"models": state["models"]},
            each={"losses": state["losses"]},
            own={"losses": (len(state["models"]),), "weights": (self.job.model.size,), "rows": ()},
            attendance="sample",
        )

    def update(self, state: State, replies: Replies) -> State:
        own, models = replies.own, state["models"].copy()
        for j in range(len(models)):
            if (rows := own["rows"] * (own["losses"].argmin(axis=1) == j)).any():
                models[j] = np.average(own["weights"], axis=0, weights=rows)
            else:  # an unused model starts again from the site that is served worst
                models[j] = own["weights"][own["losses"].min(axis=1).argmax()]
        return State({"models": models, "losses": replies.over("losses", state["losses"])})


class Clustered(Method):
    def fit(self) -> Plan[Fit]:
        state = yield Rounds(self.job, self.job.settings.rounds_or(30))
        groups = state["losses"].argmin(axis=1)
        return Fit(self.job.model, Pick(state["models"], groups), state.round, False, groups)

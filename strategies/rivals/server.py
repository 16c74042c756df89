"""The rivals on the server."""

from dataclasses import replace

import numpy as np

from base.errors import FedkinError
from data.schema.targets import SUPERVISED
from strategies.engine import Fit, Job, Pick, Plan, Replies, Request, State
from strategies.engine.federation import Federation
from strategies.rivals import site
from strategies.shared.averaging.models import JoinTerms, Models
from strategies.shared.averaging.server import Averaging, Regime, run
from strategies.shared.method import Method
from strategies.shared.validation import tuned


class FedProx(Method):
    """FedAvg, with a proximal term that keeps a site's steps near the global model."""

    name, tasks = "fedprox", SUPERVISED

    def fit(self) -> Plan[Fit]:
        job, mu = self.job, self.job.settings.fedprox.mu
        if mu == "auto":
            return (yield from tuned(self, "fedprox.mu", (0.001, 0.01, 0.1, 1.0)))
        trained = yield from run(Averaging(job, Models.single(job), regime=Regime(proximal=mu)))
        fit = trained.models.as_fit(job, trained.state, trained.details | {"mu": mu})
        return replace(fit, groups=None)


class Ditto(Method):
    """Beside FedAvg, each site trains a model of its own that is drawn to the global one."""

    name, tasks = "ditto", SUPERVISED

    def fit(self) -> Plan[Fit]:
        if (mu := self.job.settings.ditto.mu) == "auto":
            return tuned(self, "ditto.mu", (1.0, 0.1, 0.01, 10.0))
        return _personalised(self.job, "ditto", mu=mu)


class FedRep(Method):
    """Sites share a representation, and each fits a head on it. The two take turns."""

    name, tasks = "fedrep", SUPERVISED

    def __init__(self, federation: Federation, job: Job) -> None:
        # A job's model has the layers of `ifca.head` last, and here those of `fedrep.head` must be.
        own = job.varied({"settings": {"ifca.head": job.settings.fedrep.head}})
        same = own.model == job.model and [*own.model.layout] == [*job.model.layout]
        super().__init__(federation, job if same else own)

    def check(self) -> None:
        head = self.job.settings.fedrep.head
        if head == "all" or not self.job.model.trunk_size(head):
            raise FedkinError(
                f"With fedrep.head={head}, this model has no layer left to share. Give it fewer "
                "layers, or choose a deeper model.name, such as mlp."
            )

    def fit(self) -> Plan[Fit]:
        if (steps := self.job.settings.fedrep.steps) == "auto":
            return tuned(self, "fedrep.steps", (10, 3, 30))
        return _personalised(self.job, "fedrep", steps=steps)


class FedBN(Method):
    """FedAvg, but each site has its own batch normalisation."""

    name, tasks = "fedbn", SUPERVISED

    def fit(self) -> Plan[Fit]:
        if not site.personal(self.job, "fedbn").any():
            self.warn(
                "The model has no batch normalisation, so fedbn is FedAvg. Set model.name to a "
                "module that has some, as configs/fedbn.toml does."
            )
        return _personalised(self.job, "fedbn")


class Personalising(Averaging):
    """FedAvg's rounds, with some parameters kept for each site.

    The global model has their mean, which serves a site that has not trained yet.
    """

    def __init__(self, job: Job, method: str) -> None:
        super().__init__(job, Models.single(job))
        self._method = method
        self._marked = site.personal(job, method)

    def begin(self) -> State:
        state, sites = super().begin(), len(self.job.sites)
        personal = np.tile(state["heads"][0, self._marked], (sites, 1))
        fresh = {"personal": personal, "trained": np.zeros(sites, bool)}
        return replace(state, arrays=fresh | state.arrays)

    def request(self, state: State) -> Request:
        request = super().request(state)
        return replace(
            request,
            step=site.train_personal,
            shared={**request.shared, "weights": state["heads"][0]},
            each={"personal": state["personal"]},
            options=request.options | {"method": self._method, "kept": int(self._marked.sum())},
        )

    def update(self, state: State, replies: Replies) -> State:
        new, trained = super().update(state, replies), state["trained"].copy()
        trained[replies.index] |= replies.own["rows"] > 0
        personal = replies.over("personal", state["personal"])
        personal[~trained] = new["heads"][0, self._marked]
        return replace(
            new,
            arrays=new.arrays | {"personal": personal, "trained": trained},
            converged=new.converged and np.allclose(personal, state["personal"], atol=1e-7, rtol=0),
        )


def _personalised(job: Job, method: str, **setting: float) -> Plan[Fit]:
    """Run the rounds, and give each site the global model with its own parameters put in."""
    trained = yield from run(Personalising(job, method))
    mask = site.personal(job, method)
    weights, sites = trained.models.weights(0), len(job.sites)
    shared = 0 if job.held_out else int(mask.argmax())  # a newcomer tunes all layers
    heads = np.tile(weights[shared:], (1 + sites, 1))  # the first is the global model's
    heads[1:, mask[shared:]] = trained.state["personal"]
    return replace(
        trained.models.as_fit(job, trained.state, trained.details | setting),
        weights=Pick(heads, 1 + np.arange(sites)),
        trunk=weights[:shared],
        groups=None,
        welcome=JoinTerms(1, job.settings.train.steps if mask.any() else 0, trained.lr)._asdict(),
    )

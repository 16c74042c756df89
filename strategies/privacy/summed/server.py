"""The methods' forms on sums."""

from dataclasses import replace

import numpy as np

from base.arrays import Json
from strategies.baselines.server import FedAvg
from strategies.engine import Fit, Plan, Replies, Request, State, ask
from strategies.linear.model import varying_weights
from strategies.mixed.server import Mixed, Pooled
from strategies.privacy.summed import site
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, run
from strategies.shared.method import Method, Outcome
from strategies.shared.scoring import for_scoring
from strategies.shared.training import ROUNDS


class _Summed(Method):
    """Its scores are means over the sites, of which none is known by itself."""

    def plan(self) -> Plan[Outcome]:
        self.check()
        job, fit = self.job, (yield from self.fit())
        family, offered = job.model.family, for_scoring(job, fit)
        offered["options"] |= {"names": family.score_names, "count": len(family.score_names)}
        if variances := (fit.welcome or {}).get("variances"):
            varying = varying_weights(job, len(variances) // job.model.columns - 1)
            offered["shared"] |= {"varying": varying, "precisions": 1 / np.array(variances)}
        sums = (yield from ask(job, Request(site.score, **offered, kind="evaluate"))).sums
        means: Json = {}
        for part, totals, sites in zip(
            ("train", "test"), sums["scores"], sums["defined"], strict=True
        ):
            each = zip(family.score_names, totals.tolist(), sites.tolist(), strict=True)
            means[part] = {k: x / n if n else None for k, x, n in each} if sites.any() else {}
        lacking = (len(job.sites) - sums["defined"][1]).astype(int).tolist()
        means["test_undefined"] = dict(zip(means["test"], lacking, strict=False))
        return Outcome(job, fit, {}, sums.get("calibration"), means)


class SummedPooled(_Summed, Pooled):
    name = "pooled"


class SummedFedAvg(_Summed, FedAvg):
    name = "fedavg"

    def fit(self) -> Plan[Fit]:
        job = self.job
        trained = yield from run(
            _Averaging(job, Models.single(job), job.settings.rounds_or(ROUNDS), Regime())
        )
        return replace(trained.models.as_fit(job, trained.state, trained.details), groups=None)


class _Averaging(Averaging):
    def request(self, state: State) -> Request:
        return replace(super().request(state), step=site.train)

    def update(self, state: State, replies: Replies) -> State:
        """Average the models, with the totals spread evenly over the sites."""
        sums, ones = replies.sums, np.ones(len(replies.index))
        factors = np.repeat(0.5 ** np.arange(site.HALVINGS), sums["halvings"].astype(int))
        own = {"rows": sums["rows"] / len(ones), "loss": sums["loss"] / sums["rows"]}
        own = {name: x * ones for name, x in (own | {"lr_factor": np.median(factors)}).items()}
        return super().update(state, replace(replies, own=own | {"choice": 0 * replies.index}))


class SummedMixed(_Summed, Mixed):
    """The common weights and the variances. The sites' deviations stay at the sites."""

    name = "mixed"

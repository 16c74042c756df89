"""The methods' forms on sums."""

from dataclasses import replace

import numpy as np

from base.arrays import Json
from base.errors import FedkinError
from strategies.baselines.server import FedAvg
from strategies.engine import Fit, Job, Phase, Plan, Replies, Request, State, ask, common
from strategies.mixed.server import Mixed, Pooled, spread
from strategies.privacy.summed import site
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, run
from strategies.shared.method import Method, Outcome
from strategies.shared.scoring import for_scoring
from strategies.shared.summaries import mixed_model, newton
from strategies.shared.summaries.server import MOST_PLAIN, allowed, varying_inputs
from strategies.shared.training import ROUNDS

#: The mixed model has settled when its outputs, and a site's degrees of freedom, change by less.
_SETTLED = 1e-3


class _Summed(Method):
    """Its scores are means over the sites, of which none is known by itself."""

    def plan(self) -> Plan[Outcome]:
        self.check()
        job, fit = self.job, (yield from self.fit())
        family, offered = job.model.family, for_scoring(job, fit)
        offered["options"] |= {"names": family.score_names, "count": len(family.score_names)}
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
        """Do as if all sites were alike."""
        sums, ones = replies.sums, np.ones(len(replies.index))
        factors = np.repeat(0.5 ** np.arange(site.HALVINGS), sums["halvings"].astype(int))
        own = {"rows": sums["rows"] / len(ones), "loss": sums["loss"] / sums["rows"]}
        own = {name: x * ones for name, x in (own | {"lr_factor": np.median(factors)}).items()}
        return super().update(state, replace(replies, own=own | {"choice": 0 * replies.index}))


class SummedMixed(_Summed, Mixed):
    """The common weights and the variances. The sites' deviations stay at the sites."""

    name = "mixed"

    def check(self) -> None:
        super().check()
        if not allowed(replace(self.federation, muted=True), self.job):
            raise FedkinError(
                f"With secure sums, mixed needs the sum of the Hessians, of at most {MOST_PLAIN} "
                "weights. Allow summaries, name fewer columns, or set strategy=pooled."
            )

    def fit(self) -> Plan[Fit]:
        job = self.job
        state = yield _Marginal(job, job.settings.rounds_or(ROUNDS))
        return Fit(
            job.model,
            common(job, state["common"]),
            state.round,
            state.converged or state.metrics["change"] < newton.NEAR,
            details=spread(job, state["variances"] * state.info["dispersion"]),
            welcome={"variances": state["variances"].tolist()},
        )


class _Marginal(Phase):
    """Each round is a Newton step on the common weights, and one of MacKay's on the variances."""

    name = "marginalise"

    def __init__(self, job: Job, rounds: int) -> None:
        super().__init__(job, rounds)
        self._varying = newton.varying_weights(job, varying_inputs(job))

    def begin(self) -> State:
        job, size = self.job, self.job.model.size
        variances = np.full(len(self._varying), job.schema.sites / job.schema.rows)
        arrays = {"common": job.initial_weights(), "variances": variances}
        arrays |= {"covariance": np.zeros((size, size)), "freedom": np.zeros_like(variances)}
        tuned = job.settings.model.ridge == "auto"
        return State(arrays, {"ridge": 1e-6 if tuned else job.model.ridge * job.schema.rows})

    def request(self, state: State) -> Request:
        shared = {"common": state["common"], "covariance": state["covariance"]}
        shared |= {"varying": self._varying, "precisions": 1 / state["variances"]}
        reach = newton.REACH / float(np.clip(state.metrics.get("change", 1), 1e-6, 1))
        return Request(site.marginalise, shared, options={"reach": reach})

    def update(self, state: State, replies: Replies) -> State:
        job, sums, ridge = self.job, replies.sums, state.info["ridge"]
        penalised, hessian, sites = job.model.penalised, sums["total_hessian"], job.schema.sites
        precisions = 2 * ridge * penalised + 1e-9 * (hessian.diagonal() + hessian.diagonal().mean())
        covariance = np.linalg.inv(hessian + np.diag(precisions))
        step = covariance @ (sums["gradient"] + precisions * state["common"])
        weights, own = state["common"] - step, 1 - precisions * covariance.diagonal()
        change = float(np.sqrt(abs(step @ hessian @ step) / (job.schema.events or job.schema.rows)))
        freedom, dispersion, variances = sums["freedom"], 1.0, state["variances"]
        if job.model.family.dispersed:
            left = max(job.schema.rows - freedom.sum() - own.sum(), 2)
            dispersion = max(2 * float(sums["misfit"]) / left, 1e-12)
        if change < 0.1:  # before that, the deviations make up for the common weights
            unit = sites / np.where(sums["curvatures"] > 1e-9, sums["curvatures"], 1)
            terms = freedom, unit, penalised[self._varying] > 0, job.settings.mixed.slopes
            variances = mixed_model.updated(np.sqrt(sums["squares"])[None], *terms) / dispersion
            variances = np.clip(variances, 1e-8 * unit, 1e10 * unit)
            if job.settings.model.ridge == "auto" and (length := float(penalised @ weights**2)):
                ridge = min(dispersion * max(float(penalised @ own), 1e-12) / (2 * length), 1e12)
        settled = max(change, abs(freedom - state["freedom"]).max() / sites) < _SETTLED
        return State(
            {
                "common": weights,
                "variances": variances,
                "covariance": covariance,
                "freedom": freedom,
            },
            {"ridge": ridge, "dispersion": dispersion},
            {"change": change},
            converged=bool(settled),
        )

"""`pooled` and `mixed` on the server."""

from dataclasses import replace

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from data.schema.rules import units
from data.schema.targets import SUPERVISED, Quantity
from models.linear.model import Linear
from strategies.engine import Fit, Job, Newcomers, Pick, Plan, Request, ask, common, together
from strategies.linear import newton
from strategies.linear.marginal import MarginalFit, Solution
from strategies.linear.model import is_small, varying_weights
from strategies.linear.path import Path
from strategies.linear.quadratics import Point, Summary
from strategies.linear.summaries import Holdout
from strategies.mixed.site import fit_deviation, validate
from strategies.shared.averaging.models import JoinTerms
from strategies.shared.method import Method

#: A model too large for summaries needs so many rows for each weight to go without a penalty.
_ROWS_PER_WEIGHT = 5
#: The ridges that validation rows choose from, beside the loss of all rows, and the most rounds of
#: each of those fits. A budget.
_RIDGES, _SEARCH_ROUNDS = (1e4, 1e3, 100, 10, 1, 0.1, 0.01), 30


class Pooled(Method):
    """The one linear model that pooling all rows would give."""

    name, tasks = "pooled", SUPERVISED
    solution: Solution | None = None
    """The model of the run's effects, if they rest on the same rows."""

    def check(self) -> None:
        if not isinstance(self.job.model, Linear):
            raise FedkinError(
                f"strategy={self.name} is for linear models and trees. Set model.name=linear, or "
                f"for a network, strategy={'fedavg' if self.name == 'pooled' else 'finetune'}."
            )

    def fit(self) -> Plan[Fit]:
        job, found = yield from self._least_penalised(np.empty(0, int))
        weights, welcome = common(job, found.point.common), JoinTerms(1)._asdict()
        return Fit(job.model, weights, found.rounds, found.converged, welcome=welcome)

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        return np.tile(holdout.pooled(self.job), (len(self.job.sites), 1))

    def _least_penalised(self, varying: Array) -> Plan[tuple[Job, Solution]]:
        """Fit with the user's ridge, or else with none unless the rows need one."""
        job = self.job
        if job.settings.model.ridge != "auto" or (len(varying) and job.settings.mixed.shrink):
            return job, self._checked(self.solution or (yield from self._solve(job, varying)))
        rows, weights = job.schema.rows, job.model.size
        why = f"{weights} weights are too many for {rows} rows"
        if rows >= weights * (1 if is_small(job) else _ROWS_PER_WEIGHT):
            plain = job.varied({"settings": {"model.ridge": 0}})
            keep = job.model.family.quadratic or job.settings.rounds != "auto"
            solve = self._solve if keep else self._solve_unless_separated
            found = self.solution or (yield from solve(plain, varying))
            if found.converged or keep:
                return plain, self._checked(found)
            why = "the fit did not converge without one"
            if found.separated:
                why = f"the columns separate the {'classes' if job.model.classes else 'events'}"
        # Under a minimum, the totals of a fold could describe too few people.
        ridge, chosen = float(f"{1 / rows:.1g}"), ""
        if not (job.settings.privacy.secure and self.federation.least > 1):
            ridge, chosen = (yield from self._validated_ridge()), ", which validation rows chose"
        self.warn(
            f"The model that `predict` uses has the penalty model.ridge={ridge}{chosen}, because "
            f"{why}. Effects have no penalty."
        )
        job = job.varied({"settings": {"model.ridge": ridge}})
        return job, self._checked((yield from self._solve(job, varying)))

    def _validated_ridge(self) -> Plan[float]:
        """Return the ridge under which the pooled model has the lowest loss on one fold."""

        def loss(ridge: float) -> Plan[float]:
            settings = {"model.ridge": ridge, "rounds": _SEARCH_ROUNDS}
            job = self.job.varied({"settings": settings, "fold": 0})
            found = yield from self._solve(job, np.empty(0, int))
            replies = yield from ask(job, Request(validate, {"common": found.point.common}))
            return float(replies.sums["loss"] / max(replies.sums["rows"], 1))

        ridges = [float(f"{ridge / self.job.schema.rows:.1g}") for ridge in _RIDGES]
        losses = yield from together(self.job, "choose a ridge", [*map(loss, ridges)])
        return ridges[int(np.argmin(losses))]

    def _solve(self, job: Job, varying: Array) -> Plan[Solution]:
        """Fit by the run's path. With nothing `varying`, the sum of the Hessians is enough."""
        if not self.warm_start and self._path < (Path.SUMMARIES if len(varying) else Path.SUMS):
            return (yield from MarginalFit(job, varying, self._path).plan())
        folds = self.warm_start.folds if self.warm_start else None
        return Solution.of((yield newton.phase_for(job, varying, folds)))

    def _solve_unless_separated(self, job: Job, varying: Array) -> Plan[Solution]:
        """On sums, fit the pooled model first, since only its steps show a separation."""
        if self.warm_start or self._path != Path.SUMS or not len(varying):
            return (yield from self._solve(job, varying))
        pooled = yield newton.phase_for(job, np.empty(0, int), None)
        if newton.is_separated(pooled):
            return Solution.of(pooled)
        fit = MarginalFit(job, varying, self._path)
        return (yield from fit.after(pooled["common"], pooled.arrays.get("basis")).plan())

    def _checked(self, found: Solution) -> Solution:
        """Warn if a fit has not converged."""
        if not found.converged:
            settings, remedy = self.job.settings, "Raise `rounds`"
            if settings.model.ridge == 0 and not self.job.model.family.quadratic:
                remedy = (
                    "If the columns separate the outcomes, unset model.ridge; else raise `rounds`"
                )
            elif not settings.data.standardize:
                remedy = "Set data.standardize=true, or raise `rounds`"
            self.warn(f"{self.name} did not converge in {found.rounds} rounds. {remedy}.")
        return found


class Mixed(Pooled):
    """Common weights, and at each site a deviation whose variances the rows decide."""

    name = "mixed"

    def fit(self) -> Plan[Fit]:
        job, found = yield from self._least_penalised(varying_weights(self.job))
        return replace(as_fit(job, found), details=spread(job, found.variances * found.dispersion))

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        summary = Summary.of(holdout.whole.sum(), holdout.whole, np.arange(self.job.model.size))
        varying = varying_weights(self.job)
        return newton.fit_mixed(self.job, summary.within(varying)).point.models(varying)

    @staticmethod
    def unadapted(job: Job, host: Fit) -> Plan[Pick | None]:
        """Give the common weights, with no deviation."""
        yield from ()
        return common(job, host.weights.options[0])

    @staticmethod
    def receive(job: Job, host: Fit) -> Plan[Newcomers]:
        """Fit each newcomer's deviation. The run's common weights and variances are its prior."""
        assert host.welcome is not None
        variances, options = np.array(host.welcome["variances"]), host.weights.options
        varying = varying_weights(job, len(variances) // job.model.columns - 1)
        shared = {"common": options[0], "varying": varying, "precisions": 1 / variances}
        own = (yield from ask(job, Request(fit_deviation, shared, attendance="all"))).own
        details = {
            site: {"placed_by": "rows" if rows else "common"}
            for site, rows in zip(job.sites, own["rows"], strict=True)
        }
        models = Point(options[0], own["deviation"]).models(varying)
        return Newcomers(len(options) + np.arange(len(models)), models, None, details)


def as_fit(job: Job, found: Solution) -> Fit:
    """Return the fit whose models are the common one, and then each site's."""
    varying = varying_weights(job, len(found.variances) // job.model.columns - 1)
    models = np.vstack([found.point.common, found.point.models(varying)])
    own = Pick(models, 1 + np.arange(len(job.sites)))
    # Under secure sums, the deviations stay at the sites.
    weights = common(job, found.point.common) if job.settings.privacy.secure else own
    welcome = {"variances": found.variances.tolist()}
    return Fit(job.model, weights, found.rounds, found.converged, welcome=welcome)


def spread(job: Job, variances: Array) -> Json:
    """Return each weight's standard deviation between the sites, in the user's units."""
    schema, columns = job.schema, job.model.columns
    inputs = len(variances) // columns - 1
    # With several outputs, each input has the root of its weights' mean variance.
    deviations = (
        np.append(
            variances[:-columns].reshape(columns, inputs).mean(axis=0), variances[-columns:].mean()
        )
        ** 0.5
    )
    names = [*[x for feature in schema.features for x in feature.inputs][:inputs], "(intercept)"]
    scale = schema.target.scale if isinstance(schema.target, Quantity) else 1
    sizes = scale * deviations / np.append(units(schema.features)[:inputs, 1], 1)
    order = np.argsort(-deviations, kind="stable")[:4]
    most = [names[at] for at in order if deviations[at] > max(0.1 * deviations.max(), 1e-3)]
    said = f"The weights that vary most between sites: {listing(most)}."
    if not job.model.family.has_intercept:
        names.pop()
    return {
        "between_sites": dict(zip(names, sizes.tolist(), strict=False)),
        "notes": [said if most else "No weight varies between the sites."],
    }

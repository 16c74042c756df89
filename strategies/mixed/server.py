"""`pooled` and `mixed` on the server."""

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from data.schema.rules import units
from data.schema.targets import SUPERVISED, Quantity
from models.linear.model import Linear
from strategies.engine import Fit, Job, Newcomers, Pick, Plan, Request, State, ask, common
from strategies.linear import newton
from strategies.linear.marginal import MarginalFit, Solution
from strategies.linear.model import is_small, linear, varying_weights
from strategies.linear.path import Path
from strategies.linear.quadratics import Point, Summary
from strategies.linear.summaries import Holdout
from strategies.mixed.site import fit_deviation
from strategies.shared.averaging.models import JoinTerms
from strategies.shared.method import Method

#: Under separation, each of Newton's steps moves a logit by about 1.
_RUNNING = 0.2


class Pooled(Method):
    """The one linear model that pooling all rows would give."""

    name, tasks = "pooled", SUPERVISED

    def check(self) -> None:
        if not isinstance(self.job.model, Linear):
            raise FedkinError(
                f"strategy={self.name} is for linear models and trees. Set model.name=linear, or "
                f"for a network, strategy={'fedavg' if self.name == 'pooled' else 'finetune'}."
            )

    def fit(self) -> Plan[Fit]:
        job = self.job
        if job.settings.model.ridge == "auto" and is_small(job):  # as a statistician expects
            job = job.varied({"settings": {"model.ridge": 0}})
        found = yield from self._solve(job, np.empty(0, int))
        weights, welcome = common(job, found.point.common), JoinTerms(1)._asdict()
        return Fit(job.model, weights, found.rounds, found.converged, welcome=welcome)

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        return np.tile(holdout.pooled(self.job), (len(self.job.sites), 1))

    def _solve(self, job: Job, varying: Array) -> Plan[Solution]:
        """Fit by the run's path. With nothing `varying`, the sum of the Hessians is enough."""
        if self._path < (Path.SUMMARIES if len(varying) else Path.SUMS):
            found = yield from MarginalFit(job, varying, self._path).plan()
        else:
            folds = self.warm_start.folds if self.warm_start else None
            state = yield newton.phase_for(job, varying, folds)
            found = Solution(
                newton.point_of(state),
                variances=np.array(state.info["prior"][0] if "prior" in state.info else []),
                dispersion=state.info.get("dispersion", 1),
                rounds=max(state.round, 1),
                converged=state.info["change"] <= newton.NEAR,
            )
            if not len(varying) and (inputs := _separating(job, state)):
                self.warn(
                    f"The {'classes' if job.model.classes else 'events'} are separated by "
                    f"{listing(inputs, 4)}, so the pooled weights are not finite. Set model.ridge, "
                    "merge rare levels, or use strategy=mixed."
                )
                return found._replace(converged=False)
        if not found.converged:
            remedy = "Raise `rounds`"
            if not job.settings.data.standardize:
                remedy = "Set data.standardize=true, or raise `rounds`"
            if job.model.classes:
                remedy += "; if the columns separate the classes, set model.ridge"
            self.warn(f"{self.name} did not converge in {found.rounds} rounds. {remedy}.")
        return found


class Mixed(Pooled):
    """Common weights, and at each site a deviation whose variances the rows decide."""

    name = "mixed"

    def fit(self) -> Plan[Fit]:
        job = self.job
        varying = varying_weights(job)
        found = yield from self._solve(job, varying)
        models = np.vstack([found.point.common, found.point.models(varying)])
        own = Pick(models, 1 + np.arange(len(job.sites)))
        return Fit(
            job.model,
            # Under secure sums, the deviations stay at the sites.
            common(job, found.point.common) if job.settings.privacy.secure else own,
            found.rounds,
            found.converged,
            details=spread(job, found.variances * found.dispersion),
            welcome={"variances": found.variances.tolist()},
        )

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        yield from ()
        summary = Summary.of(holdout.whole.sum(), holdout.whole, np.arange(self.job.model.size))
        varying = varying_weights(self.job)
        return newton.fit_mixed(self.job, summary.within(varying)).point.models(varying)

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


def _separating(job: Job, state: State) -> list[str]:
    """Name the inputs whose weights still run off, although the loss has settled."""
    model = linear(job)
    if model.ridge or model.family.quadratic or newton.steps_taken(state) < newton.ROUNDS:
        return []
    if not job.settings.data.standardize:  # steps in unlike units cannot be compared
        return []
    moved = np.array(state.info["moved"])[model.places[:, : job.schema.plain]].max(axis=0)
    names = [name for feature in job.schema.features for name in feature.inputs]
    return [
        x for x, step in zip(names, moved, strict=True) if step > max(_RUNNING, moved.max() / 2)
    ]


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

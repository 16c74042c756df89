"""Growing the rules, stage by stage."""

from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.columns import Date, Number
from data.schema.rules import Rule, units
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.procedure import Procedure
from strategies.linear import newton
from strategies.linear.model import (
    MOST_PARAMETERS,
    MOST_PLAIN,
    is_small,
    specification,
    varying_inputs,
    varying_weights,
)
from strategies.linear.newton import REACH
from strategies.linear.quadratics import Point, Summary
from strategies.linear.reml import MixedModel, Prior
from strategies.shared.search import rank
from strategies.trees import maths, site

TREES = "trees"
#: The most rules that each stage adds, in two exchanges. Simple tables stop early. Tuned.
_RULES = range(30, 120, 10)
#: Growth ends after so many stages that validate no better. Tuned.
_PATIENCE = 3
#: Further rules must lower the validation loss by this share. Rule of thumb.
_SLIGHT = 1e-3
#: Random slopes must lower that loss by this share, which is a real difference in a verdict.
_REAL = 0.05
#: Beside the loss of all rows, in half decades.
_RIDGES = [0.03, 0.3, 1.0, 3.0, 10.0, 30.0, 100.0, 300.0, 1000.0, 3000.0]
#: The most numbers in a histogram, and in all sites' encoded rules. Budgets.
_MOST_CELLS, _MOST_ENCODED = 2_000_000, 100_000_000
#: A stage's variances go on from the last stage's, and so need few iterations.
_ITERATIONS = 5
#: The validation rows choose the stage, the ridge, and whether slopes vary.
_CHOICES = 3
_PARTS = np.array([site.GROWING, ~site.GROWING])


class Stage(NamedTuple):
    job: Job
    """Its schema has the rules so far."""
    training: Summary
    validation: Summary
    prior: Prior
    point: Point
    """The mixed model of the training rows."""
    dispersion: float

    @property
    def loss(self) -> float:
        return max(self.validation.at(self.point), 0)

    def ridge(self, pools: bool = True) -> Json:
        """Return the setting that has this stage's ridge, for all rows or for one site's."""
        schema = self.job.schema
        if self.job.settings.model.ridge != "auto":
            return {}
        ridge = self.prior.ridge / schema.rows * (1 if pools else schema.sites)
        return {"model.ridge": float(f"{ridge:.1g}")}


class Grown(NamedTuple):
    best: Stage
    optimism: float
    """What luck may have taken off its validation loss: a standard error against the loss without
    rules, and as in Akaike's criterion, something for each choice that those rows have made."""


class Growth(Procedure[Grown]):
    """Grows the rules for `model.name=trees`, at the sites whose owners allow histograms."""

    name = TREES

    def plan(self) -> Plan[Grown]:
        job = self.job
        allowing = tuple(x for x in job.sites if x not in self.federation.withholding)
        if not (allowing and job.settings.summaries):
            who = "every site's owner" if job.settings.summaries else "summaries=false"
            raise FedkinError(
                f"model.name=trees needs histograms, which {who} forbids. Set model.name=linear."
            )
        if not is_small(job):
            raise FedkinError(
                f"model.name=trees takes at most {MOST_PLAIN} weights before its rules, and the "
                f"columns need {job.model.size}. Leave some out, or set model.name=linear."
            )
        if len(allowing) < len(job.sites):
            self.federation.warn(
                f"The rules are grown at the {len(allowing)} sites whose owners allow histograms."
            )
        job = replace(job, sites=allowing)
        # In a lane, a node keeps its sites from stage to stage.
        return (yield from together(job, "grow rules", [grow(job)]))[0]


def grow(job: Job) -> Plan[Grown]:
    """Add rules in stages until the validation loss stops falling, and return the best stage."""
    room = MOST_PARAMETERS // job.model.columns - job.schema.plain - 1
    most = min(sum(_RULES), room, max(_MOST_ENCODED // job.schema.rows, _RULES[0]))
    bins = None
    stages = [(yield from _first(job, varying_inputs(job, most)))]
    while job.schema.plain and len(stages) <= len(_RULES):
        last, rules = stages[-1], stages[-1].job.schema.rules
        if len(rules) >= most or _best(stages) + _PATIENCE < len(stages):
            break
        if bins is None:
            fine, parents = maths.grid(*_moments(last)), maths.parents((), 1)
            histograms = yield from _histograms(last, fine, parents)
            bins, histograms = maths.coarsened(fine, histograms, units(job.schema.features))
        else:
            parents = maths.parents(rules, _MOST_CELLS // histograms[0].size)
            histograms = yield from _histograms(last, bins, parents)
        splits = maths.best_splits(histograms, bins, parents, last.prior.ridge, rules)
        if not (new := tuple(islice(splits, min(_RULES[len(stages) - 1], most - len(rules))))):
            break
        stages.append((yield from _next(last, rules + new)))
    best = stages[_best(stages)]
    distance = best.validation.distance(best.point, _widened(stages[0], best.job))
    return Grown(best, (best.dispersion * distance) ** 0.5 + _CHOICES * best.dispersion)


def _best(stages: list[Stage]) -> int:
    return rank([stage.loss for stage in stages], _SLIGHT)[0]


def _first(base: Job, inputs: int) -> Plan[Stage]:
    """Fit the mixed model without rules, and settle whether its slopes vary.

    Random slopes take up much that rules would explain better, and so must make a real difference.
    """
    job = base.varied({"settings": {"model.name": TREES}})
    varying = _varying(job, inputs)
    both = yield from _summaries(job, newton.first_point(job, varying), varying)
    stage = _fitted(job, both, None)
    if not inputs or job.settings.privacy.secure or "mixed.slopes" in job.settings.changed():
        return stage
    job = job.varied({"settings": {"mixed.slopes": "none"}})
    plain = _fitted(job, both.within(varying_weights(job, 0)), None)
    return stage if stage.loss < (1 - _REAL) * plain.loss else plain


def _next(last: Stage, rules: tuple[Rule, ...]) -> Plan[Stage]:
    job = last.job.varied({"settings": {}, "rules": rules})
    varying = _varying(job, len(last.training.varying) // job.model.columns - 1)
    return _fitted(job, (yield from _summaries(job, _widened(last, job), varying)), last.prior)


def _varying(job: Job, inputs: int) -> Array:
    """Return the weights that vary. None do under secure sums, which do not tell sites apart."""
    return np.empty(0, int) if job.settings.privacy.secure else varying_weights(job, inputs)


def _summaries(job: Job, point: Point, varying: Array) -> Plan[Summary]:
    replies = yield from ask(job, newton.summary_request(job, point, varying, _PARTS, REACH))
    return newton.summary_of(newton.received(job, replies, varying), varying)


def _fitted(job: Job, both: Summary, prior: Prior | None) -> Stage:
    """Take one Newton step on all weights, with the ridge that validates best."""
    training, validation, model = both[0], both[1], job.model
    given = job.settings.model.ridge != "auto"
    ridges = [model.ridge * float(training.total.rows) + 1e-9] if given else _RIDGES[::-1]
    mixed = MixedModel(training, specification(job)._replace(tune_ridge=False))
    found = mixed.estimate(prior or Prior(mixed.typical, ridges[-1]), _ITERATIONS if prior else 50)
    variances = found.prior.variances
    points = [point for point, _ in mixed.posteriors(variances, ridges)]
    best = rank([max(validation.at(point), 0) for point in points], 1e-9)[0]
    return Stage(
        job, training, validation, Prior(variances, ridges[best]), points[best], found.dispersion
    )


def _widened(stage: Stage, job: Job) -> Point:
    """Return the stage's weights for a job with further rules, whose weights are 0."""
    parameters = stage.job.model.unpack(stage.point.common)
    more = job.schema.width - stage.job.schema.width
    parameters["0.weight"] = np.pad(parameters["0.weight"], ((0, 0), (0, more)))
    return stage.point._replace(common=job.model.pack(parameters))


def _moments(stage: Stage) -> tuple[Array, Array]:
    """Read the inputs' means and deviations off the Hessian. Its rounding must not move a cut."""
    hessian, schema = stage.training.total.hessian, stage.job.schema
    plain, intercept = schema.plain, -stage.job.model.columns
    sums = np.array([hessian[intercept, :plain], hessian.diagonal()[:plain]])
    means, squares = sums / (hessian[intercept, intercept] or schema.events or 1)
    if not stage.job.model.family.has_intercept:  # its Hessian is blind to the means
        each = (x for x in schema.features for _ in x.inputs)
        means = np.array(
            [(x.mean - x.shift) / x.scale if isinstance(x, Number | Date) else 0 for x in each]
        )
        squares = squares + means**2
    deviations = np.sqrt(np.maximum(squares - means**2, 1e-12 * squares))
    deviations = 2 ** np.round(np.log2(np.where(deviations > 0, deviations, 1)) + 0.1)
    return np.round(8 * means / deviations + 0.1) * deviations / 8, deviations


def _histograms(stage: Stage, bins: maths.Bins, parents: list[Rule]) -> Plan[Array]:
    options = {"parents": parents, "count": len(parents), "reach": REACH}
    options["figures"] = 1 + 2 * stage.job.model.columns
    offer = newton.offered(stage.point, stage.training.varying, **bins._asdict())
    request = Request(site.tabulate, **offer, options=options)
    return (yield from ask(stage.job, request)).sums["histograms"]

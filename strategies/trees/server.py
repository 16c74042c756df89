"""Growing the rules, stage by stage."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.columns import Scaled
from data.schema.rules import Condition, Rule, units
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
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
from strategies.linear.reml import MixedModel
from strategies.linear.variances import Prior
from strategies.shared.search import rank
from strategies.trees import maths, site

TREES = "trees"
#: The most rules that each stage adds, in two exchanges. Simple tables stop early. Tuned.
_RULES = 30, 60, 90, 110, 120, 120, 120
#: The most conditions in a rule. Tuned.
_DEPTH = 8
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
_ITERATIONS = 2
_PARTS = np.array([site.GROWING, ~site.GROWING])


class Stage(NamedTuple):
    job: Job
    """Its schema has the rules so far."""
    both: Summary
    """Of the training rows, and of the validation rows."""
    prior: Prior
    point: Point
    """The mixed model of the training rows."""
    dispersion: float

    @property
    def loss(self) -> float:
        return max(self.both[1].at(self.point), 0)

    def refitted(self) -> Point:
        """Return the mixed model of the training and validation rows together."""
        mixed = MixedModel(self.both.sum(), specification(self.job))
        return mixed.posteriors(self.prior.variances, [self.prior.ridge])[0][0]

    def ridge(self, pools: bool = True) -> Json:
        """Return the setting that has this stage's ridge, for all rows or for one site's."""
        schema = self.job.schema
        if self.job.settings.model.ridge != "auto":
            return {}
        ridge = self.prior.ridge / schema.rows * (1 if pools else schema.sites)
        return {"model.ridge": float(f"{ridge:.1g}")}


class Root(NamedTuple):
    """The stage without rules, and what the first histograms tell of the inputs."""

    stage: Stage
    lowest: Stage
    """The same, but with random slopes if those validate better at all."""
    room: int
    """The most rules that the budgets allow."""
    bins: maths.Bins
    histograms: Array
    knots: list[Array]
    ranges: Array

    @property
    def indicators(self) -> tuple[Rule, ...]:
        """The rules that say that a value is missing, for the columns in which some are."""
        spans = [*enumerate(self.bins.spans)][self.stage.job.schema.plain :]
        found = [(Condition(input, 0.5, True),) for input, at in spans if at.stop - at.start > 1]
        return tuple(found[: self.room // 4])


class Growth(Procedure[Stage]):
    """Grows the rules for `model.name=trees`, at the sites whose owners allow histograms."""

    name = TREES

    def plan(self) -> Plan[Stage]:
        job = self.job
        allowing = tuple(x for x in job.sites if x not in self.federation.withholding)
        check(self.federation, job, bool(allowing), "every site's owner")
        if len(allowing) < len(job.sites):
            self.federation.warn(
                f"The rules are grown at the {len(allowing)} sites whose owners allow histograms."
            )
        job = replace(job, sites=allowing)
        # In a lane, a node keeps its sites from stage to stage.
        return (yield from together(job, "grow rules", [_best_rules(job)]))[0]


def check(federation: Federation, job: Job, allowed: bool, owner: str) -> None:
    """Refuse the job's model if no rules can grow. The `owner` is whoever has not `allowed` it."""
    name = job.settings.model.name
    if not (allowed and job.settings.summaries):
        who = owner if job.settings.summaries else "summaries=false"
        raise FedkinError(
            f"model.name={name} needs histograms, which {who} forbids. Set model.name=linear."
        )
    if not federation.allows_rules:
        raise FedkinError(
            f"model.name={name} has hundreds of rules, and two can differ in one row, which the "
            "sums would show. Set model.name=linear, or have all owners accept that with "
            "rows-per-input = 0 (in a simulation, federation.rows-per-input=0)."
        )
    if not is_small(job):
        raise FedkinError(
            f"model.name={name} takes at most {MOST_PLAIN} weights before its rules, and the "
            f"columns need {job.model.size}. Leave some out, or set model.name=linear."
        )


def _best_rules(job: Job) -> Plan[Stage]:
    if not job.schema.plain:
        return (yield from _first(job, 0))[0]
    return best((yield from trees((yield from survey(job)))))


def survey(job: Job) -> Plan[Root]:
    """Fit the model without rules, and find each input's quantiles."""
    schema = job.schema
    room = MOST_PARAMETERS // job.model.columns - schema.plain - 1
    room = min(sum(_RULES), room, max(_MOST_ENCODED // schema.rows, _RULES[0]))
    stage, lowest = yield from _first(job, varying_inputs(job, room))
    # The inputs that say what is missing are 0 or 1.
    more = np.tile([0, 1], (len(schema.features), 1))
    fine = maths.grid(*np.vstack([np.column_stack(_moments(stage)), more]).T)
    histograms = yield from _histograms(stage, fine, [()])
    scales = np.vstack([units(schema.features), more])
    knots, ranges = maths.knots(fine, histograms, scales), maths.ranges(fine, histograms)
    return Root(stage, lowest, room, *maths.coarsened(fine, histograms, scales), knots, ranges)


def trees(root: Root) -> Plan[list[Stage]]:
    """Grow tree rules. The first histograms give the first of them."""
    first, known = root.stage, root.indicators
    splits = maths.best_splits(root.histograms, root.bins, [()], first.prior.ridge, ())
    if not (rules := known + tuple(islice(splits, min(_RULES[0], root.room - len(known))))):
        return [first]
    stages = [first, (yield from refit(first, rules))]
    return (yield from grow(root, stages, _RULES[1:], _DEPTH))


def grow(
    root: Root,
    stages: list[Stage],
    sizes: Sequence[int],
    depth: int,
    seeds: Sequence[Rule] | None = None,
) -> Plan[list[Stage]]:
    """Add stages of so many rules, until the validation loss stops falling.

    With `seeds`, the new conditions are ramps, and they go under those in place of the last
    stage's rules.
    """
    old, knots = (0, []) if seeds is None else (len(stages[-1].job.schema.rules), root.knots)
    for size in sizes:
        last, rules = stages[-1], stages[-1].job.schema.rules
        if len(rules) >= root.room or all(x is not best(stages) for x in stages[-_PATIENCE:]):
            break
        parents = [(), *maths.parents(rules[old:], depth), *(seeds or ())]
        parents = parents[: max(_MOST_CELLS // root.histograms.size, 1)]
        histograms = yield from _histograms(last, root.bins, parents)
        splits = maths.best_splits(histograms, root.bins, parents, last.prior.ridge, rules, knots)
        if not (new := tuple(islice(splits, min(size, root.room - len(rules))))):
            break
        stages.append((yield from refit(last, rules + new)))
    return stages


def best(stages: list[Stage]) -> Stage:
    return stages[rank([stage.loss for stage in stages], _SLIGHT)[0]]


def _first(base: Job, inputs: int) -> Plan[tuple[Stage, Stage]]:
    """Fit the mixed model without rules. Return the stage for trees, and that of the lowest loss.

    Random slopes take up much that rules would explain better, and so must make a real difference.
    """
    job = base.varied({"settings": {"model.name": TREES}})
    varying = _varying(job, inputs)
    both = yield from _summaries(job, newton.first_point(job, varying), varying)
    stage = _fitted(job, both, None)
    if not inputs or job.settings.privacy.secure or "mixed.slopes" in job.settings.changed():
        return stage, stage
    job = job.varied({"settings": {"mixed.slopes": "none"}})
    plain = _fitted(job, both.within(varying_weights(job, 0)), None)
    return stage if stage.loss < (1 - _REAL) * plain.loss else plain, best([plain, stage])


def refit(last: Stage, rules: tuple[Rule, ...]) -> Plan[Stage]:
    """Return the stage that has these rules, which begin with those of the `last` one."""
    job = last.job.varied({"settings": {}, "rules": rules})
    varying = _varying(job, len(last.both.varying) // job.model.columns - 1)
    both = yield from _summaries(job, _widened(last, job), varying)
    # Each ridge costs a factorisation, and the best one rises slowly with the rules.
    near = [x for x in _RIDGES if 0.09 < x / last.prior.ridge < 11 or not last.job.schema.rules]
    return _fitted(job, both, last.prior, near)


def _varying(job: Job, inputs: int) -> Array:
    """Return the weights that vary. None do under secure sums, which do not tell sites apart."""
    return np.empty(0, int) if job.settings.privacy.secure else varying_weights(job, inputs)


def _summaries(job: Job, point: Point, varying: Array) -> Plan[Summary]:
    replies = yield from ask(job, newton.summary_request(job, point, varying, _PARTS, REACH))
    return newton.summary_of(newton.received(job, replies, varying), varying)


def _fitted(job: Job, both: Summary, prior: Prior | None, tried: list[float] = _RIDGES) -> Stage:
    """Take one Newton step on all weights, with the ridge that validates best."""
    training, validation, model = both[0], both[1], job.model
    given = job.settings.model.ridge != "auto"
    ridges = [model.ridge * float(training.total.rows) + 1e-9] if given else tried[::-1]
    mixed = MixedModel(training, specification(job)._replace(tune_ridge=False))
    found = mixed.estimate(prior or Prior(mixed.typical, ridges[-1]), _ITERATIONS if prior else 50)
    variances = found.prior.variances
    points = [point for point, _ in mixed.posteriors(variances, ridges)]
    at = rank([max(validation.at(point), 0) for point in points], 1e-9)[0]
    return Stage(job, both, Prior(variances, ridges[at]), points[at], found.dispersion)


def _widened(stage: Stage, job: Job) -> Point:
    """Return the stage's weights for a job with further rules, whose weights are 0."""
    parameters = stage.job.model.unpack(stage.point.common)
    more = job.schema.width - stage.job.schema.width
    parameters["0.weight"] = np.pad(parameters["0.weight"], ((0, 0), (0, more)))
    return stage.point._replace(common=job.model.pack(parameters))


def _moments(stage: Stage) -> tuple[Array, Array]:
    """Read the inputs' means and deviations off the Hessian. Its rounding must not move a cut."""
    hessian, schema = stage.both[0].total.hessian, stage.job.schema
    plain, intercept = schema.plain, -stage.job.model.columns
    sums = np.array([hessian[intercept, :plain], hessian.diagonal()[:plain]])
    means, squares = sums / (hessian[intercept, intercept] or schema.events or 1)
    if not stage.job.model.family.has_intercept:  # its Hessian is blind to the means
        each = (x for x in schema.features for _ in x.inputs)
        means = np.array(
            [(x.mean - x.shift) / x.scale if isinstance(x, Scaled) else 0 for x in each]
        )
        squares = squares + means**2
    deviations = np.sqrt(np.maximum(squares - means**2, 1e-12 * squares))
    deviations = 2 ** np.round(np.log2(np.where(deviations > 0, deviations, 1)) + 0.1)
    return np.round(8 * means / deviations + 0.1) * deviations / 8, deviations


def _histograms(stage: Stage, bins: maths.Bins, parents: list[Rule]) -> Plan[Array]:
    options = {"parents": parents, "count": len(parents), "reach": REACH}
    options["figures"] = 1 + 2 * stage.job.model.columns
    offer = newton.offered(stage.point, stage.both.varying, **bins._asdict())
    request = Request(site.tabulate, **offer, options=options)
    return (yield from ask(stage.job, request)).sums["histograms"]

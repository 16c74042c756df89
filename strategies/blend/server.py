"""Growing the blend's models, weighing them, and its final fit."""

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.schema.rules import Condition
from data.schema.targets import Quantity
from strategies.blend import site
from strategies.blend.maths import best_shares
from strategies.engine import Fit, Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.linear.bounds import bounds
from strategies.linear.marginal import Solution
from strategies.linear.model import linear
from strategies.linear.newton import offered
from strategies.linear.quadratics import Point
from strategies.mixed.server import Mixed, as_fit, spread
from strategies.trees import server as trees
from strategies.trees.maths import ramps
from strategies.trees.server import Root, Stage

BLEND = "blend"
#: The most products that each smooth stage adds, and the most factors in one. Tuned.
_PRODUCTS, _FACTORS = (40, 60, 80), 3
#: The precision of a prior that draws the shares towards being equal. Tuned.
_EVEN = 3
#: The prior precisions of a site's deviation that are tried, beside the loss of its rows.
_PRECISIONS = [12.0, 60.0, 300.0]
#: Deviations must lower the validation loss by this share, since a site's rows may depend on each
#: other, as a person's do. Rule of thumb.
_REAL = 0.02
#: As in Akaike's criterion, validation flatters the blend by about so many choices. Rule of thumb.
_CHOICES = 3


class Blended(NamedTuple):
    job: Job
    """Its schema has the rules of all stages that have a share, and the inputs' bounds."""
    stages: list[Stage]
    shares: Array
    precision: float
    """Of a site's deviation in all weights, or 0 if there is none."""
    losses: Array
    """Each site's, summed over its validation `rows`."""
    rows: Array
    optimism: float
    """What luck may have taken off the sum of those losses."""


class Blending(Procedure[Blended]):
    """Finds the blend where the user has named it."""

    name = BLEND

    def plan(self) -> Plan[Blended]:
        job, settings = self.job, self.job.settings
        if settings.strategy != Mixed.name or settings.baselines or not job.schema.plain:
            raise FedkinError(
                "model.name=blend is for strategy=mixed, with some features and no baselines. "
                "Unset model.name: strategy=auto and compare then try the blend by themselves."
            )
        if settings.privacy.secure:
            raise FedkinError("Secure sums do not cover model.name=blend. Set model.name=trees.")
        allowed = not set(self.federation.withholding) & set(job.sites)
        trees.check(self.federation, job, allowed, "a site's owner")
        return (yield from together(job, "blend", [blend(job)]))[0]


def blend(base: Job) -> Plan[Blended]:
    """Grow the smooth models and the trees, and weigh them on the validation rows."""
    root = yield from trees.survey(base)
    smooth, rules = yield from together(base, "grow", [_smooth(root), trees.trees(root)])
    stages, firsts = (
        smooth + [x for x in rules if x is not smooth[0]],
        (trees.best(smooth), trees.best(rules)),
    )
    base = base.varied({"settings": {"model.name": BLEND}, "bounds": bounds(base, root.ranges)})
    job = _on_all_rules(base, stages)
    # The expansion is taken between the best of either kind, or near the linear model.
    start = np.array([any(stage is x for x in firsts) for stage in stages]) + 1e-9
    points, varying = _placed(job, stages, [stage.point for stage in stages])
    shared = {"commons": points.common, "varying": varying, "shares": start / start.sum()}
    each = {"deviations": points.deviations.swapaxes(0, 1)}
    sums = (yield from ask(job, Request(site.stack, shared, each, {"models": len(stages)}))).sums
    dispersion = min(stage.dispersion for stage in firsts)
    prior = _EVEN * dispersion + 1e-9 * sums["total_hessian"].max()
    shares = best_shares(sums["gradient"], sums["total_hessian"] + prior * np.eye(len(stages)))

    stages, shares = [stages[at] for at in np.flatnonzero(shares)], shares[shares > 0]
    job = _on_all_rules(base, stages)
    offer = offered(*_mean(job, stages, shares, [stage.point for stage in stages]))
    options = {"precisions": _PRECISIONS, "candidates": 1 + len(_PRECISIONS)}
    replies = yield from ask(job, Request(site.validate, **offer, options=options))
    losses = replies.over("losses", np.zeros((len(job.sites), 1 + len(_PRECISIONS))))
    at = int(np.argmin(losses.sum(axis=0) * [1 - _REAL, *[1] * len(_PRECISIONS)]))
    rows, target = replies.over("rows", np.zeros(len(job.sites))), job.schema.target
    optimism = _CHOICES * dispersion * (target.scale**2 if isinstance(target, Quantity) else 1)
    return Blended(job, stages, shares, [0, *_PRECISIONS][at], losses[:, at], rows, optimism)


def _smooth(root: Root) -> Plan[list[Stage]]:
    """Return the linear model, the additive one, and those with more and more products."""
    # A stage is one Newton step, and these two have the exchanges for more.
    stages, more = [root.lowest], 0 if root.stage.job.model.family.quadratic else 2
    for _ in range(more):
        stages[0] = yield from trees.refit(stages[0], ())
    if additive := (*root.indicators, *ramps(root.knots, root.room // 2)):
        stages.append((yield from trees.refit(stages[0], additive)))
        for _ in range(more):
            stages[1] = yield from trees.refit(stages[1], additive)
    seeds = [
        (Condition(input, float(x[0]), True, float(x[-1] - x[0])),)
        if len(x)
        else (Condition(input, float(root.bins.cuts[span][0]), True),)
        for input, (x, span) in enumerate(zip(root.knots, root.bins.spans, strict=True))
        if span.stop - span.start > 1
    ]
    return (yield from trees.grow(root, stages, _PRODUCTS, _FACTORS, seeds))


def _on_all_rules(job: Job, stages: Sequence[Stage]) -> Job:
    rules = dict.fromkeys(rule for stage in stages for rule in stage.job.schema.rules)
    return job.varied({"settings": {}, "rules": rules})


def _places(job: Job, stage: Stage) -> Array:
    """Return where each of a stage's weights lies among those of a job that has all its rules."""
    plain, numbers = job.schema.plain, {rule: at for at, rule in enumerate(job.schema.rules)}
    inputs = [*range(plain), *(plain + numbers[rule] for rule in stage.job.schema.rules), -1]
    places = np.empty(stage.job.model.size, int)
    places[linear(stage.job).places] = linear(job).places[:, inputs]
    return places


def _placed(job: Job, stages: Sequence[Stage], points: Sequence[Point]) -> tuple[Point, Array]:
    """Stack a point of each stage in the job's weights. Also return those that vary in any."""
    commons = np.zeros((len(stages), job.model.size))
    varying = np.unique(np.concatenate([*map(partial(_varying, job), stages)]))
    deviations = np.zeros((len(stages), len(job.sites), len(varying)))
    for stage, point, common, own in zip(stages, points, commons, deviations, strict=True):
        common[_places(job, stage)] = point.common
        own[:, np.searchsorted(varying, _varying(job, stage))] = point.deviations
    return Point(commons, deviations), varying


def _varying(job: Job, stage: Stage) -> Array:
    return np.asarray(_places(job, stage)[stage.both.varying])


def _mean(
    job: Job, stages: Sequence[Stage], shares: Array, points: Sequence[Point]
) -> tuple[Point, Array]:
    """Return the weighted mean of a point of each stage, and the weights that vary in it."""
    placed, varying = _placed(job, stages, points)
    return Point(*(np.tensordot(shares, x, 1) for x in placed)), varying


class Blend(Mixed):
    """The final fit: each stage on all rows, from the summaries that it has already."""

    name = Mixed.name

    def __init__(self, federation: Federation, job: Job, blended: Blended) -> None:
        super().__init__(federation, job)
        self._blended = blended

    def fit(self) -> Plan[Fit]:
        job, (_, stages, shares, precision, *_) = self.job, self._blended
        point, varying = _mean(job, stages, shares, [stage.refitted() for stage in stages])
        variances: Array = np.zeros(job.model.size)
        for stage, share in zip(stages, shares, strict=True):
            variances[_varying(job, stage)] += share * stage.prior.variances
        variances = variances[varying]
        details = spread(job, variances * (shares @ [stage.dispersion for stage in stages]))
        kinds = dict[str, float]()
        for stage, share in zip(stages, shares.tolist(), strict=True):
            kinds[_kind(stage)] = kinds.get(_kind(stage), 0) + share
        said = ", ".join(f"{share:.0%} {kind}" for kind, share in kinds.items())
        details["notes"].insert(0, f"The blend is {said}.")
        if precision:
            offer = offered(point, varying)
            replies = yield from ask(
                job, Request(site.deviate, **offer, options={"precision": precision})
            )
            own = replies.over("deviation", np.zeros((len(job.sites), job.model.size)))
            own[:, varying] += point.deviations
            point = point._replace(deviations=own)
            variances = np.bincount(varying, variances, job.model.size) + 1 / precision
            details["notes"][1] = "Each site has its own weights for all inputs and rules."
        fit = as_fit(job, Solution(point, variances, 1, rounds=1, converged=True))
        return replace(fit, details=details | {"blend": kinds})


def _kind(stage: Stage) -> str:
    if not (rules := stage.job.schema.rules):
        return "linear"
    return "smooth" if any(one.width for rule in rules for one in rule) else "trees"

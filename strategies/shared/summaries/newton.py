"""Asking for summaries, and Newton's method on them: for one model, or for the mixed model."""

from abc import abstractmethod
from dataclasses import fields, replace
from typing import NamedTuple, Self

import numpy as np

from base.arrays import Array, Json
from models.linear.model import Linear
from strategies.engine import Job, Phase, Replies, Request, State
from strategies.shared.summaries import mixed_model, site
from strategies.shared.summaries.folds import FOLDS
from strategies.shared.summaries.mixed_model import Prior
from strategies.shared.summaries.quadratics import Quadratic, Summary

#: Which folds make each part of a summary.
WHOLE, BY_FOLD = np.ones((1, FOLDS), bool), np.eye(FOLDS, dtype=bool)
#: How far one row may draw its logit, at first: LogitBoost's customary bound.
REACH = 4.0
ROUNDS = 12  # a budget
#: A fit that runs out of rounds has still converged if its last step changed the outputs by less.
NEAR = 1e-2
_FIELDS = [field.name for field in fields(Quadratic)]
#: The first ridge of the mixed model, before the rows say more. It hardly shrinks anything.
_FAINT = 1e-6
#: The change that is assumed of the step after a search.
_WARM = 0.1
#: A step is halved if it raises the loss by this factor. More shrinkage may raise it a little.
_OVERSHOT = 1.5


class Point(NamedTuple):
    """Every site's weights."""

    common: Array
    deviations: Array
    """(sites, varying)."""

    @classmethod
    def first(cls, job: Job, varying: Array) -> "Point":
        return cls(job.initial_weights(), np.zeros((len(job.sites), len(varying))))

    def models(self, varying: Array) -> Array:
        models = np.tile(self.common, (len(self.deviations), 1))
        models[:, varying] += self.deviations
        return models

    def offer(self, varying: Array, **shared: Array) -> Json:
        shared |= {"common": self.common, "varying": varying}
        return {"shared": shared, "each": {"deviation": self.deviations}}


def most_rounds(job: Job) -> int:
    """An exponential loss may spend some on halving its steps."""
    return job.settings.rounds_or(2 * ROUNDS if job.schema.events else ROUNDS)


def varying_weights(job: Job, inputs: int) -> Array:
    """Return the places of the intercepts, and of the weights of so many first inputs."""
    assert isinstance(job.model, Linear)
    return np.sort(job.model.places[:, [*range(inputs), -1]].ravel())


def asking(job: Job, point: Point, varying: Array, parts: Array, reach: float) -> Request:
    """Sites are told apart only as far as weights vary between them."""
    options = {"apart": len(varying) > 0, "summed": len(varying) < job.model.size, "reach": reach}
    return Request(site.summarise, **point.offer(varying, parts=parts), options=options)


def received(job: Job, replies: Replies, varying: Array) -> dict[str, Array]:
    """Return the replies' arrays part by part. A site that did not answer has no rows."""
    parts, sites, size = len(replies.sums["loss"]), len(job.sites), len(varying)
    shapes = {"value": (), "gradient": (size,), "hessian": (size, job.model.size), "rows": ()}
    shapes["counts"] = (job.model.classes or 1,)
    arrays = {name: np.zeros((parts, sites, *shape)) for name, shape in shapes.items()}
    for name in shapes if size else ():
        arrays[name][:, replies.index] = replies.own[name].swapaxes(0, 1)
    totals = {f"total_{name}": arrays[name].sum(axis=1) for name in _FIELDS}
    laid_down = np.array(size > 0 and replies.own["laid_down"].any())
    return arrays | totals | replies.sums | {"laid_down": laid_down}


def summary_of(arrays: dict[str, Array], varying: Array) -> Summary:
    total, sites = (Quadratic(*(arrays[x + name] for name in _FIELDS)) for x in ("total_", ""))
    return Summary(total, sites, varying)


class Newton(Phase):
    """Sites expand their loss at their weights, and the server minimises over the expansions."""

    name = "summarise"
    tolerance: float
    """It ends when the outputs' root mean square change is within this."""

    def __init__(
        self, job: Job, rounds: int, varying: Array, tolerance: float = 0, parts: Array = WHOLE
    ) -> None:
        super().__init__(job, rounds)
        self.varying, self.tolerance, self._parts = varying, tolerance or self.tolerance, parts
        self._first = State(Point.first(job, varying)._asdict(), {"change": 1.0})

    def after(self, summary: Summary) -> Self:
        """Go on from a summary that the server has already."""
        (point, info), exact = (
            self.minimise(summary.within(self.varying), self._first),
            self.job.model.family.quadratic,
        )
        info["change"] = 0.0 if exact else _WARM
        self._first = State(point._asdict(), info, converged=exact)
        return self

    @abstractmethod
    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        """Return the next point, and what else to remember."""

    def begin(self) -> State:
        return self._first

    def request(self, state: State) -> Request:
        # As the steps shrink, the bound on them gives way to the true Hessian.
        reach = REACH / float(np.clip(state.info["change"], 1e-6, 1))
        return asking(self.job, point_of(state), self.varying, self._parts, reach)

    def update(self, state: State, replies: Replies) -> State:
        arrays = received(self.job, replies, self.varying)
        summary = summary_of(arrays, self.varying).sum()
        loss = float(arrays["loss"].sum() / max(summary.total.rows, 1))
        if self._overshot(state, loss):
            halved = {x: (state[x] + state[f"last_{x}"]) / 2 for x in Point._fields}
            return replace(state, arrays=state.arrays | halved, metrics={"loss": loss, "change": 1})
        point, info = self.minimise(summary, state)
        change = self._change(summary, point_of(state), point)
        info["moved"] = abs(point.common - state["common"]).round(3).tolist()
        everyone = len(replies.index) == len(self.job.sites)
        exact = self.job.model.family.quadratic
        return State(
            arrays | point._asdict() | {f"last_{x}": state[x] for x in Point._fields},
            info | {"change": 0.0 if exact else change, "loss": loss},
            {"loss": loss, "change": change},
            converged=(exact or change <= self.tolerance) and (everyone or state.round > 0),
        )

    def _overshot(self, state: State, loss: float) -> bool:
        """An exponential loss rises steeply beyond its minimum, and takes long to come back."""
        unbounded = self.job.model.family.curvature_bounds[1] == np.inf
        return unbounded and loss > _OVERSHOT * state.info.get("loss", np.inf)

    def _change(self, summary: Summary, old: Point, new: Point) -> float:
        intercepts = summary.total.hessian.diagonal()[-self.job.model.columns :].sum()
        curvature = intercepts or self.job.schema.events or 1  # Cox's model has no intercept
        return float(np.sqrt(summary.distance(old, new) / curvature))


class Pooling(Newton):
    """One model, from the sums alone."""

    tolerance = 1e-6

    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        model = self.job.model
        common = summary.total.ridged(model.ridge * model.penalised).minimum(model.penalised)
        return Point(common, state["deviations"]), {}


class Mixing(Newton):
    """The mixed model. Beyond least squares, this is penalised quasi-likelihood."""

    tolerance = 1e-3  # it converges only linearly

    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        known = state.info.get("prior")
        found = fit_mixed(self.job, summary, known and Prior(np.array(known[0]), known[1]))
        prior = [found.prior.variances.tolist(), found.prior.ridge]
        info = {"prior": prior, "dispersion": found.dispersion, "settled": found.converged}
        return Point(*found.posterior[:2]), info


def fit_mixed(
    job: Job, summary: Summary, start: Prior | None = None, exact: bool = False
) -> mixed_model.Estimate:
    """Unless the ridge is set, the rows decide it as they do the variances.

    A quadratic that is not `exact` gets less effort: Newton's method comes back for each step.
    """
    model, tuned = job.model, job.settings.model.ridge == "auto"
    ridge = _FAINT if tuned else model.ridge * float(summary.total.rows)
    prior = start or Prior(mixed_model.balanced(summary), ridge)
    terms = mixed_model.Terms(model.family.dispersed, job.settings.mixed.slopes, tuned)
    share = 1 if exact or model.family.quadratic else 5
    return mixed_model.estimate(summary, model.penalised, prior, terms, share=share)


def point_of(state: State) -> Point:
    return Point(state["common"], state["deviations"])

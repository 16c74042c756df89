"""Newton's method on the sites' quadratics: for one model, or for the mixed model."""

from abc import abstractmethod
from dataclasses import fields, replace
from typing import Self

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Job, Phase, Replies, Request, State
from strategies.linear import site
from strategies.linear.folds import FOLDS
from strategies.linear.model import better_basis, first_prior, specification
from strategies.linear.quadratics import Point, Quadratic, Summary
from strategies.linear.reml import Estimate, MixedModel
from strategies.linear.variances import Prior

#: Which folds make each part of a summary.
WHOLE, BY_FOLD = np.ones((1, FOLDS), bool), np.eye(FOLDS, dtype=bool)
#: How far one row may draw its logit, at first: LogitBoost's customary bound.
REACH = 4.0
ROUNDS = 12  # a budget
#: A fit that runs out of rounds has still converged if its last step changed the outputs by less.
NEAR = 1e-2
#: The most times that the basis is changed. These rounds are not counted against `rounds`.
BASES = 4
_FIELDS = [field.name for field in fields(Quadratic)]
#: The change that is assumed of the step after a search.
_WARM = 0.1
#: A step is halved if it raises the loss by this factor. More shrinkage may raise it a little.
_OVERSHOT = 1.5
#: Under separation, a weight takes nearly the same step again and again. The last one is within
#: these multiples of the next, which is longer than this. Yet the squared Newton decrement falls
#: below this. Rules of thumb.
_STEADY, _SHORTEST, _SETTLED = (0.5, 1.25), 0.1, 0.01


def most_rounds(job: Job) -> int:
    """Return the limit on Newton's iterations.

    It is doubled where the curvature has no bound, as for Poisson and Cox, whose steps are often
    halved.
    """
    return job.settings.rounds_or(ROUNDS if job.model.family.bounded else 2 * ROUNDS)


def first_point(job: Job, varying: Array) -> Point:
    return Point(job.initial_weights(), np.zeros((len(job.sites), len(varying))))


def point_of(state: State) -> Point:
    return Point(state["common"], state["deviations"])


def steps_taken(state: State) -> int:
    """Count a `Newton` phase's rounds, but for those that only changed the basis."""
    return state.round - int(state.arrays.get("bases", 0))


def is_separated(state: State) -> bool:
    """Whether the loss has settled while some weights go on growing, as under separation."""
    if state.info.get("running_off", 0) < 2:  # a single long step can be chance
        return False
    return state.converged or state.info["decrement"] < _SETTLED or steps_taken(state) >= ROUNDS


def offered(point: Point, varying: Array, basis: Array | None = None, **shared: Array) -> Json:
    """Return the arrays of a request from which each site gets its weights."""
    shared |= {"common": point.common, "varying": varying}
    if basis is not None:
        shared["basis"] = basis
    return {"shared": shared, "each": {"deviation": point.deviations}}


def summary_request(
    job: Job, point: Point, varying: Array, parts: Array, reach: float, basis: Array | None = None
) -> Request:
    """Ask for quadratics near the point. Sites are told apart only in the weights that vary."""
    options = {"apart": len(varying) > 0, "summed": len(varying) < job.model.size, "reach": reach}
    return Request(site.summarise, **offered(point, varying, basis, parts=parts), options=options)


def received(job: Job, replies: Replies, varying: Array) -> dict[str, Array]:
    """Return the replies' arrays part by part. A site that did not answer has no rows."""
    parts, sites, size = len(replies.sums["loss"]), len(job.sites), len(varying)
    shapes = {"value": (), "gradient": (size,), "hessian": (size, job.model.size), "rows": ()}
    shapes["counts"] = (job.model.classes or 1,)
    arrays = {name: np.zeros((parts, sites, *shape)) for name, shape in shapes.items()}
    if size:
        for name in shapes:
            arrays[name][:, replies.index] = replies.own[name].swapaxes(0, 1)
    totals = {f"total_{name}": arrays[name].sum(axis=1) for name in _FIELDS}
    folds_are_given = np.array(size > 0 and replies.own["laid_down"].any())
    return arrays | totals | replies.sums | {"laid_down": folds_are_given}


def quadratics_in(arrays: dict[str, Array], prefix: str = "") -> Quadratic:
    return Quadratic(*(arrays[prefix + name] for name in _FIELDS))


def summary_of(arrays: dict[str, Array], varying: Array) -> Summary:
    total, sites = quadratics_in(arrays, "total_"), quadratics_in(arrays)
    return Summary.of(total, sites, varying, arrays.get("basis"))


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
        self._first = State(first_point(job, varying)._asdict(), {"change": 1.0})

    def after(self, summary: Summary) -> Self:
        """Go on from a summary that the server has already."""
        point, info = self.minimise(summary.within(self.varying), self._first)
        sound = better_basis(self.job, summary.basis, summary.total.hessian) is None
        exact = self.job.model.family.quadratic and sound
        info["change"] = 0.0 if exact else _WARM
        self._first = State(point._asdict(), info, converged=exact)
        return self

    @abstractmethod
    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        """Return the next point, and what else to remember."""

    def begin(self) -> State:
        return self._first

    def ended(self, state: State) -> bool:
        return state.converged or is_separated(state) or steps_taken(state) >= self.rounds

    def request(self, state: State) -> Request:
        # As the steps shrink, the bound on them gives way to the true Hessian.
        reach = REACH / float(np.clip(state.info["change"], 1e-6, 1))
        point, basis = point_of(state), state.arrays.get("basis")
        return summary_request(self.job, point, self.varying, self._parts, reach, basis)

    def update(self, state: State, replies: Replies) -> State:
        arrays = state.arrays | received(self.job, replies, self.varying)
        summary, family = summary_of(arrays, self.varying).sum(), self.job.model.family
        loss = float(arrays["loss"].sum() / max(summary.total.rows, 1))
        if (basis := self._better_basis(state, summary)) is not None:
            arrays = state.arrays | {"basis": basis, "bases": np.array(state.round + 1)}
            return replace(state, arrays=arrays, metrics={"loss": loss, "change": 1})
        # An exponential loss rises steeply beyond its minimum, and takes long to come back.
        if not family.bounded and loss > _OVERSHOT * state.info.get("loss", np.inf):
            halved = {x: (state[x] + state[f"last_{x}"]) / 2 for x in Point._fields}
            return replace(state, arrays=state.arrays | halved, metrics={"loss": loss, "change": 1})
        point, info = self.minimise(summary, state)
        info["decrement"] = summary.distance(point_of(state), point)
        change = (info["decrement"] / self._curvature(summary)) ** 0.5
        before, after = (x.models(self.varying).mean(axis=0) for x in (point_of(state), point))
        step = after - before
        longest, last = step[at := abs(step).argmax()], state.arrays.get("step", 0 * step)[at]
        steady = abs(longest) > _SHORTEST and _STEADY[0] < last / longest < _STEADY[1]
        info["running_off"] = state.info.get("running_off", 0) + 1 if steady else 0
        info |= {"change": 0.0 if family.quadratic else change, "loss": loss}
        previous = {f"last_{x}": state[x] for x in Point._fields}
        complete = len(replies.index) == len(self.job.sites) or steps_taken(state) > 0
        return State(
            arrays | point._asdict() | {"step": step} | previous,
            info,
            {"loss": loss, "change": change},
            converged=info["change"] <= self.tolerance and complete,
        )

    def _better_basis(self, state: State, summary: Summary) -> Array | None:
        """Return the matrix of a better basis, if one is needed.

        The basis is settled before the first step. A search takes its quadratics as they are.
        """
        if steps_taken(state) or state.round >= BASES or len(self._parts) > 1:
            return None
        return better_basis(self.job, summary.basis, summary.total.hessian)

    def _curvature(self, summary: Summary) -> float:
        """Return the rows' total curvature, which weighs the mean change of their outputs."""
        intercepts = summary.total.hessian.diagonal()[-self.job.model.columns :].sum()
        # Cox's model has no intercept, nor has one whose sites have their own.
        return float(intercepts or self.job.schema.events or max(float(summary.total.rows), 1) / 4)


class Pooling(Newton):
    """One model, from the sums alone."""

    tolerance = 1e-6

    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        model, basis = self.job.model, summary.basis
        objective = summary.total.ridged(basis.penalty(model.ridge * model.penalised))
        return Point(objective.minimum(model.penalised, basis), state["deviations"]), {}


class Stratified(Pooling):
    """Common weights, beside an intercept that each site fits and eliminates by itself."""

    # Newton's method converges quadratically, so the step after such a change is about 1e-7.
    tolerance = 3e-4

    def request(self, state: State) -> Request:
        request = super().request(state)
        options = request.options | {"stratified": self.job.model.family.has_intercept}
        return replace(request, options=options)


class Mixing(Newton):
    """The mixed model. Beyond least squares, this is penalised quasi-likelihood."""

    tolerance = 1e-3  # it converges only linearly

    def minimise(self, summary: Summary, state: State) -> tuple[Point, Json]:
        known = state.info.get("prior")
        found = fit_mixed(self.job, summary, known and Prior(np.array(known[0]), known[1]))
        prior = [found.prior.variances.tolist(), found.prior.ridge]
        return found.point, {"prior": prior, "dispersion": found.dispersion}


def phase_for(job: Job, varying: Array, warm_start: Summary | None) -> Newton:
    """Return the fit of the mixed model, or of one model if nothing is `varying`.

    A `warm_start` has the folds of a search.
    """
    kind = Mixing if len(varying) else Pooling
    phase = kind(job, most_rounds(job), varying)
    return phase.after(warm_start.sum()) if warm_start else phase


def fit_mixed(
    job: Job, summary: Summary, start: Prior | None = None, exact: bool = False
) -> Estimate:
    """Fit the mixed model on a summary.

    A quadratic that is not `exact` gets less effort: Newton's method comes back for each step.
    """
    model = MixedModel(summary, specification(job))
    prior = start or first_prior(job, model.typical, float(summary.total.rows))
    return model.estimate(prior, share=1 if exact or job.model.family.quadratic else 5)

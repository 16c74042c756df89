"""Fitting on sums alone: under secure sums, and where no Hessian may be sent.

Each site finds its own deviation, so the server minimises over the common weights alone: by
Newton's method if it gets the sum of the Hessians, and otherwise by L-BFGS. Between such
minimisations it updates the variances.
"""

from typing import NamedTuple, Self

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Job, Plan, Request, State, ask
from strategies.engine.steps import Step
from strategies.linear import newton, reml
from strategies.linear.basis import Basis
from strategies.linear.lbfgs import InverseHessian
from strategies.linear.model import better_basis, first_prior, is_small, specification
from strategies.linear.path import Path
from strategies.linear.quadratics import Point
from strategies.linear.site import marginalise
from strategies.linear.variances import (
    Components,
    Statistics,
    VarianceSearch,
    of_ridge,
    typical_variances,
)

ROUNDS = 300  # a budget
#: The pairs that L-BFGS keeps. Memory is cheap beside exchanges.
_MEMORY = 50
#: A fit has converged when the squared Newton decrement is below this share of the objective.
_CONVERGED = 1e-12
#: L-BFGS does not know a direction that it has not tried, and takes it for steep. Where inputs are
#: nearly collinear, its decrement is then far too small. So a small model goes on to this.
_THOROUGH = 1e-20
#: While the variances change, a minimisation is rougher, and takes at most so many exchanges.
_ROUGH, _ROUGH_ROUNDS = 1e-9, 8
#: All rows are separated if their total loss is below this.
_SEPARATED = 0.1
#: A standardised target fits exactly if its loss per row is below this.
_EXACT = 1e-5
#: Wolfe's conditions on a step, and the share of the objective that may be rounding error.
_DECREASE, _CURVATURE, _ROUNDING = 1e-4, 0.9, 1e-10


class Solution(NamedTuple):
    """A fit of one model or of the mixed model, by any path."""

    point: Point
    variances: Array
    """Of each varying weight between the sites, relative to the `dispersion`."""
    dispersion: float
    rounds: int
    converged: bool
    covariance: Array | None = None
    """That of the common weights, relative to the dispersion, if they were fitted on sums."""
    separated: bool = False

    @classmethod
    def of(cls, state: State) -> Self:
        """Return what a `Newton` phase has found."""
        return cls(
            newton.point_of(state),
            variances=np.array(state.info["prior"][0] if "prior" in state.info else []),
            dispersion=state.info.get("dispersion", 1),
            rounds=max(state.round, 1),
            converged=state.info["change"] <= newton.NEAR and not newton.is_separated(state),
            separated=newton.is_separated(state),
        )


class _Evaluation(NamedTuple):
    """The objective at some common weights. Its derivatives are in the basis."""

    point: Point
    objective: float
    gradient: Array
    sums: dict[str, Array]


class MarginalFit:
    """With nothing `varying`, it is the pooled fit."""

    estimate: reml.Estimate
    """What the plan has found."""
    sums: dict[str, Array]
    """The sites' totals there."""

    def __init__(self, job: Job, varying: Array, path: Path) -> None:
        self._job, self._varying, self._hessians = job, varying, path >= Path.SUMS
        self._spec, self._sites = specification(job), max(job.schema.sites, 1)
        if not len(varying):
            self._spec = self._spec._replace(tune_ridge=False)
        variances = np.full(len(varying), self._sites / job.schema.rows)
        self._prior = first_prior(job, variances, job.schema.rows)
        self._matrix: Array | None = None
        self._basis = Basis.of(None, job.model.size if self._hessians else 0)
        self._covariance, self._first = 0 * self._basis.matrix, job.initial_weights()
        self._site_step, self._shared, self._bases = marginalise, dict[str, Array](), newton.BASES
        self._inverse = InverseHessian(_MEMORY)
        self._dispersion, self._null_misfit = 1.0, 0.0
        self._rounds, self._most = 0, job.settings.rounds_or(ROUNDS)

    def after(self, common: Array, matrix: Array | None) -> Self:
        """Start from these weights, and keep the basis that has this matrix."""
        self._first, self._matrix, self._bases = common, matrix, 0
        self._basis = Basis.of(matrix, len(common))
        return self

    def on(self, step: Step, shared: dict[str, Array]) -> Self:
        """Fit other losses, which have no dispersion. The `step` sends what `marginalise` does."""
        self._site_step, self._shared, self._spec = (
            step,
            shared,
            self._spec._replace(dispersed=False),
        )
        return self

    def between(self, directions: Array) -> Plan[Array]:
        """After the fit, sum the squares of how far the deviations follow each direction."""
        self._shared = self._shared | {"directions": directions}
        return (yield from self._evaluate(self.estimate.point.common)).sums["between"]

    def plan(self) -> Plan[Solution]:
        at = yield from self._start()
        self._null_misfit = float(at.sums["misfit"])
        at, settled = yield from self._estimate_variances(at)
        if is_small(self._job) and not self._hessians:
            at = yield from self._minimise(at, _THOROUGH, 2 * (self._most - self._rounds) // 3)
            at, settled = yield from self._estimate_variances(at)
        at = yield from self._minimise(at, _CONVERGED, self._most)
        converged = settled and self._is_within(at, float(self._step(at) @ at.gradient), _CONVERGED)
        self.sums, variances, matrix = at.sums, self._prior.variances, self._basis.matrix
        statistics, design = self._statistics(at), self._spec.design(self._varying)
        self.estimate = reml.Estimate(
            at.point, statistics, self._prior, self._dispersion, converged, design
        )
        covariance = matrix @ self._covariance @ matrix.T if self._hessians else None
        return Solution(at.point, variances, self._dispersion, self._rounds, converged, covariance)

    def _estimate_variances(self, at: _Evaluation) -> Plan[tuple[_Evaluation, bool]]:
        """Update the variances and the common weights in turn. Say whether they converged."""
        search = VarianceSearch(self._spec, self._varying, self._sites, 1e-4)
        while len(self._varying):
            at = yield from self._minimise(at, _ROUGH, _ROUGH_ROUNDS, refresh=self._hessians)
            statistics, rows = self._statistics(at), float(at.sums["rows"])
            if self._spec.dispersed:
                self._dispersion = reml.dispersion_of(statistics, rows, self._null_misfit)
            if (settled := search.has_converged(statistics)) or self._rounds >= self._most:
                return at, settled
            # Once all rows are separated, the weights and their variances would grow for ever.
            if not self._job.model.family.quadratic and at.sums["loss"] < _SEPARATED:
                return at, False
            ridge, typical = self._prior.ridge, self._typical(at)
            self._prior = search.step(self._prior, statistics, self._dispersion, typical)
            if not ridge / 10 <= self._prior.ridge <= 10 * ridge:  # the curvature is another
                self._inverse = InverseHessian(_MEMORY)
            at = yield from self._evaluate(at.point.common)
        return at, True

    def _start(self) -> Plan[_Evaluation]:
        """Settle the basis and the first variances, which depend on the inputs' scales."""
        at = yield from self._evaluate(start := self._first)
        while self._hessians and self._rounds <= self._bases:
            if (matrix := better_basis(self._job, self._basis, at.sums["plain_hessian"])) is None:
                break
            self._matrix, self._basis = matrix, Basis.of(matrix, len(start))
            at = yield from self._evaluate(start)
        if not len(self._varying):
            return at
        self._prior = self._prior._replace(variances=self._typical(at))
        return (yield from self._evaluate(start))

    def _typical(self, at: _Evaluation) -> Array:
        return typical_variances(at.sums["curvatures"][self._varying], self._sites)

    def _evaluate(self, common: Array) -> Plan[_Evaluation]:
        job, (variances, ridge) = self._job, self._prior
        shared = {"common": common, "varying": self._varying, "precisions": 1 / variances}
        if self._hessians:
            shared["covariance"] = self._covariance
        if self._matrix is not None:
            shared["basis"] = self._matrix
        apart = len(self._varying) > 0 and not job.settings.privacy.secure
        options: Json = {"apart": apart, "hessians": self._hessians}
        if "directions" in self._shared:
            options["contrasts"] = len(self._shared["directions"])
        # A sum that lacks a site is of another objective, which would mislead the line search.
        request = Request(self._site_step, shared | self._shared, {}, options, attendance="all")
        replies = yield from ask(job, request)
        self._rounds += 1
        sums, penalties = replies.sums, ridge * self._spec.penalised
        objective = sums["loss"] + sums["squares"] @ (0.5 / variances) + penalties @ common**2
        pull = 2 * penalties * common
        gradient = sums["gradient"] + (pull @ self._basis.matrix if self._hessians else pull)
        deviations = replies.own.get("deviation", np.zeros((len(job.sites), len(variances))))
        return _Evaluation(Point(common, deviations), float(objective), gradient, sums)

    def _minimise(
        self, at: _Evaluation, tolerance: float, rounds: int, refresh: bool = False
    ) -> Plan[_Evaluation]:
        """Descend from `at` until the decrement is within the tolerance, or the rounds run out.

        The sites' degrees of freedom rest on the covariance that they were sent. To `refresh` that,
        they are asked again even if `at` is the minimum.
        """
        last, length = min(self._rounds + rounds, self._most), 1.0
        while True:
            step = self._step(at)
            decrement = float(step @ at.gradient)
            reached = self._is_within(at, decrement, tolerance)
            if (reached and not refresh) or self._rounds >= last:
                return at
            if reached:  # under separation, every further step would make some weights larger
                return (yield from self._evaluate(at.point.common))
            change = self._basis.weights(step) if self._hessians else step
            new, refresh = (yield from self._evaluate(at.point.common - length * change)), False
            # The share of the slope along the step that is left at its end.
            slope = float(step @ new.gradient) / decrement
            enough = at.objective * (1 + _ROUNDING) - _DECREASE * length * decrement
            if not (new.objective <= enough and slope >= -1):
                length /= 4
            elif slope > _CURVATURE:
                length /= max(1 - slope, 1e-3)
            else:
                self._inverse.learn(-length * step, new.gradient - at.gradient)
                at, length = new, 1.0

    def _is_within(self, at: _Evaluation, decrement: float, tolerance: float) -> bool:
        """Whether the squared Newton decrement is below this share of the objective."""
        # Both tend to 0 if the rows fit exactly, or are all separated.
        least = _EXACT * float(at.sums["rows"]) if self._job.model.family.quadratic else 1
        return bool(decrement <= tolerance * max(at.objective, least))

    def _step(self, at: _Evaluation) -> Array:
        """Return the inverse Hessian, or an estimate of it, times the gradient."""
        if not self._hessians:
            return self._inverse.times(at.gradient, self._diagonal_covariance(at)[0])
        hessian, plain = at.sums["total_hessian"], at.sums["plain_hessian"]
        ridge = self._basis.penalty(2 * self._prior.ridge * self._spec.penalised)
        precision = hessian + ridge + reml.jitter(plain, plain.diagonal())
        self._covariance = np.linalg.inv(precision)
        return np.asarray(np.linalg.solve(precision, at.gradient))

    def _diagonal_covariance(self, at: _Evaluation) -> tuple[Array, Array]:
        """Return the common weights' variances as if they were independent, and their precisions
        without the ridge.
        """
        curvatures = at.sums["curvatures"].copy()
        # This is what is left of the curvature once the deviations have followed.
        curvatures[self._varying] = at.sums["freedom"] / self._prior.variances
        diagonal = curvatures + 2 * self._prior.ridge * self._spec.penalised
        return 1 / np.where(diagonal > 0, diagonal, np.inf), curvatures

    def _statistics(self, at: _Evaluation) -> Statistics:
        sums, common, penalised = at.sums, at.point.common, self._spec.penalised
        if self._hessians:
            resolved = self._covariance @ sums["total_hessian"]
            deviations = Components(sums["squares"], sums["freedom"], sums["information"])
            ridge, shares = of_ridge(common, resolved, penalised), resolved.diagonal()
        else:
            # Without their covariance, the sites could not allow for the common weights. This is
            # exact if the inputs are orthogonal, or if all sites have the same Hessian.
            variances, curvatures = self._diagonal_covariance(at)
            relative = variances[self._varying] / self._prior.variances
            freedom = sums["freedom"] - sums["squared_freedom"] * relative
            # Nor is the information known. Each of these bounds it, so that no step overshoots.
            bound = np.minimum(sums["freedom"], len(freedom) * sums["squared_freedom"])
            deviations = Components(sums["squares"], freedom, np.diag(bound))
            shares = variances * curvatures
            shares *= min(1, self._job.schema.rows / 2 / (shares.sum() or 1))
            ridge = Components(penalised @ common**2, penalised @ shares, penalised @ shares**2)
        used = float(deviations.freedom.sum() + shares.sum())
        return Statistics(deviations, ridge, used, float(sums["misfit"]))

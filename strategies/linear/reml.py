"""The linear mixed model: its posterior, and the REML estimate of its variances.

Variances are relative to the dispersion, as in lme4. MacKay's rule sets each to its weights' sum of
squares over their effective degrees of freedom, and its fixed point is the REML estimate. The rule
needs only sums over the sites, so every fitting path uses it through `VarianceSearch`.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots
from strategies.linear.lbfgs import InverseHessian
from strategies.linear.quadratics import Point, Summary, scaled_spectrum

#: This share of the Hessian's diagonal settles the directions that the rows leave open, as all the
#: levels of a category do.
_JITTER = 1e-9
#: Bounds on a variance, as multiples of its `typical_variances`.
_LEAST, _MOST = 1e-8, 1e10
#: The fewest degrees of freedom that the residual variance rests on. Rule of thumb.
_RESIDUAL_FREEDOM = 2
#: A large model gets fewer iterations: so many multiplications, but this many at least. Budgets.
_WORK, _FEWEST = 3_000_000_000, 30
#: An accelerated step goes the way of MacKay's in each variance, at between these multiples of its
#: length. It adds at most so much to the change of the variance's log. Tuned.
_MULTIPLES, _MOST_EXTRA = (0.5, 30), 1.5


class Prior(NamedTuple):
    variances: Array
    """Of each varying weight, between the sites."""
    ridge: float
    """The weight of the common weights' squared length, beside the loss of all rows."""


class Specification(NamedTuple):
    """What is to be estimated."""

    penalised: Array
    """1 for each weight that the ridge applies to, and 0 for the intercepts."""
    dispersed: bool
    """Whether the target's variance has a factor that is not known."""
    alike: bool
    """Whether the slopes share one variance, as a multiple of their `typical_variances`."""
    tune_ridge: bool


class Statistics(NamedTuple):
    """What the update of the variances needs of the posterior. All are sums over the sites."""

    squares: Array
    """Of each varying weight's deviations."""
    freedom: Array
    """Their effective degrees of freedom."""
    common: Array
    common_freedom: float
    misfit: float
    """The loss that the dispersion is estimated from."""


class Estimate(NamedTuple):
    point: Point
    statistics: Statistics
    prior: Prior
    dispersion: float
    converged: bool


def typical_variances(curvatures: Array, sites: int) -> Array:
    """Return the variances at which a typical site's rows weigh as much as the prior.

    `curvatures` is the diagonal of all sites' Hessian in the varying weights.
    """
    return np.asarray(
        sites / np.where(curvatures > 1e-24 * curvatures.max(initial=0), curvatures, 1)
    )


def jitter(hessian: Array, diagonal: Array) -> Array:
    """Return a small penalty on the Hessian's flat directions, and on no other."""
    scales, sizes, axes = scaled_spectrum(hessian, diagonal)
    flat = scales[:, None] * axes[:, sizes == 0]
    return np.asarray(_JITTER * flat @ flat.T)


def dispersion_of(statistics: Statistics, rows: float, null_misfit: float) -> float:
    """Return the residual variance. Degrees of freedom that are lacking count as unexplained.

    Otherwise a model with more weights than rows would take its exact fit for an absence of noise.
    """
    left = rows - statistics.freedom.sum() - statistics.common_freedom
    misfit = statistics.misfit + max(_RESIDUAL_FREEDOM - left, 0) * null_misfit / max(rows, 1)
    return float(2 * misfit / max(left, _RESIDUAL_FREEDOM)) or 1.0


class VarianceSearch:
    """MacKay's iteration, in which the ridge is the inverse of one more variance.

    The rule is a gradient step on the logs of the variances. It crawls where two of them explain
    the same thing, as an intercept's and an uncentred slope's do. So after some `plain_steps`,
    L-BFGS corrects it.
    """

    def __init__(
        self, spec: Specification, varying: Array, sites: int, plain_steps: int, tolerance: float
    ) -> None:
        """The variances have converged once no share of a degree of freedom changes by more than
        the `tolerance`.
        """
        self._spec, self._is_slope, self._sites = spec, spec.penalised[varying] > 0, sites
        self._plain_steps, self._tolerance = plain_steps, tolerance
        self._shares = np.array(np.inf)
        self._inverse, self._last = InverseHessian(memory=3), list[tuple[Array, Array]]()

    def has_converged(self, statistics: Statistics) -> bool:
        """Compare these statistics with the last ones."""
        common = statistics.common_freedom / len(statistics.common)
        before, self._shares = self._shares, np.append(statistics.freedom / self._sites, common)
        return bool(abs(self._shares - before).max() < self._tolerance)

    def step(
        self, prior: Prior, statistics: Statistics, dispersion: float, typical: Array
    ) -> Prior:
        """Return the next prior, given the posterior under this one."""
        squares, freedom = statistics.squares / typical, statistics.freedom.copy()
        if self._spec.alike and self._is_slope.any():
            for values in squares, freedom:
                values[self._is_slope] = values[self._is_slope].mean()
        now, penalised = prior.variances / typical, self._spec.penalised
        tuned = self._spec.tune_ridge and (length := float(penalised @ statistics.common**2)) > 0
        if tuned:
            intercepts = min(float(np.sum(penalised == 0)), statistics.common_freedom)
            squares, now = np.append(squares, length), np.append(now, 0.5 / prior.ridge)
            freedom = np.append(freedom, statistics.common_freedom - intercepts)
        freedom = np.maximum(freedom, 1e-12)
        new = self._accelerated(now, squares / freedom / dispersion, freedom)
        variances = typical * np.clip(new[: len(typical)], _LEAST, _MOST)
        if not tuned:
            return Prior(variances, prior.ridge)
        return Prior(variances, min(0.5 / float(new[-1]), _MOST * self._sites / typical.min()))

    def _accelerated(self, now: Array, plain: Array, freedom: Array) -> Array:
        self._plain_steps -= 1
        if self._plain_steps > 0:
            return plain
        logs = np.log(now)
        rise = np.log(np.maximum(plain, _LEAST * now)) - logs
        # Near the fixed point, this is the gradient of the REML deviance.
        gradient = -freedom * rise
        for earlier_logs, earlier_gradient in self._last:
            self._inverse.learn(logs - earlier_logs, gradient - earlier_gradient)
        self._last = [(logs, gradient)]
        step = -self._inverse.times(gradient, 1 / freedom, rescale=False)
        step = np.clip(step, *np.sort(np.outer(_MULTIPLES, rise), axis=0))
        return np.asarray(now * np.exp(np.clip(step, rise - _MOST_EXTRA, rise + _MOST_EXTRA)))


class MixedModel:
    """The mixed model on the sites' quadratics, where the server can do all the work."""

    def __init__(self, summary: Summary, spec: Specification) -> None:
        self.summary, self._spec = summary, spec
        hessian, basis = summary.total.hessian, summary.basis
        self.sites = max(int(np.count_nonzero(summary.sites.rows)), 1)
        self.typical = typical_variances(basis.diagonal(hessian)[summary.varying], self.sites)
        self._penalty, self._jitter = (
            basis.penalty(spec.penalised),
            jitter(hessian, hessian.diagonal()),
        )

    def posteriors(self, variances: Array, ridges: list[float]) -> list[tuple[Point, Statistics]]:
        """Return one for each ridge. The deviations are eliminated first, by Schur's complement."""
        summary, size = self.summary, len(self._penalty)
        total, sites = summary.total, summary.sites
        covariances = np.linalg.inv(summary.deviation_hessians + np.diag(1 / variances))
        # A site's deviation is `alone` less `gains` times the common weights.
        gains, alone = covariances @ sites.hessian, -np.matvec(covariances, sites.gradient)
        stacked = gains.reshape(-1, size)
        hessian = total.hessian - sites.hessian.reshape(-1, size).T @ stacked
        gradient = total.gradient - sites.gradient.ravel() @ stacked

        def posterior(ridge: float) -> tuple[Point, Statistics]:
            precision = 2 * ridge * self._penalty + self._jitter
            covariance = np.linalg.inv(hessian + precision)
            common = -covariance @ gradient
            point = Point(summary.basis.weights(common), alone - gains @ common)
            through_common = dots(stacked @ covariance, stacked).reshape(alone.shape)
            posterior_variances = np.linalg.diagonal(covariances) + through_common
            return point, Statistics(
                squares=np.square(point.deviations).sum(axis=0),
                freedom=(1 - posterior_variances / variances).sum(axis=0),
                common=point.common,
                common_freedom=size - float(np.vdot(precision, covariance)),
                misfit=max(summary.at(point), 1e-12 * float(total.value)),
            )

        return [*map(posterior, ridges)]

    def estimate(self, prior: Prior, iterations: int = 300, share: int = 1) -> Estimate:
        """Go on from `prior` until the variances converge, within a `share` of the budget."""
        summary, size = self.summary, len(self._penalty)
        work = summary.sites.hessian.size * size + size**3
        iterations = min(iterations, max(_WORK // work, _FEWEST) // share)
        # Iterations are cheap here, and plain ones are the safest.
        search = VarianceSearch(self._spec, summary.varying, self.sites, 50, 1e-5)
        for iteration in range(iterations + 1):
            ((point, statistics),) = self.posteriors(prior.variances, [prior.ridge])
            dispersion = self._dispersion(statistics)
            if (converged := search.has_converged(statistics)) or iteration == iterations:
                break
            prior = search.step(prior, statistics, dispersion, self.typical)
        return Estimate(point, statistics, prior, dispersion, converged)

    def _dispersion(self, statistics: Statistics) -> float:
        if not self._spec.dispersed:
            return 1.0
        total = self.summary.total
        at_mean = total.value - total.gradient[-1] ** 2 / (2 * total.hessian[-1, -1] or 1)
        return dispersion_of(statistics, float(total.rows), max(float(at_mean), 0))

"""The linear mixed model on the sites' quadratics: its posterior, and its fit by REML."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.linear.quadratics import Point, Summary, scaled_spectrum
from strategies.linear.variances import (
    Components,
    Prior,
    Specification,
    Statistics,
    VarianceSearch,
    of_ridge,
    resolution,
    typical_variances,
)

#: This share of the Hessian's diagonal settles the directions that the rows leave open, as all the
#: levels of a category do.
_JITTER = 1e-9
#: The fewest degrees of freedom that the residual variance rests on. Rule of thumb.
_RESIDUAL_FREEDOM = 2
#: A large model gets fewer iterations: so many multiplications, but this many at least. Budgets.
_WORK, _FEWEST = 3_000_000_000, 30


class Estimate(NamedTuple):
    point: Point
    statistics: Statistics
    prior: Prior
    dispersion: float
    converged: bool
    design: Array
    """Which variance parameter each varying weight has. See `Specification.design`."""


def jitter(hessian: Array, diagonal: Array) -> Array:
    """Return a small penalty on the Hessian's flat directions, and on no other."""
    scales, sizes, axes = scaled_spectrum(hessian, diagonal)
    flat = scales[:, None] * axes[:, sizes == 0]
    return np.asarray(_JITTER * flat @ flat.T)


def dispersion_of(statistics: Statistics, rows: float, null_misfit: float) -> float:
    """Return the residual variance. Degrees of freedom that are lacking count as unexplained.

    Otherwise a model with more weights than rows would take its exact fit for an absence of noise.
    """
    left = rows - statistics.freedom
    misfit = statistics.misfit + max(_RESIDUAL_FREEDOM - left, 0) * null_misfit / max(rows, 1)
    return float(2 * misfit / max(left, _RESIDUAL_FREEDOM)) or 1.0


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
            precision = hessian + 2 * ridge * self._penalty + self._jitter
            # A product with the inverse would be far off in the directions that the jitter settles.
            covariance, common = np.linalg.inv(precision), -np.linalg.solve(precision, gradient)
            point = Point(summary.basis.weights(common), alone - gains @ common)
            through_common = (stacked @ covariance).reshape(gains.shape) @ gains.mT
            own = resolution(covariances + through_common, variances)
            squares, freedom = np.square(point.deviations), np.linalg.diagonal(own)
            resolved = covariance @ hessian
            return point, Statistics(
                Components(squares.sum(axis=0), freedom.sum(axis=0), np.square(own).sum(axis=0)),
                of_ridge(point.common, resolved, self._spec.penalised),
                freedom=float(freedom.sum() + np.trace(resolved)),
                misfit=max(summary.at(point), 1e-12 * float(total.value)),
            )

        return [*map(posterior, ridges)]

    def estimate(self, prior: Prior, iterations: int = 300, share: int = 1) -> Estimate:
        """Go on from `prior` until the variances converge, within a `share` of the budget."""
        summary, size = self.summary, len(self._penalty)
        work = summary.sites.hessian.size * size + size**3
        iterations = min(iterations, max(_WORK // work, _FEWEST) // share)
        search = VarianceSearch(self._spec, summary.varying, self.sites, 1e-5)
        for iteration in range(iterations + 1):
            ((point, statistics),) = self.posteriors(prior.variances, [prior.ridge])
            dispersion = self._dispersion(statistics)
            if (converged := search.has_converged(statistics)) or iteration == iterations:
                break
            prior = search.step(prior, statistics, dispersion, self.typical)
        design = self._spec.design(summary.varying)
        return Estimate(point, statistics, prior, dispersion, converged, design)

    def _dispersion(self, statistics: Statistics) -> float:
        if not self._spec.dispersed:
            return 1.0
        total = self.summary.total
        at_mean = total.value - total.gradient[-1] ** 2 / (2 * total.hessian[-1, -1] or 1)
        return dispersion_of(statistics, float(total.rows), max(float(at_mean), 0))

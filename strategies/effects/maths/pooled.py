"""One model's effects, as the pooled analysis gives them. A contrast is a row of `contrasts`."""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array, lengths, squares
from strategies.linear.quadratics import Quadratic

LEVEL = 0.95
#: A contrast with more of its length in flat directions is not determined by the rows.
_FLAT = 1e-6
#: Under separation, each of Newton's steps multiplies a variance by about e.
_GROWING = 1.5


class Estimates(NamedTuple):
    values: Array
    errors: Array
    freedom: Array | float = np.inf
    """Of Student's distribution."""

    @property
    def margin(self) -> Array:
        """Half the width of each interval."""
        return np.asarray(scipy.special.stdtrit(self.freedom, (1 + LEVEL) / 2) * self.errors)

    @property
    def p_values(self) -> Array:
        with np.errstate(divide="ignore", invalid="ignore"):
            return np.asarray(
                2 * scipy.special.stdtr(self.freedom, -abs(self.values) / self.errors)
            )


class Normal(NamedTuple):
    """The weights' estimate and its covariance."""

    mean: Array
    covariance: Array
    freedom: float = np.inf
    """Of the residual variance, if that is estimated."""

    def of(self, contrasts: Array) -> Estimates:
        variances = np.maximum(np.vecdot(contrasts @ self.covariance, contrasts), 0)
        return Estimates(contrasts @ self.mean, np.sqrt(variances), self.freedom)

    def wald_test(self, contrasts: Array) -> tuple[float, float]:
        """Test that all these contrasts are 0. Return χ², or F for least squares, and its p."""
        axes, count = np.linalg.qr(contrasts.T)[0].T, len(contrasts)
        values = axes @ self.mean
        squared = float(values @ np.linalg.pinv(axes @ self.covariance @ axes.T) @ values)
        if np.isinf(self.freedom):
            return squared, float(scipy.special.chdtrc(count, squared))
        return squared / count, float(scipy.special.fdtrc(count, self.freedom, squared / count))


def by_information(total: Quadratic, dispersed: bool, absorbed: int = 0) -> Normal:
    """Return model-based errors. Least squares scales them by the residuals.

    `absorbed` counts the intercepts that have been eliminated from the loss.
    """
    root, weights = _solved(total)
    if not dispersed:
        return Normal(weights, root @ root.T)
    left = float(total.rows) - root.shape[1] - absorbed
    dispersion = 2 * max(float(total.at(weights)), 0) / left if left > 0 else np.nan
    return Normal(weights, dispersion * root @ root.T, max(left, 1))


def by_sandwich(total: Quadratic, meat: Array, people: int, absorbed: int = 0) -> Normal:
    """Return sandwich errors. Given the number of people, and not 0, correct as Stata does."""
    root, weights = _solved(total)
    rows, rank, bread = float(total.rows), root.shape[1] + absorbed, root @ root.T
    factor = 1.0
    if min(rows, people or rows) <= rank:  # the fit leaves no residual to judge by
        factor = np.nan
    elif people:
        factor = people / (people - 1) * (rows - 1) / (rows - rank)
    return Normal(weights, factor * bread @ meat @ bread)


def proportional_hazards(
    hessian: Array, score: Array, information: Array, directions: Array
) -> tuple[float, float]:
    """Return χ² and p of the score test that the weights do not drift along these `directions`.

    `score` and `information` are those of `time_interaction`, summed over the sites.
    """
    root = Quadratic(np.zeros(()), score, hessian, np.zeros(())).directions()[0]
    axes = np.linalg.qr(directions.T)[0]
    explained = axes.T @ information[0] @ root
    left = axes.T @ information[1] @ axes - explained @ explained.T
    squared = float(score @ axes @ np.linalg.pinv(left) @ (score @ axes))
    return squared, float(scipy.special.chdtrc(len(directions), squared))


def undetermined(total: Quadratic, contrasts: Array) -> Array:
    """Mark the contrasts that the rows do not determine, because inputs are collinear."""
    return np.asarray(lengths(contrasts @ total.directions()[1]) > _FLAT * lengths(contrasts))


def separated(
    before: Quadratic, after: Quadratic, contrasts: Array, growth: float = _GROWING
) -> Array:
    """Mark the contrasts that run off to infinity, by the Hessians before and after a step.

    Their variances have grown by over this factor.
    """
    earlier, later = (squares(contrasts @ x.directions()[0]) for x in (before, after))
    vanished = undetermined(after, contrasts) & ~undetermined(before, contrasts)
    return np.asarray(vanished | (later > growth * earlier) & ~undetermined(before, contrasts))


def _solved(total: Quadratic) -> tuple[Array, Array]:
    root = total.directions()[0]
    return root, -root @ (total.gradient @ root)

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


def by_information(total: Quadratic, contrasts: Array, dispersed: bool) -> Estimates:
    """Return estimates with model-based errors. Least squares scales them by the residuals."""
    root, weights = _solved(total)
    values, errors = contrasts @ weights, lengths(contrasts @ root)
    if not dispersed:
        return Estimates(values, errors)
    left = float(total.rows) - root.shape[1]
    dispersion = 2 * max(float(total.at(weights)), 0) / left if left > 0 else np.nan
    return Estimates(values, errors * dispersion**0.5, left)


def by_sandwich(total: Quadratic, contrasts: Array, meat: Array, people: int | None) -> Estimates:
    """Return estimates with sandwich errors. Given the number of people, correct as Stata does."""
    root, weights = _solved(total)
    rows, rank, influence = float(total.rows), root.shape[1], contrasts @ root @ root.T
    variances = np.maximum(np.vecdot(influence @ meat, influence), 0)
    if min(rows, people or rows) <= rank:  # the fit leaves no residual to judge by
        variances = np.full(len(contrasts), np.nan)
    elif people:
        variances *= people / (people - 1) * (rows - 1) / (rows - rank)
    return Estimates(contrasts @ weights, np.sqrt(variances))


def undetermined(total: Quadratic, contrasts: Array) -> Array:
    """Mark the contrasts that the rows do not determine, because inputs are collinear."""
    return np.asarray(lengths(contrasts @ total.directions()[1]) > _FLAT * lengths(contrasts))


def separated(before: Quadratic, after: Quadratic, contrasts: Array) -> Array:
    """Mark the contrasts that run off to infinity, by the Hessians before and after a step."""
    earlier, later = (squares(contrasts @ x.directions()[0]) for x in (before, after))
    vanished = undetermined(after, contrasts) & ~undetermined(before, contrasts)
    return np.asarray(vanished | (later > _GROWING * earlier) & ~undetermined(before, contrasts))


def _solved(total: Quadratic) -> tuple[Array, Array]:
    root = total.directions()[0]
    return root, -root @ (total.gradient @ root)

"""Losses as quadratics. They add up over folds and over sites."""

from dataclasses import dataclass, replace
from typing import Any, Self

import numpy as np

from base.arrays import Array, dots

#: Scaled to a unit diagonal, a sum of rows' products has eigenvalues this small by rounding.
_ROUNDING = 1e-13


@dataclass(frozen=True)
class Quadratic:
    """A loss, summed over its `rows`, as value + gradient' w + w' hessian w / 2.

    All fields may have the same leading axes, for folds or sites.
    """

    value: Array
    gradient: Array
    hessian: Array
    rows: Array

    @classmethod
    def near(cls, point: Array, value: float, gradient: Array, hessian: Array, rows: int) -> Self:
        """Expand a loss whose value and derivatives are those at `point`."""
        turn = hessian @ point
        at_zero = value - point @ (gradient - turn / 2)
        return cls(np.asarray(at_zero), gradient - turn, hessian, np.asarray(rows))

    def __getitem__(self, at: Any) -> Self:
        return type(self)(*(array[at] for array in vars(self).values()))

    def sum(self, shares: Array | None = None) -> Self:
        """Add up along the first axis. With a matrix of `shares`, each of its rows gives a sum."""
        shares = np.ones(len(self.rows)) if shares is None else shares.astype(float)
        return type(self)(*(np.tensordot(shares, array, 1) for array in vars(self).values()))

    def at(self, weights: Array) -> Array:
        return np.asarray(self.value + dots(weights, self.gradient + self.gradients(weights)) / 2)

    def gradients(self, weights: Array) -> Array:
        return np.asarray(self.gradient + np.matvec(self.hessian, weights))

    def ridged(self, penalties: Array) -> Self:
        """Add sum(penalties * w^2) for each row, as a site's objective does."""
        ridge = 2 * self.rows[..., None, None] * np.diag(penalties)
        return type(self)(self.value, self.gradient, self.hessian + ridge, self.rows)

    def per_row(self) -> Self:
        """Return the mean loss, which is 0 without rows."""
        rows = np.maximum(self.rows, 1)
        gradient, hessian = self.gradient / rows[..., None], self.hessian / rows[..., None, None]
        return type(self)(self.value / rows, gradient, hessian, np.sign(self.rows))

    def shifted(self, offsets: Array) -> Self:
        """Return the loss of w + offsets, as a function of w."""
        return type(self)(self.at(offsets), self.gradients(offsets), self.hessian, self.rows)

    def directions(self) -> tuple[Array, Array]:
        """Return R with R' hessian R = I, and an orthonormal basis of the flat directions."""
        scales = np.sqrt(np.maximum(self.hessian.diagonal(), 0))
        scales[scales <= _ROUNDING * scales.max()] = scales.max() or 1
        sizes, axes = np.linalg.eigh(self.hessian / np.outer(scales, scales))
        axes, curved = axes / scales[:, None], sizes > _ROUNDING * max(sizes[-1], 0)
        return axes[:, curved] / np.sqrt(sizes[curved]), np.linalg.qr(axes[:, ~curved])[0]

    def minimum(self, penalised: Array) -> Array:
        """Return the minimiser. Of many, it is the one that a vanishing ridge would give."""
        root, flat = self.directions()
        weights = -root @ (self.gradient @ root)
        costs = flat.T * (penalised + 1e-6)  # a softmax's intercepts can all shift for nothing
        return np.asarray(weights - flat @ np.linalg.solve(costs @ flat, costs @ weights))


@dataclass(frozen=True)
class Summary:
    """What it takes to fit and to score models that differ between sites in `varying` weights."""

    total: Quadratic
    sites: Quadratic
    """Of each site's gradient and Hessian, only the rows of those weights."""
    varying: Array

    def __getitem__(self, at: Any) -> Self:
        return type(self)(self.total[at], self.sites[at], self.varying)

    def sum(self, shares: Array | None = None) -> Self:
        return type(self)(self.total.sum(shares), self.sites.sum(shares), self.varying)

    def within(self, varying: Array) -> Self:
        """Return this summary for models in which only some of its weights vary."""
        kept, sites = np.isin(self.varying, varying), self.sites
        cut = replace(
            sites, gradient=sites.gradient[..., kept], hessian=sites.hessian[..., kept, :]
        )
        return type(self)(self.total, cut, varying)

    def at(self, common: Array, deviations: Array) -> float:
        """Return the loss of all sites' rows."""
        turns = np.matvec(self.sites.hessian[..., self.varying], deviations)
        rises = dots(deviations, self.sites.gradients(common) + turns / 2)
        return float(self.total.at(common) + rises.sum())

    def distance(self, first: tuple[Array, Array], second: tuple[Array, Array]) -> float:
        """Return the squared distance between two sets of models, in the Hessians' metric."""
        common, deviations = first[0] - second[0], first[1] - second[1]
        turns = np.matvec(self.sites.hessian[..., self.varying], deviations)
        between = np.vdot(deviations, 2 * self.sites.hessian @ common + turns)
        return max(float(common @ self.total.hessian @ common + between), 0)

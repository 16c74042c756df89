"""Losses as quadratics. They add up over folds and over sites."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np

from base.arrays import Array, dots
from strategies.linear.basis import ROUNDING, Basis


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
        product = hessian @ point
        at_zero = value - point @ (gradient - product / 2)
        return cls(np.asarray(at_zero), gradient - product, hessian, np.asarray(rows))

    def __getitem__(self, at: Any) -> Self:
        return type(self)(*(array[at] for array in vars(self).values()))

    def sum(self, shares: Array | None = None) -> Self:
        """Add up along the first axis. With a matrix of `shares`, each of its rows gives a sum."""
        shares = np.ones(len(self.rows)) if shares is None else shares.astype(float)
        return type(self)(*(np.tensordot(shares, array, 1) for array in vars(self).values()))

    def at(self, weights: Array) -> Array:
        """Return the loss at these weights."""
        return np.asarray(self.value + dots(weights, self.gradient + self.gradients(weights)) / 2)

    def gradients(self, weights: Array) -> Array:
        return np.asarray(self.gradient + np.matvec(self.hessian, weights))

    def ridged(self, penalties: Array) -> Self:
        """Add sum(penalties * w^2) for each row, or w' penalties w if they are a matrix."""
        matrix = np.diag(penalties) if penalties.ndim == 1 else penalties
        ridge = 2 * self.rows[..., None, None] * matrix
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
        scales, sizes, axes = scaled_spectrum(self.hessian, self.hessian.diagonal())
        axes, curved = axes / scales[:, None], sizes > 0
        return axes[:, curved] / np.sqrt(sizes[curved]), np.linalg.qr(axes[:, ~curved])[0]

    def minimum(self, penalised: Array, basis: Basis | None = None) -> Array:
        """Return the weights that minimise the loss, which may be given in another `basis`.

        Of many minimisers, it is the one that a vanishing ridge would give.
        """
        root, flat = self.directions()
        weights = -root @ (self.gradient @ root)
        if basis:
            weights, flat = basis.weights(weights), basis.matrix @ flat
        costs = flat.T * (penalised + 1e-6)  # a softmax's intercepts can all shift for nothing
        return np.asarray(weights - flat @ np.linalg.solve(costs @ flat, costs @ weights))


def scaled_spectrum(hessian: Array, diagonal: Array) -> tuple[Array, Array, Array]:
    """Return the roots of `diagonal`, and the eigenvalues and eigenvectors of the Hessian once it
    is scaled by them. An eigenvalue that may be rounding error is 0.
    """
    scales = np.sqrt(np.maximum(diagonal, 0))
    scales[scales <= ROUNDING * scales.max()] = scales.max() or 1
    sizes, axes = np.linalg.eigh(hessian / np.outer(scales, scales))
    return scales, np.where(sizes > ROUNDING * max(sizes[-1], 1), sizes, 0), axes


class Point(NamedTuple):
    """Every site's weights: the common ones, and its deviation in those that vary."""

    common: Array
    deviations: Array
    """(sites, varying)."""

    def models(self, varying: Array) -> Array:
        """Return a row of weights for each site."""
        models = np.tile(self.common, (len(self.deviations), 1))
        models[:, varying] += self.deviations
        return models


@dataclass(frozen=True)
class Summary:
    """What it takes to fit and to score models that differ between sites in `varying` weights.

    For least squares, with inputs X in the `basis` and Z the varying ones as they are, `total` has
    X'X and X'y, and `sites` has each site's Z'X and Z'y.
    """

    total: Quadratic
    sites: Quadratic
    varying: Array
    basis: Basis

    @classmethod
    def of(
        cls, total: Quadratic, sites: Quadratic, varying: Array, matrix: Array | None = None
    ) -> Self:
        """Take quadratics as the sites send them, in the basis that has this `matrix`."""
        basis = Basis.of(matrix, total.gradient.shape[-1])
        if matrix is not None:
            back = basis.inverse[np.ix_(varying, varying)]
            sites = replace(sites, gradient=sites.gradient @ back, hessian=back.T @ sites.hessian)
        return cls(total, sites, varying, basis)

    def __getitem__(self, at: Any) -> Self:
        return replace(self, total=self.total[at], sites=self.sites[at])

    def sum(self, shares: Array | None = None) -> Self:
        return replace(self, total=self.total.sum(shares), sites=self.sites.sum(shares))

    def within(self, varying: Array) -> Self:
        """Return this summary for models in which only some of its weights vary."""
        kept, sites = np.isin(self.varying, varying), self.sites
        gradient, hessian = sites.gradient[..., kept], sites.hessian[..., kept, :]
        cut = replace(sites, gradient=gradient, hessian=hessian)
        return replace(self, sites=cut, varying=varying)

    @cached_property
    def deviation_hessians(self) -> Array:
        """Each site's Hessian in its deviation: Z'Z."""
        return np.asarray(self.sites.hessian @ self.basis.inverse[:, self.varying])

    def at(self, point: Point) -> float:
        """Return the loss of all sites' rows."""
        common, deviations = self.basis.coordinates(point.common), point.deviations
        slopes = self.sites.gradients(common) + np.matvec(self.deviation_hessians, deviations) / 2
        return float(self.total.at(common) + dots(deviations, slopes).sum())

    def distance(self, first: Point, second: Point) -> float:
        """Return the squared distance between two sets of models, in the Hessians' metric."""
        common = self.basis.coordinates(first.common - second.common)
        deviations = first.deviations - second.deviations
        products = 2 * self.sites.hessian @ common + np.matvec(self.deviation_hessians, deviations)
        return max(float(common @ self.total.hessian @ common + np.vdot(deviations, products)), 0)

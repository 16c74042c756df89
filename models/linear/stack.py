"""The objectives of many sites under one small linear model, as arrays with a row for each."""

from collections.abc import Sequence
from copy import copy
from typing import NamedTuple

import numpy as np

from base.arrays import Array, dense, dots, times
from data.sites import Rows
from models.families.categorical import smoothed
from models.linear.model import Linear
from models.linear.newton import Inverse, inverse_of, minimise

#: The most parameters for which Hessians are worth forming: one then takes 128 kB.
SMALL = 128


class Design(NamedTuple):
    """A site's dense rows with their intercept, or fewer rows that give the same objective."""

    x: Array
    y: Array
    weights: Array
    rows: int
    offsets: Array

    @classmethod
    def of(cls, model: Linear, rows: Rows) -> "Design":
        x = np.ones((len(rows), model.inputs + 1))
        x[:, :-1] = dense(rows.x)
        return cls(x, rows.y, rows.weights, len(rows), model.offsets(rows))

    def reduced(self, model: Linear) -> "Design":
        """Return the design to keep for many solves."""
        if not model.family.quadratic or self.rows <= 4 * model.size:
            return self
        # Squared error is a length, which the orthogonal factor does not change.
        both = np.column_stack([self.x, self.y]) * np.sqrt(self.weights)[:, None]
        triangle = np.asarray(np.linalg.qr(both, mode="r"))
        return self._replace(x=triangle[:, :-1], y=triangle[:, -1], weights=np.ones(len(triangle)))


class Stack:
    """Sites' designs, padded to one height, so that one call works on all of them."""

    def __init__(
        self, model: Linear, designs: Sequence[Design], always_ridge: bool = False
    ) -> None:
        """A site without rows has the objective 0 or, with `always_ridge`, only its ridge."""
        self._model = model
        xs, ys, weights, counts, offsets = zip(*designs, strict=True)
        heights = np.array([len(y) for y in ys])
        real = np.arange(heights.max()) < heights[:, None]
        self.counts = np.array(counts)
        self._x, y = xs[0][None], ys[0][None]  # a large site comes alone, and is not copied
        if len(designs) > 1:
            self._x, y = (np.zeros(real.shape + z.shape[1:]) for z in (xs[0], ys[0]))
            self._x[real], y[real] = np.concatenate(xs), np.concatenate(ys)
        self._response = model.family.response(y, np.empty((*real.shape, model.columns)))
        self._shares = real / np.maximum(self.counts, 1)[:, None]
        self._shares[real] *= np.concatenate(weights)
        self._ridges = model.ridge * np.outer((self.counts > 0) | always_ridge, model.penalised)
        self._offsets = np.array(offsets)[:, None]
        # From the flat vector to a row for each output, and back. With one, they are the same.
        self._places = model.places.ravel() if model.columns > 1 else slice(None)
        self._order = np.argsort(model.places.ravel()) if model.columns > 1 else slice(None)

    def smoothed(self, smoothing: Array) -> "Stack":
        """Return this stack with smoothed labels.

        `smoothing` has a row for each site, as `Rows.smoothing`.
        """
        stack = copy(self)
        stack._response = smoothed(self._response, smoothing)
        return stack

    def evaluate(self, weights: Array) -> tuple[Array, Array]:
        return self.values(weights), self.gradients(weights)

    def values(self, weights: Array) -> Array:
        losses = self._model.family.value(*self._terms(weights))
        return np.asarray(losses + dots(self._ridges * weights, weights))

    def gradients(self, weights: Array) -> Array:
        gradients = self._model.family.gradient(*self._terms(weights)).mT @ self._x
        flat = gradients.reshape(weights.shape)[:, self._order]
        return np.asarray(flat + 2 * self._ridges * weights)

    def hessians(self, weights: Array) -> Array:
        hessians = self._model.family.hessian(self._x, *self._terms(weights))
        ordered = hessians[:, self._order][..., self._order]
        return np.asarray(ordered + 2 * self._ridges[..., None] * np.eye(weights.shape[1]))

    def intercept_hessians(self, weights: Array) -> Array:
        return self._model.family.hessian(self._x[..., -1:], *self._terms(weights))

    def moments(self) -> Array:
        """Return the mean of x x', intercept included."""
        return np.asarray(self._x.mT @ (self._shares[..., None] * self._x))

    def spectra(self) -> Array:
        return np.linalg.eigvalsh(self.moments())

    def prox(self, centres: Array, pulls: Array, weights: Array) -> Array:
        """Minimise each objective + (w - centre)' pull (w - centre) / 2, by Newton's method.

        A pull is a positive number, or a positive definite matrix.
        """
        pulls = _diagonal(pulls, weights.shape[1]) if pulls.ndim == 1 else pulls

        def values(weights: Array) -> Array:
            offsets = weights - centres
            return np.asarray(self.values(weights) + dots(offsets, times(pulls, offsets)) / 2)

        def gradients(weights: Array) -> Array:
            return np.asarray(self.gradients(weights) + times(pulls, weights - centres))

        def inverse(weights: Array) -> Inverse:
            return inverse_of(self.hessians(weights) + pulls)

        if self._model.family.quadratic:  # one step is exact
            return np.asarray(weights - inverse(weights)(gradients(weights))[0])
        return minimise(values, gradients, inverse, weights, quadratic=False)[0]

    def _terms(self, weights: Array) -> tuple[Array, Array, Array]:
        matrices = weights[:, self._places].reshape(len(weights), -1, self._x.shape[2])
        return self._x @ matrices.mT + self._offsets, self._response, self._shares


def _diagonal(values: Array, size: int) -> Array:
    return np.asarray(values[:, None, None] * np.eye(size))

"""Coordinates in which nearly collinear inputs, such as a year and its powers, are orthogonal.

A Hessian squares the condition number of the inputs, so rounding can wipe out a direction that the
rows do determine. Even such a Hessian gives a better basis. The sites then take their derivatives
again in that basis, as in the CholeskyQR2 algorithm.
"""

from typing import NamedTuple, Self

import numpy as np

from base.arrays import Array

#: A share of a sum of rows' products that is this small may be rounding error.
ROUNDING = 1e-13
#: A new basis is due if the earlier inputs explain all but this share of an input's squares.
_COLLINEAR = 1e-8


class Basis(NamedTuple):
    """The weights are `matrix` times the coordinates. An intercept keeps its column of ones."""

    matrix: Array
    inverse: Array

    @classmethod
    def of(cls, matrix: Array | None, size: int) -> Self:
        """Return the basis that has this `matrix`, or else that of the weights themselves."""
        if matrix is None:
            return cls(np.eye(size), np.eye(size))
        return cls(matrix, np.linalg.inv(matrix))

    def weights(self, coordinates: Array) -> Array:
        return np.asarray(coordinates @ self.matrix.T)

    def coordinates(self, weights: Array) -> Array:
        return np.asarray(weights @ self.inverse.T)

    def penalty(self, penalties: Array) -> Array:
        """Return the matrix of the quadratic form sum(penalties * weights^2) in the coordinates."""
        return np.asarray(self.matrix.T * penalties @ self.matrix)

    def diagonal(self, hessian: Array) -> Array:
        """Return the diagonal of the Hessian in the weights, given that in the coordinates."""
        return np.asarray(np.sum(self.inverse * (hessian @ self.inverse), axis=0))

    def improved(self, hessian: Array, places: Array, numeric: Array) -> Array | None:
        """Return the matrix of a better basis, or None if this one is good enough.

        `hessian` is in this basis, and `places` is `Linear.places`. `numeric` marks the first
        inputs that may be replaced. Others, such as the levels of a category, stay as they are.
        """
        movable = np.flatnonzero(numeric)
        order = np.concatenate([[-1], np.flatnonzero(~numeric), movable]).astype(int)
        change, left = _gram_schmidt(hessian[np.ix_(places[0, order], places[0, order])])
        kept = len(order) - len(movable)
        if not (left[kept:] < _COLLINEAR).any():
            return None
        step = np.eye(len(hessian))
        for output in places[:, order]:
            step[np.ix_(output, output[kept:])] = change[:, kept:]
        return np.asarray(self.matrix @ step)


def _gram_schmidt(gram: Array) -> tuple[Array, Array]:
    """Return the matrix that takes from each column its projection on the earlier ones, and the
    share of each column's squares that is then left.
    """
    squares, gram, change = gram.diagonal(), gram.copy(), np.eye(len(gram))
    # All that is left of a column that is exactly collinear is rounding error.
    real = squares > ROUNDING**2 * squares.max()
    for at in np.flatnonzero(real):
        if gram[at, at] > ROUNDING * squares[at]:
            later = slice(at + 1, None)
            slopes = gram[at, later] / gram[at, at]
            change[:, later] -= np.outer(change[:, at], slopes)
            gram[later, later] -= np.outer(gram[later, at], slopes)
    return change, np.divide(gram.diagonal(), squares, out=np.ones(len(gram)), where=real)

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
#: The relative error of an input as it was saved, encoded and combined with others.
_PRECISION = 1e-14


class Basis(NamedTuple):
    """The weights are `matrix` times the coordinates.

    Each column of the matrix takes from one input a combination of others, so its diagonal is 1.
    In a matrix that travels to the sites, a 0 there marks an input that is exactly collinear. All
    that is left of it is rounding error, which a site replaces by zeros so that it is not fitted.
    """

    matrix: Array
    inverse: Array

    @classmethod
    def of(cls, matrix: Array | None, size: int) -> Self:
        """Return the basis that has this `matrix`, or else that of the weights themselves."""
        if matrix is None:
            return cls(np.eye(size), np.eye(size))
        matrix = np.where(np.eye(size), 1, matrix)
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

    def improved(
        self, hessian: Array, places: Array, numeric: Array, magnitudes: Array
    ) -> Array | None:
        """Return the matrix of a better basis, or None if this one is good enough.

        `hessian` is in this basis, and `places` is `Linear.places`. `numeric` marks the first
        inputs that may be replaced; others, such as the levels of a category, stay as they are.
        `magnitudes` has the length of each weight's column before it was centred.
        """
        movable, kept = np.flatnonzero(numeric), 1 + np.count_nonzero(~numeric)
        order = np.concatenate([[-1], np.flatnonzero(~numeric), movable]).astype(int)
        first = places[0, order]
        gram, floors = (
            hessian[np.ix_(first, first)],
            (_PRECISION * magnitudes @ abs(self.matrix))[first] ** 2,
        )
        (change, left), squares = _gram_schmidt(gram, floors), gram.diagonal()
        noise = left + ROUNDING * squares <= floors
        due = (noise & (squares > 0)) | (left < _COLLINEAR * squares)
        if not due[kept:].any():
            return None
        matrix = self.matrix.copy()
        for output in places[:, order]:
            moved = output[kept:]
            matrix[:, moved] = self.matrix[:, output] @ change[:, kept:]
            matrix[moved, moved] = ~noise[kept:]
        return matrix


def _gram_schmidt(gram: Array, floors: Array) -> tuple[Array, Array]:
    """Return the matrix that takes from each column its projection on the earlier ones, and each
    column's squares that are then left. Squares below their `floors` count as 0.
    """
    floors, gram = np.maximum(floors, ROUNDING * gram.diagonal()), gram.copy()
    change = np.eye(len(gram))
    for at in range(len(gram)):
        if gram[at, at] > floors[at]:
            later = slice(at + 1, None)
            slopes = gram[at, later] / gram[at, at]
            change[:, later] -= np.outer(change[:, at], slopes)
            gram[later, later] -= np.outer(gram[later, at], slopes)
    return change, gram.diagonal()

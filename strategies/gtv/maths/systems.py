"""Linear systems (metric + Laplacian) z = right, with a row of z for each site."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import LinearOperator, cg, splu

from base.arrays import Array, times
from strategies.gtv.maths.graph import Graph

#: Takes the right side and a guess.
System: TypeAlias = Callable[[Array, Array], Array]

#: A factor is about dense in a block of the graph's width. Past this, iterating is cheaper.
_WIDEST = 400
#: A sparse factorisation is slow on dense blocks. Rule of thumb: at 200, iterating was faster.
_LARGEST_BLOCK = 50
#: Conjugate gradients go on from the last solution, and need only improve on it.
_IMPROVEMENT = 0.03


class Metric(NamedTuple):
    """A positive definite matrix for each site, by its eigenvalues and their common axes."""

    sizes: Array
    """A row for each site, with an entry for each of the `axes`, or one for all."""
    axes: Array | None = None
    """Orthonormal columns, the same at every site."""

    def power(self, exponent: float) -> Array:
        """Raise each site's matrix to a power. Without `axes`, the results are numbers."""
        if self.axes is None:
            return self.sizes[:, 0] ** exponent
        return (self.axes * self.sizes[:, None] ** exponent) @ self.axes.T

    @property
    def typical(self) -> Array:
        """The geometric mean of each site's eigenvalues."""
        return np.asarray(np.exp(np.log(self.sizes).mean(axis=1)))


def factorable(graph: Graph, block: int = 1) -> bool:
    """Say whether a sparse factorisation is cheaper than iterating, for blocks of this size."""
    narrow = graph.width * block <= _WIDEST and block <= _LARGEST_BLOCK
    return narrow or graph.sites * block <= _WIDEST


def system(graph: Graph, weights: Array, metric: Array, like: Array) -> System:
    """Return a solver. The `metric` is a positive number, or a matrix, for each site."""
    block = 1 if metric.ndim == 1 else metric.shape[1]
    if not factorable(graph, block):
        return _iterative(graph, weights, metric)
    if metric.ndim > 1:
        shape = np.arange(graph.sites), np.arange(graph.sites + 1)
        matrix = sparse.kron(graph.laplacian(weights), sparse.eye_array(block))
        matrix = (matrix + sparse.bsr_array((metric, *shape))).tocsc()
    else:
        matrix = graph.laplacian(weights, metric)
        if graph.sites < like.shape[1]:  # then the inverse is smaller than the models
            inverse = np.linalg.inv(matrix.toarray()).astype(like.dtype)
            return lambda right, guess: inverse @ right
    # The matrix is positive definite: pivoting, and the default ordering, would only fill it in.
    factor = splu(matrix, "MMD_AT_PLUS_A", diag_pivot_thresh=0, options={"SymmetricMode": True})
    return lambda right, guess: np.ascontiguousarray(
        factor.solve(right.reshape(matrix.shape[0], -1)).reshape(right.shape), like.dtype
    )


def _iterative(graph: Graph, weights: Array, metric: Array) -> System:
    """Return a solver by conjugate gradients, with a block Jacobi preconditioner."""
    laplacian, degrees = graph.laplacian(weights).tocsr(), graph.at_sites(weights)
    if metric.ndim == 1:
        inverses = 1 / (metric + degrees)
    else:
        inverses = np.linalg.inv(metric + degrees[:, None, None] * np.eye(metric.shape[1]))

    def apply(rows: Array) -> Array:
        return np.asarray(times(metric, rows) + laplacian @ rows)

    def solve(right: Array, guess: Array) -> Array:
        def flat(function: Callable[[Array], Array]) -> LinearOperator:
            shape = right.size, right.size
            return LinearOperator(shape, lambda x: function(x.reshape(right.shape)), dtype=float)

        rest, jacobi = (right - apply(guess)).ravel(), flat(lambda rows: times(inverses, rows))
        change = cg(flat(apply), rest, rtol=_IMPROVEMENT, maxiter=100, M=jacobi)[0]
        return np.asarray(guess + change.reshape(right.shape), guess.dtype)

    return solve

"""Linear systems (metric + Laplacian) z = right, with a row of z for each site."""

from collections.abc import Callable
from typing import NamedTuple, TypeAlias

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from base.arrays import Array, group_sums, times
from strategies.gtv.maths.graph import Graph

#: Takes the right side and a guess.
System: TypeAlias = Callable[[Array, Array], Array]

#: A factor is about dense in a block of the graph's width. Past this, iterating is cheaper.
_WIDEST = 400
#: A sparse factorisation is slow on dense blocks. Rule of thumb: at 200, iterating was faster.
_LARGEST_BLOCK = 50
#: Conjugate gradients go on from the last solution, and need only improve on it.
_IMPROVEMENT, _ITERATIONS = 0.03, 100
#: A factorisation costs about as much as block * (width + this) of their iterations. Tuned.
_OVERHEAD = 4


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
    """Return a solver. The `metric` is a positive number, or a matrix, for each site.

    A large system of matrices is often solved only a few times, which would not repay factoring it.
    So it is factored only once conjugate gradients have cost as much as that.
    """
    block = 1 if metric.ndim == 1 else metric.shape[1]
    if (block == 1 and factorable(graph)) or graph.sites * block <= _WIDEST:
        return _factored(graph, weights, metric, like)
    budget = block * (graph.width + _OVERHEAD) if factorable(graph, block) else np.inf
    iterate, factored = _iterative(graph, weights, metric), None

    def solve(right: Array, guess: Array) -> Array:
        nonlocal budget, factored
        if budget > 0:
            guess, iterations = iterate(right, guess)
            budget -= iterations
        if budget > 0:
            return guess
        factored = factored or _factored(graph, weights, metric, like)
        return factored(right, guess)

    return solve


def _factored(graph: Graph, weights: Array, metric: Array, like: Array) -> System:
    if metric.ndim > 1:
        shape = np.arange(graph.sites), np.arange(graph.sites + 1)
        matrix = sparse.kron(graph.laplacian(weights), sparse.eye_array(metric.shape[1]))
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


def _iterative(
    graph: Graph, weights: Array, metric: Array
) -> Callable[[Array, Array], tuple[Array, int]]:
    """Return a solver by conjugate gradients, which also counts its iterations.

    The preconditioner is block Jacobi, plus an exact solve for a shift of each connected component,
    which no edge resists. The residual is measured in its norm, so that the inputs' units do not
    decide when to stop, as they would in SciPy's `cg`.
    """
    laplacian, degrees = graph.laplacian(weights).tocsr(), graph.at_sites(weights)
    parts, blocks = graph.components, metric.ndim > 1
    members = sparse.eye_array(parts.max() + 1, format="csc")[:, parts]
    inverse = np.linalg.inv if blocks else np.reciprocal
    jacobi = inverse(metric + np.multiply.outer(degrees, np.eye(metric.shape[1]) if blocks else 1))
    shifts = inverse(group_sums(metric, parts))

    def apply(rows: Array) -> Array:
        return np.asarray(times(metric, rows) + laplacian @ rows)

    def precondition(rows: Array) -> Array:
        return np.asarray(times(jacobi, rows) + times(shifts, members @ rows)[parts])

    def solve(right: Array, guess: Array) -> tuple[Array, int]:
        solution, residual = guess, right - apply(guess)
        direction, iterations = precondition(residual), 0
        first = size = np.vdot(residual, direction)
        while size > _IMPROVEMENT**2 * first > 0 and iterations < _ITERATIONS:
            product = apply(direction)
            step = size / np.vdot(direction, product)
            solution, residual = solution + step * direction, residual - step * product
            preconditioned = precondition(residual)
            before, size = size, np.vdot(residual, preconditioned)
            direction, iterations = preconditioned + size / before * direction, iterations + 1
        return solution.astype(guess.dtype), iterations

    return solve

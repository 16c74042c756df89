"""Linear dependencies between columns that hold in all but a few people.

If `total = a + b` in all rows but one, then the Hessian's row for `total`, less those for `a` and
`b`, is a multiple of that one row. A *relation* here is a vector `v` of coefficients, and its
*exceptions* are the rows in which `x @ v` is not 0. The first column of `x` is the intercept's.
"""

import numpy as np

from base.arrays import Array, Matrix, dense
from data.schema.people import head_count

#: What may be rounding: in a sum of squares and in a value, as shares, and in a coefficient.
_SQUARES, _VALUE, _COEFFICIENT = 1e-11, 1e-6, 1e-9
#: Leverages are computed for this many rows at a time, since `x` may be large and sparse.
_BLOCK = 10_000


def row_space(x: Matrix, people: Array, least: int) -> Array:
    """Return the projector onto the span of the rows, without what only a few people add to it.

    It shows which relations hold in the remaining rows, and nothing else about them. A sum of such
    projectors has the relations that they all share.
    """
    while True:
        residuals, squares = _regressions(dense(x.T @ x))
        free = squares > 0
        if len(people) < free.sum() + least - 1:  # then any few rows add to the span
            return np.zeros(residuals.shape)
        few = _influential(x, residuals[:, free] / np.sqrt(squares[free]), people, least)
        if not few.any():
            normals = np.linalg.qr(residuals[:, ~free]).Q
            return np.asarray(np.eye(len(free)) - normals @ normals.T)
        x, people = x[~few], people[~few]


def relations_in(gram: Array) -> Array:
    """Return a relation, as a column, for each variable that follows from the earlier ones."""
    residuals, squares = _regressions(gram)
    return np.where(abs(residuals) > _COEFFICIENT, residuals, 0)[:, squares == 0]


def exceptions(x: Matrix, relations: Array, people: Array) -> Array:
    """Count the people who are exceptions to each relation."""
    broken = abs(x @ relations) > _VALUE * (abs(x) @ abs(relations) + _VALUE)
    return np.array([head_count(people[rows]) for rows in broken.T], int)


def cross_counts(x: Matrix, relations: Array, people: Array) -> Array:
    """Return the Gram matrix of the relations' values, in which each person has a weight of 1.

    Only values of 1 and -1 count, so it is a table of counts, and says nothing of quantities.
    """
    values = x @ relations
    signs = np.sign(values) * np.isclose(abs(values), 1)
    return np.asarray((signs.T / np.bincount(people)[people]) @ signs)


def rare_combinations(counts: Array, least: int) -> Array:
    """Return whole-number combinations, as columns, that `cross_counts` finds in too few people.

    The candidates are the rounded regressions, and each pair that nearly agrees or is nearly
    opposite. The first variable is the intercept.
    """
    identity, sizes = np.eye(len(counts)), counts.diagonal()
    differing = sizes[:, None] + sizes - 2 * abs(counts)
    later, earlier = np.nonzero(np.tril(differing < least, -1))
    pairs = identity[:, later] - np.sign(counts[later, earlier]) * identity[:, earlier]
    later, earlier = np.nonzero(np.tril(sizes[0] - differing < least, -1))
    opposites = identity[:, later] + identity[:, earlier] - identity[:, :1]
    candidates = np.hstack([pairs, opposites, _regressions(counts)[0].round()])
    people = (candidates * (counts @ candidates)).sum(axis=0).round(6)
    return np.asarray(candidates[:, (people > 0) & (people < least)])


def _regressions(gram: Array) -> tuple[Array, Array]:
    """Regress each variable on the earlier ones, by Gram-Schmidt.

    Return the residuals' coefficients as columns, and their sums of squares. A variable that
    follows from earlier ones gets a sum of exactly 0, and no later one is regressed on it.
    """
    residuals, left = np.eye(len(gram)), gram.astype(float)
    for at, rounding in enumerate(_SQUARES * np.maximum(gram.diagonal(), 1)):
        if left[at, at] < rounding:
            left[at, at] = 0
            continue
        later = slice(at + 1, None)
        slopes = left[at, later] / left[at, at]
        residuals[:, later] -= np.outer(residuals[:, at], slopes)
        left[later, later] -= np.outer(left[later, at], slopes)
    return residuals, left.diagonal()


def _influential(x: Matrix, whitening: Array, people: Array, least: int) -> Array:
    """Mark the exceptions to each relation that has fewer than `least` people as its exceptions.

    The columns of `x @ whitening` are orthonormal. One of those people must have a leverage of
    1 / (least - 1) or more. From each who has, the search keeps adding the person with the largest
    studentised residual. It is greedy, since the exact problem is NP-hard.
    """
    blocks = (x[at : at + _BLOCK] @ whitening for at in range(0, len(people), _BLOCK))
    leverages = np.concatenate([(block**2).sum(axis=1) for block in blocks])
    found = np.zeros(len(people), bool)
    for start in np.flatnonzero(np.bincount(people, leverages) * (least - 1) > 1 - _VALUE):
        if found[rows := people == start].any():
            continue
        for _ in range(least - 1):
            _, shares, directions = np.linalg.svd(x[rows] @ whitening, full_matrices=False)
            if shares[0] > 0.9999:
                found |= rows
                break
            residuals = (x @ (whitening @ directions[0])) ** 2 / np.maximum(1 - leverages, _VALUE)
            rows = rows | (people == np.bincount(people, residuals * ~rows).argmax())
    return found

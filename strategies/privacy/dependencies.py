"""Linear dependencies between columns that hold in all but a few people.

If `total = a + b` in all rows but one, then the Hessian's row for `total`, less those for `a` and
`b`, is a multiple of that one row. A *relation* here is a vector `v` of coefficients, and its
*exceptions* are the rows in which `x @ v` is not 0. The first column of `x` is the intercept's, and
the others are standardised, or are 0 and 1.
"""

import hashlib

import numpy as np
import scipy

from base.arrays import Array, Matrix, dense
from data.schema.people import head_count

#: A file's numbers are rounded, so the residuals of a relation are counted above each of these.
THRESHOLDS = 10.0 ** np.arange(-9, 1)
#: The position of the threshold above which a residual has a sign.
SIGNED = 5
#: Shares of a variable's sum of squares that a regression may leave: through rounding in the
#: arithmetic, in a site's file, and in the relations that different sites find.
_EXACT, _ROUNDED, _SHARED = 1e-12, 1e-6, 1e-5
#: Rows stand out if they hold this share of a residual's norm.
_NEARLY_ALL = 0.999
#: Leverages are computed for this many rows at a time, since `x` may be large and sparse.
_BLOCK = 10_000


def row_space(x: Matrix, people: Array, least: int) -> Array:
    """Return the projector onto the span of the rows, after leaving out all rare exceptions.

    It shows which relations hold in the remaining rows, and nothing else about them. A sum of such
    projectors has the relations that they all share.
    """
    while True:
        gram = dense(x.T @ x)
        residuals, squares = _regressions(gram, _EXACT)
        free = squares > 0
        if len(people) < free.sum() + least - 1:  # then any few rows are exceptions to something
            return np.zeros(gram.shape)
        few = _influential(x, residuals[:, free] / np.sqrt(squares[free]), people, least)
        if not few.any():
            break
        x, people = x[~few], people[~few]
    about_the_mean = gram.diagonal() - gram[0] ** 2 / gram[0, 0]
    residuals, squares = _regressions(gram, _EXACT, _ROUNDED * about_the_mean)
    normals = np.linalg.qr(residuals[:, squares == 0]).Q
    return np.asarray(np.eye(len(gram)) - normals @ normals.T)


def relations_in(projectors: Array) -> Array:
    """Return a relation, as a column, for each variable that follows from the earlier ones."""
    residuals, squares = _regressions(projectors, _SHARED)
    return residuals[:, squares == 0]


def involved(relation: Array) -> Array:
    """Mark the variables that have a part in a relation, but for the intercept."""
    return abs(relation[1:]) > 0.01


def exceptions(x: Matrix, relations: Array, people: Array) -> Array:
    """Count the people beyond each threshold, in the shape (relations, thresholds)."""
    largest = np.zeros((people.max(initial=-1) + 1, relations.shape[1]))
    np.maximum.at(largest, people, abs(x @ relations))
    return np.asarray((largest[..., None] > THRESHOLDS).sum(axis=0))


def are_rare(counts: Array, least: int) -> Array:
    """Mark the relations in which a few people's residuals are over 100 times all the others'."""
    return np.asarray(((counts[:, :-2] < least) & (counts[:, 2:] > 0)).any(axis=1))


def signs_of(x: Matrix, relations: Array) -> Array:
    """Return the sign of each row's residual in each relation, or 0 if it holds."""
    residuals = x @ relations
    return np.asarray(np.sign(residuals) * (abs(residuals) > THRESHOLDS[SIGNED]))


def sketch(x: Matrix, relations: Array, people: Array, size: int) -> Array:
    """Return `size` sums of the rows' signs, each with other random weights.

    A combination of the columns then has a squared norm of about the number of people in whom it is
    not 0. An exact table of counts would show one such person's other signs. Here the noise from
    all other people covers them. The weights are seeded by the rows, so they are secret, and a
    repeated request gets the same ones.
    """
    rng = np.random.default_rng(int.from_bytes(hashlib.sha256(dense(x).tobytes()).digest()))
    signs = signs_of(x, relations) / np.sqrt(size * np.bincount(people)[people, None])
    return np.array([rng.normal(size=len(signs)) @ signs for _ in range(size)])


def suspects(sketched: Array, least: int) -> Array:
    """Return whole-number combinations of a sketch's columns that may be 0 in all but a few people.

    They are sought among the rounded regressions, and the pairs that agree or are opposite. The
    first column is the intercept's.
    """
    identity, bound = np.eye(sketched.shape[1]), 3 * least  # since the norms are estimates
    found = [_regressions(sketched.T @ sketched, _EXACT)[0].round()]
    for other in identity, -identity, identity[:, :1] - identity:
        distances = scipy.spatial.distance.cdist(sketched.T, (sketched @ other).T, "sqeuclidean")
        later, earlier = np.nonzero(np.tril(distances < bound, -1))
        found.append(identity[:, later] - other[:, earlier])
    norms = ((sketched @ (candidates := np.hstack(found))) ** 2).sum(axis=0)
    return np.asarray(candidates[:, (norms > _EXACT) & (norms < bound)])


def holders_of(signs: Array, combinations: Array, people: Array) -> Array:
    """Count the people in whom each combination of the signs is not 0."""
    return np.array([head_count(people[signs @ x != 0]) for x in combinations.T], int)


def _regressions(gram: Array, share: float, floors: Array | float = 0) -> tuple[Array, Array]:
    """Regress each variable on the earlier ones, by Gram-Schmidt.

    Return the residuals' coefficients as columns, and their sums of squares. A sum below this
    `share` of the variable's own, or below its floor, becomes 0, and no later variable is regressed
    on that one.
    """
    residuals, left = np.eye(len(gram)), gram.astype(float)
    for at, rounding in enumerate(np.maximum(share * np.maximum(gram.diagonal(), 1), floors)):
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
    for start in np.flatnonzero(np.bincount(people, leverages) * (least - 1) > _NEARLY_ALL):
        if found[rows := people == start].any():
            continue
        for _ in range(least - 1):
            _, shares, directions = np.linalg.svd(x[rows] @ whitening, full_matrices=False)
            if shares[0] > _NEARLY_ALL:
                found |= rows
                break
            residuals = (x @ (whitening @ directions[0])) ** 2 / np.maximum(1 - leverages, _ROUNDED)
            rows = rows | (people == np.bincount(people, residuals * ~rows).argmax())
    return found

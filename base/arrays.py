"""Type names used throughout, and a few operations on them."""

import json
from collections.abc import Sequence
from typing import Any, TypeAlias, TypeGuard

import numpy as np
import scipy
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]
#: Rows of features. Text stays sparse.
Matrix: TypeAlias = "Array | scipy.sparse.csr_array"
Json: TypeAlias = dict[str, Any]


def is_finite(content: Any) -> bool:
    """Say whether all the numbers in some JSON are finite."""
    try:
        json.dumps(content, allow_nan=False)
    except ValueError:
        return False
    return True


def is_sparse(matrix: Matrix) -> TypeGuard["scipy.sparse.csr_array"]:
    """Say whether a matrix is sparse.

    It does not import SciPy's sparse module, which a deployed node would load for each message.
    """
    return hasattr(matrix, "toarray")


def dense(matrix: Matrix) -> Array:
    return np.asarray(matrix.toarray() if is_sparse(matrix) else matrix)


def side_by_side(blocks: Sequence[Matrix]) -> Matrix:
    """Join blocks of columns. The result is sparse if any block is."""
    if any(map(is_sparse, blocks)):
        return scipy.sparse.hstack([*map(scipy.sparse.csr_array, blocks)], format="csr")
    return np.hstack(blocks)


def unit_rows(matrix: Matrix) -> Matrix:
    """Scale each row to length 1. A row of zeros stays as it is."""
    norms = np.sqrt((matrix * matrix).sum(axis=1))
    scaled = matrix * (1 / np.where(norms > 0, norms, 1))[:, None]
    return scipy.sparse.csr_array(scaled) if is_sparse(scaled) else scaled


def smaller_gram(matrix: Matrix) -> Array:
    """Return X X' or X' X, whichever is smaller. They share their non-zero eigenvalues."""
    rows, columns = matrix.shape
    return dense(matrix @ matrix.T if rows < columns else matrix.T @ matrix)


def dots(left: Array, right: Array) -> Array:
    """Return the inner product of each pair of rows."""
    return np.asarray(np.einsum("...k,...k->...", left, right))


def squares(rows: Array) -> Array:
    return dots(rows, rows)


def lengths(rows: Array) -> Array:
    return np.asarray(np.sqrt(squares(rows)))


def times(factors: Array, rows: Array) -> Array:
    """Multiply each row by its own number, or by its own matrix."""
    return np.asarray(factors[:, None] * rows if factors.ndim == 1 else np.matvec(factors, rows))


def group_sums(values: Array, groups: Array) -> Array:
    """Sum the rows of each group. Groups are numbered from 0."""
    rows = len(groups)
    members = scipy.sparse.csr_array((np.ones(rows, values.dtype), (groups, np.arange(rows))))
    return np.reshape(members @ values.reshape(rows, -1), (-1, *values.shape[1:]))


def solve_each(matrices: Array, rows: Array) -> Array:
    """Solve a linear system for each row, with its own matrix."""
    return np.linalg.solve(matrices, rows[..., None])[..., 0]

"""Leading eigenvectors, without a large dense matrix."""

import warnings
from collections.abc import Callable

import numpy as np
from scipy.sparse.linalg import lobpcg

from base.arrays import Array, Matrix, dense
from base.errors import FedkinError

#: No square matrix with more rows than this is formed.
MOST_DENSE = 1000
_MOST_ITERATIONS = 300
#: Residuals to aim for, and to accept. A graph's smooth vectors may be too alike to tell apart,
#: and then any of them serves.
_AIM, _ROUGH_AIM, _ACCEPT = 1e-6, 1e-4, 1e-2


def leading(
    apply: Callable[[Array], Array],
    size: int,
    count: int,
    rng: np.random.Generator,
    rough: bool = False,
) -> tuple[Array, Array]:
    """Return the `count` largest eigenvalues and their vectors, or as many as there are.

    `apply` multiplies by a positive semi-definite matrix. The solver takes a block of vectors, as
    Lanczos would miss the repeated eigenvalues of a disconnected graph.
    """
    if size <= max(MOST_DENSE, 5 * count):
        values, vectors = np.linalg.eigh(apply(np.eye(size)))
        return np.maximum(values[::-1][:count], 0), vectors[:, ::-1][:, :count]
    start = np.linalg.qr(rng.normal(size=(size, count)))[0]
    scale = float(np.linalg.norm(apply(start), axis=0).max()) or 1.0
    aim = _ROUGH_AIM if rough else _AIM
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # judged below
        values, vectors = lobpcg(apply, start, tol=aim * scale, maxiter=_MOST_ITERATIONS)
    order = np.argsort(-values)
    values, vectors = np.maximum(values[order], 0), vectors[:, order]
    residual = np.linalg.norm(apply(vectors) - vectors * values, axis=0).max()
    if not residual <= _ACCEPT * max(values[0], scale):
        raise FedkinError(
            f"the eigenvectors of its rows did not converge (residual {residual:.1g}). "
            "Remove duplicate rows, or change fmtc.clusters."
        )
    return values, vectors


def principal(x: Matrix, count: int, rng: np.random.Generator, centred: bool = False) -> Array:
    """Return S, of shape (d, count), for which S S' is closest to X' X.

    The squared lengths of its columns are the largest eigenvalues. Sparse rows stay sparse.
    """
    rows, columns = x.shape
    mean = x.mean(axis=0) if centred else np.zeros(columns)
    if min(rows, columns) > MOST_DENSE or rows >= columns:
        gram = dense(x.T @ x) if columns <= MOST_DENSE else None

        def apply(v: Array) -> Array:
            product = x.T @ (x @ v) if gram is None else gram @ v
            return np.asarray(product - rows * np.outer(mean, mean @ v))

        values, vectors = leading(apply, columns, count, rng)
        found = vectors * np.sqrt(values)
    else:
        shift = x @ mean
        gram = dense(x @ x.T) - shift - shift[:, None] + mean @ mean
        vectors = leading(gram.__matmul__, rows, count, rng)[1]
        found = x.T @ vectors - np.outer(mean, vectors.sum(axis=0))
    return np.pad(found, ((0, 0), (0, count - found.shape[1])))

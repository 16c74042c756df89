"""The server's arithmetic, on maps stacked as (sites, d, k)."""

import numpy as np
import scipy

from base.arrays import Array

#: Slices with more rows and columns than this are shrunk in single precision, whose error is far
#: below ADMM's tolerance. A budget.
_MOST_DOUBLE = 200


def polar(matrices: Array) -> Array:
    """Return the nearest matrix with orthonormal columns, for one matrix or a stack."""
    left, _, right = np.linalg.svd(matrices, full_matrices=False)
    return np.asarray(left @ right)


def align(maps: Array) -> Array:
    """Rotate each site's map towards the k directions that the maps share most.

    A rotation changes neither of a site's own terms, so it is free.
    """
    sites, _, clusters = maps.shape
    left, _, right = np.linalg.svd(np.hstack(list(maps)), full_matrices=False)
    # An SVD's signs are arbitrary, and the FFT that follows depends on them.
    signs = np.sign(left[abs(left).argmax(axis=0), np.arange(left.shape[1])])
    shared = (signs[:, None] * right)[:clusters]
    shared = np.pad(shared, ((0, clusters - len(shared)), (0, 0)))  # if columns are fewer than k
    return maps @ polar(shared.T.reshape(sites, clusters, clusters))


def shrink(values: Array, tau: float, p: float) -> Array:
    """Return argmin over x >= 0 of (x - s)^2 / 2 + tau * x^p, for each s in `values`."""
    if p == 1 or not tau:
        return np.maximum(values - tau, 0)
    kept = values > _threshold(tau, p)
    shrunk = np.where(kept, values, 0.0)
    for _ in range(40):  # contracts by p / 2 or better
        shrunk[kept] = values[kept] - tau * p * shrunk[kept] ** (p - 1)
    return shrunk


def tsvt(tensor: Array, tau: float, p: float, axis: int = 2) -> tuple[Array, float]:
    """Return Z, the proximal map of tau * |.|_Sp^p at `tensor`, and |Z|_Sp^p.

    That shrinks the singular values of each slice of an FFT along `axis`. The FFT is unitary;
    otherwise tau would change its meaning with the length of the axis.
    """
    length, tensor = tensor.shape[axis], np.moveaxis(tensor, axis, 0)
    precision = np.float32 if min(tensor.shape[1:]) > _MOST_DOUBLE else np.float64
    slices = scipy.fft.rfft(tensor.astype(precision, "C"), axis=0, norm="ortho")
    norms = np.zeros(len(slices))
    for at, matrix in enumerate(slices):
        slices[at], norms[at] = _svt(matrix, tau, p)
    # A real FFT leaves out the conjugate twin of every slice but the first and the middle one.
    twins = np.where(2 * np.arange(len(norms)) % length, 2, 1)
    shrunk = np.moveaxis(scipy.fft.irfft(slices, length, axis=0, norm="ortho"), 0, axis)
    return shrunk.astype(float, "C"), float(twins @ norms)


def unfolded_svt(tensor: Array, tau: float, p: float) -> tuple[Array, float]:
    """Do as `tsvt` for the Schatten p-norm of the matrix [W_1 ... W_m]."""
    shrunk, norm = _svt(np.hstack(list(tensor)), tau, p)
    return np.stack(np.hsplit(shrunk, len(tensor))), norm


def shrink_rows(tensor: Array, tau: float, p: float) -> tuple[Array, float]:
    """Do as `tsvt` for sqrt(k / d) times the sum of |row|^p over the rows of [W_1 ... W_m].

    That is MTSC's l2,p-norm (Yang et al., 2015). The factor lets one tau suit both its d rows and
    a tensor's k slices.
    """
    factor = (tensor.shape[2] / tensor.shape[1]) ** 0.5
    lengths = np.linalg.norm(tensor, axis=(0, 2))[:, None]
    shrunk = shrink(lengths, factor * tau, p)
    return tensor * shrunk / np.where(shrunk, lengths, 1), factor * float((shrunk**p).sum())


def _svt(matrix: Array, tau: float, p: float) -> tuple[Array, float]:
    """Shrink a matrix's singular values. Return the result, and the sum of their p-th powers.

    It works on the smaller Gram matrix, which is far quicker than an SVD and blurs only the values
    that vanish.
    """
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = np.ascontiguousarray(wide if wide.imag.any() else wide.real)
    gram = wide @ wide.conj().T
    if len(gram) > _MOST_DOUBLE:  # few of its values survive, and only their vectors are needed
        squares, left = scipy.linalg.eigh(gram, subset_by_value=(_threshold(tau, p) ** 2, np.inf))
    else:
        squares, left = np.linalg.eigh(gram)
    values = np.sqrt(np.maximum(squares, 0))
    shrunk = shrink(values, tau, p)
    left, shares = left[:, shrunk > 0], shrunk[shrunk > 0] / values[shrunk > 0]
    result = (left * shares.astype(values.dtype)) @ (left.conj().T @ wide)
    return result.T if tall else result, float((shrunk**p).sum())


def _threshold(tau: float, p: float) -> float:
    """Return the largest value that `shrink` takes to 0."""
    smallest = (2 * tau * (1 - p)) ** (1 / (2 - p))  # the minimiser jumps from 0 to this
    return float(smallest + tau * p * smallest ** (p - 1))

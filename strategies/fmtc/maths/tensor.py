"""The server's arithmetic, on maps stacked as (sites, d, k)."""

import numpy as np

from base.arrays import Array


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
    shared = np.zeros((clusters, sites * clusters))
    rank = min(clusters, len(right))  # below k if there are fewer columns than clusters
    shared[:rank] = (signs[:, None] * right)[:rank]
    return np.asarray(maps @ polar(shared.T.reshape(sites, clusters, clusters)))


def shrink(values: Array, tau: float, p: float) -> Array:
    """Return argmin over x >= 0 of (x - s)^2 / 2 + tau * x^p, for each s in `values`."""
    if p == 1 or not tau:
        return np.maximum(values - tau, 0)
    least = (2 * tau * (1 - p)) ** (1 / (2 - p))  # the minimiser jumps from 0 to this
    kept = values > least + tau * p * least ** (p - 1)
    shrunk = np.where(kept, values, 0.0)
    for _ in range(40):  # contracts by p / 2 or better
        shrunk[kept] = values[kept] - tau * p * shrunk[kept] ** (p - 1)
    return shrunk


def tsvt(tensor: Array, tau: float, p: float, axis: int = 2) -> tuple[Array, float]:
    """Return Z, the proximal map of tau * |.|_Sp^p at `tensor`, and |Z|_Sp^p.

    That shrinks the singular values of each slice of an FFT along `axis`. The FFT is unitary;
    otherwise tau would change its meaning with the length of the axis.
    """
    length = tensor.shape[axis]
    slices = np.moveaxis(np.fft.rfft(tensor, axis=axis, norm="ortho"), axis, 0)
    shrunk, norms = zip(*(_svt(matrix, tau, p) for matrix in slices), strict=True)
    # A real FFT leaves out the conjugate twin of every slice but the first and the middle one.
    twins = np.where(2 * np.arange(len(norms)) % length, 2, 1)
    spectrum = np.stack(shrunk, axis=axis)
    return np.fft.irfft(spectrum, n=length, axis=axis, norm="ortho"), float(twins @ norms)


def _svt(matrix: Array, tau: float, p: float) -> tuple[Array, float]:
    """The smaller Gram matrix is far quicker than an SVD, and blurs only values that vanish."""
    tall = matrix.shape[0] > matrix.shape[1]
    wide = matrix.T if tall else matrix
    wide = np.ascontiguousarray(wide if wide.imag.any() else wide.real)
    squares, left = np.linalg.eigh(wide @ wide.conj().T)
    values = np.sqrt(np.maximum(squares, 0))
    shrunk = shrink(values, tau, p)
    left, shares = left[:, shrunk > 0], shrunk[shrunk > 0] / values[shrunk > 0]
    result = (left * shares) @ (left.conj().T @ wide)
    return result.T if tall else result, float((shrunk**p).sum())

"""Distances between sites' distributions, from summaries of their rows."""

from collections.abc import Callable

import numpy as np

from base.arrays import Array, Matrix

FREQUENCIES = 256  # a budget
#: The kernel is the mean of Gaussians of these widths, since no one width suits all data.
WIDTHS = 0.5, 1.0, 2.0  # rule of thumb


def frequencies(rng: np.random.Generator, size: int) -> Array:
    """Draw the frequencies of the random Fourier features, for rows of this size."""
    return np.asarray(rng.normal(size=(size, FREQUENCIES)) / np.resize(WIDTHS, FREQUENCIES))


def kernel_mean(rows: Matrix, frequencies: Array) -> Array:
    """Return the mean of random Fourier features. Two such means are the MMD apart."""
    total = np.zeros(2 * FREQUENCIES)
    for first in range(0, rows.shape[0], 10_000):
        angles = rows[first : first + 10_000] @ frequencies
        total += np.concatenate([np.cos(angles).sum(axis=0), np.sin(angles).sum(axis=0)])
    return np.asarray(total / (max(rows.shape[0], 1) * FREQUENCIES**0.5))


def shrunk(means: Array, covariances: Array, counts: Array) -> Array:
    """Give each site's covariance a few rows' worth of the pooled one, so that it has full rank."""
    size, offsets = means.shape[1], means - means.mean(axis=0)
    pooled = covariances.mean(axis=0) + offsets.T @ offsets / len(means)
    pooled += 1e-6 * (np.trace(pooled) / size or 1) * np.eye(size)
    share = (counts / (counts + size / 4))[:, None, None]
    return np.asarray(share * covariances + (1 - share) * pooled)


def divergences(means: Array, covariances: Array) -> Callable[[Array], Array]:
    """Return a function from some sites to KL(i, j) + KL(j, i) of their Gaussians and all others.

    That is bilinear in one's moments and the other's precision, so it is a matrix product.
    """
    sites, size = means.shape
    means = means - means.mean(axis=0)
    precisions = np.linalg.inv(covariances)
    pulled = np.matvec(precisions, means)
    seconds = covariances + means[:, :, None] * means[:, None]
    moments = np.column_stack([seconds.reshape(sites, -1), means, np.ones(sites)])
    forms = np.column_stack([precisions.reshape(sites, -1), -2 * pulled, np.vecdot(means, pulled)])
    return lambda some: (moments[some] @ forms.T + forms[some] @ moments.T) / 2 - size

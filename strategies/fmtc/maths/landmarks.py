"""Landmarks, and the graph that all sites' rows draw between them.

With H the rows' shares among the landmarks, H H' is a neighbour graph of the pooled rows. Its
eigenvectors follow from H' H, which is a sum over sites. So the federation sees the shape of the
pooled data, where one site has too few rows to.
"""

import warnings

import numpy as np

from base.arrays import Array, Matrix, dense, unit_rows

#: A landmark is the mean of at least this many rows. Tuned.
FEWEST_ROWS = 3
#: Steps of the random walk. They damp the directions that vary within a cluster. Tuned.
_TIME = 5


def local_means(x: Matrix, most: int, rng: np.random.Generator, fewest: int = 1) -> Array:
    """Return up to `most` means of nearby rows, each of at least `fewest` rows."""
    fewest = max(fewest, FEWEST_ROWS)
    count = min(most, x.shape[0] // fewest)
    if not count:
        return np.empty((0, x.shape[1]))
    means, labels = _quantise(x, count, rng)
    for small in np.flatnonzero(np.bincount(labels, minlength=count) < fewest):
        nearest = np.argsort(-(x @ means[small]).round(12), kind="stable")[:fewest]
        means[small] = dense(x[nearest]).mean(axis=0)
    return means


def choose(means: Array, most: int, rng: np.random.Generator) -> Array:
    """Return up to `most` distinct directions that cover the sites' means."""
    means = unit_rows(means)
    means = means[np.sort(np.unique(means.round(7), axis=0, return_index=True)[1])]
    return means if len(means) <= most else unit_rows(_quantise(means, most, rng)[0])


def diffusion(overlaps: Array, width: int) -> Array:
    """Return each landmark's leading diffusion coordinates, given H' H."""
    degrees = overlaps.sum(axis=1)
    scale = np.where(degrees > 1e-9, degrees, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * overlaps * scale)
    values, vectors = values[::-1][:width], vectors[:, ::-1][:, :width]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), np.arange(len(values))])
    return np.asarray(scale[:, None] * vectors * signs * values**_TIME)


def _quantise(x: Matrix, count: int, rng: np.random.Generator) -> tuple[Array, Array]:
    """Return the centres and the labels of a quick k-means."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if not isinstance(x, np.ndarray):  # k-means takes only 32-bit indices
        x = type(x)((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicate rows
        kmeans = KMeans(count, n_init=1, max_iter=30, random_state=rng.integers(2**31)).fit(x)
    return kmeans.cluster_centers_, kmeans.labels_

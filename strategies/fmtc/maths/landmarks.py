"""Landmarks, and the graph that all sites' rows draw between them.

With H the rows' shares among the landmarks, H H' is a neighbour graph of the pooled rows. Its
eigenvectors follow from H' H, which is a sum over sites. So the federation sees the shape of the
pooled data, where one site has too few rows to.
"""

import warnings

import numpy as np

from base.arrays import Array, Matrix, dense, group_sums, unit_rows
from models.clustering.feature_maps import shares

#: A landmark is the mean of at least this many rows. Tuned.
FEWEST_ROWS = 3
#: A row is shared among so many landmarks, of which the first two count alike. Otherwise the one
#: that the row helped to make would take nearly all of it, and new rows have no such one. Tuned.
NEAREST, ALIKE = 6, 2
#: Steps of the random walk. They damp the directions that vary within a cluster. Tuned.
_TIME = 5
_NEIGHBOURS = 5  # from which the dimension is estimated; tuned
_MOST_ROWS = 3000  # that make a site's landmarks; a budget


def distinct(x: Matrix, rng: np.random.Generator) -> Matrix:
    """Return the distinct rows in random order, or a sample of them if they are many."""
    firsts = np.unique((x @ rng.normal(size=x.shape[1])).round(9), return_index=True)[1]
    return x[rng.permutation(np.sort(firsts))[:_MOST_ROWS]]


def dimension(x: Matrix) -> float:
    """Estimate the intrinsic dimension of distinct rows, or return 0 if they are too few.

    In m dimensions, the count of neighbours within r grows as r^m. This is the median over rows of
    Levina and Bickel's (2004) maximum likelihood estimate of m.
    """
    from sklearn.neighbors import NearestNeighbors

    if x.shape[0] <= _NEIGHBOURS:
        return 0.0
    distances = NearestNeighbors(n_neighbors=_NEIGHBOURS).fit(x).kneighbors()[0] + 1e-12
    growth = np.median(np.log(distances[:, -1:] / distances[:, :-1]).mean(axis=1))
    return float(1 / max(growth, 1 / x.shape[1]))


def local_means(x: Matrix, most: int, rng: np.random.Generator, fewest: int = 1) -> Array:
    """Return up to `most` means of nearby rows, each of at least `fewest` rows.

    No row is in two of them, since the difference of two means could then be that row.
    """
    from scipy.optimize import linear_sum_assignment

    fewest = max(fewest, FEWEST_ROWS)
    if not (count := min(most, x.shape[0] // fewest)):
        return np.empty((0, x.shape[1]))
    centres = _quantise(x, count, rng)
    costs = ((centres**2).sum(axis=1) - 2 * x @ centres.T).round(9)
    labels = costs.argmin(axis=1)
    # Each centre has `fewest` seats, which the rows that lose least by moving must fill.
    rows, seats = linear_sum_assignment((costs - costs.min(axis=1)[:, None]).repeat(fewest, axis=1))
    labels[rows] = seats // fewest
    return np.asarray(group_sums(dense(x), labels) / np.bincount(labels)[:, None])


def choose(means: Array, most: int, rng: np.random.Generator) -> Array:
    """Return up to `most` distinct directions that cover the sites' means."""
    means = unit_rows(means)
    means = means[np.sort(np.unique(means.round(7), axis=0, return_index=True)[1])]
    return means if len(means) <= most else unit_rows(_quantise(means, most, rng))


def overlaps(x: Matrix, landmarks: Array) -> Array:
    """Return H' H for these rows."""
    shared = shares(x, landmarks, NEAREST, ALIKE)
    return dense(shared.T @ shared)


def diffusion(overlaps: Array, width: int) -> Array:
    """Return each landmark's leading diffusion coordinates, given H' H."""
    degrees = overlaps.sum(axis=1)
    scale = np.where(degrees > 1e-9, degrees, np.inf) ** -0.5
    values, vectors = np.linalg.eigh(scale[:, None] * overlaps * scale)
    values, vectors = values[::-1][:width], vectors[:, ::-1][:, :width]
    signs = np.sign(vectors[abs(vectors).argmax(axis=0), np.arange(len(values))])
    return np.asarray(scale[:, None] * vectors * signs * values**_TIME)


def _quantise(x: Matrix, count: int, rng: np.random.Generator) -> Array:
    """Return the centres of a quick k-means."""
    from sklearn.cluster import KMeans
    from sklearn.exceptions import ConvergenceWarning

    if not isinstance(x, np.ndarray):  # k-means takes only 32-bit indices
        x = type(x)((x.data, x.indices.astype(np.int32), x.indptr.astype(np.int32)), x.shape)
    with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):  # duplicate rows
        kmeans = KMeans(count, n_init=1, max_iter=30, random_state=rng.integers(2**31)).fit(x)
    return np.asarray(kmeans.cluster_centers_)

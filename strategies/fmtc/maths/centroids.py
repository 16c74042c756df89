"""From points to clusters."""

import numpy as np

from base.arrays import Array


def k_means(
    points: Array, clusters: int, rng: np.random.Generator, weights: Array | None = None
) -> Array:
    """Return k centroids, numbered by their first points so that rounding cannot swap them."""
    from sklearn.cluster import KMeans

    distinct = len(np.unique(points.round(7), axis=0))
    kmeans = KMeans(min(clusters, distinct), n_init=10, random_state=rng.integers(2**31))
    used = list(dict.fromkeys(kmeans.fit_predict(points, sample_weight=weights).tolist()))
    # With fewer distinct points than clusters, the spare ones repeat the first and stay empty.
    spare = [used[0]] * (clusters - len(used))
    return np.asarray(kmeans.cluster_centers_[used + spare])


def separation(points: Array, centroids: Array) -> float:
    """Return the simplified silhouette: 1 if points lie on their centroids, 0 if between two."""
    from scipy.spatial.distance import cdist

    distances = np.sort(cdist(points, centroids), axis=1)
    return float(1 - np.mean((distances[:, 0] + 1e-12) / (distances[:, 1] + 1e-12)))

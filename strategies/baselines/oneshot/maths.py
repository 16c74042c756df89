"""Clustering the sites' models."""

import numpy as np

from base.arrays import Array, Json
from strategies.shared.search import rank

_MOST_CLUSTERS = 16


def cluster(points: Array, clusters: int | None, seed: int) -> tuple[Array, list[Json], int | None]:
    """Return k-means labels. Without a k, also each one's silhouette, and which is the best."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def labels(k: int) -> Array:
        return np.asarray(KMeans(k, n_init=10, random_state=seed).fit_predict(points))

    distinct = len(np.unique(points, axis=0))
    if clusters or distinct < 3:
        return labels(min(clusters or 1, distinct)), [], None
    tried = [labels(k) for k in range(2, min(_MOST_CLUSTERS, distinct - 1) + 1)]
    scores = [float(silhouette_score(points, found)) for found in tried]
    best = rank(np.negative(scores))[0]
    return tried[best], [{"clusters": k, "silhouette": x} for k, x in enumerate(scores, 2)], best

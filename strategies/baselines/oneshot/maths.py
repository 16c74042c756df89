"""Clustering the sites' models."""

import numpy as np

from base.arrays import Array, Json

_MOST_CLUSTERS = 16


def cluster(points: Array, clusters: int | None, seed: int) -> tuple[Array, list[Json]]:
    """Return k-means labels. Without a k, that of the best silhouette wins, with its evidence."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def labels(k: int) -> Array:
        return np.asarray(KMeans(k, n_init=10, random_state=seed).fit_predict(points))

    distinct = len(np.unique(points, axis=0))
    if clusters or distinct < 3:
        return labels(min(clusters or 1, distinct)), []
    tried = {k: labels(k) for k in range(2, min(_MOST_CLUSTERS, distinct - 1) + 1)}
    scores = {k: float(silhouette_score(points, found)) for k, found in tried.items()}
    evidence = [{"clusters": k, "silhouette": score} for k, score in scores.items()]
    return tried[max(scores, key=scores.__getitem__)], evidence

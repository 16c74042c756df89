"""scikit-learn's clusterings, on the rows as FMTC gets them."""

import warnings
from collections.abc import Callable
from typing import TypeAlias

import numpy as np
from sklearn.cluster import KMeans, SpectralClustering
from sklearn.neighbors import KNeighborsClassifier

from base.arrays import Array
from strategies.fmtc.maths.graph import neighbours_for

#: The labels of a site's training rows, and a way to label new ones.
Labelled: TypeAlias = tuple[Array, Callable[[Array], Array]]


def _local_k_means(sites: list[Array], clusters: int, seed: int) -> list[Labelled]:
    fits = [KMeans(clusters, n_init=10, random_state=seed).fit(x) for x in sites]
    return [(fit.labels_, fit.predict) for fit in fits]


def _spectral(x: Array, clusters: int, seed: int) -> Labelled:
    """A new row takes the label of the nearest training row."""
    neighbours = neighbours_for(len(x), clusters) + 1  # scikit-learn counts the row itself
    model = SpectralClustering(
        clusters, affinity="nearest_neighbors", n_neighbors=neighbours, random_state=seed
    )
    with warnings.catch_warnings(action="ignore", category=UserWarning):  # a disconnected graph
        labels = model.fit_predict(x)
    return labels, KNeighborsClassifier(1).fit(x, labels).predict


def _local_spectral(sites: list[Array], clusters: int, seed: int) -> list[Labelled]:
    return [_spectral(x, clusters, seed) for x in sites]


def _pooled_spectral(sites: list[Array], clusters: int, seed: int) -> list[Labelled]:
    labels, predict = _spectral(np.vstack(sites), clusters, seed)
    return [(own, predict) for own in np.split(labels, np.cumsum([len(x) for x in sites])[:-1])]


RIVALS: dict[str, Callable[[list[Array], int, int], list[Labelled]]] = {
    "local k-means": _local_k_means,
    "local spectral": _local_spectral,
    "pooled spectral": _pooled_spectral,
}

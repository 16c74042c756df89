"""A site's neighbour graph."""

import numpy as np
from scipy import sparse

from base.arrays import Array, Matrix

_CHUNK_MEGABYTES = 32


def neighbours_for(rows: int, clusters: int) -> int:
    """Return about a cluster's worth of neighbours, but 3 to 10."""
    return min(max(rows // clusters, 3), 10)


def affinity(x: Matrix, neighbours: int) -> sparse.csr_array:
    """Return D^-1/2 A D^-1/2, which is I - L, where A joins each row to its nearest by cosine.

    Rows have length 1 or 0. Those of length 0 have no direction, and stay isolated.
    """
    from sklearn import config_context
    from sklearn.neighbors import NearestNeighbors

    rows = x.shape[0]
    kept = np.flatnonzero((x * x).sum(axis=1))
    if len(kept) < 2:
        return sparse.csr_array((rows, rows))
    # Both metrics rank unit rows alike, and each is the fast one for its layout.
    metric = "cosine" if sparse.issparse(x) else "sqeuclidean"
    count = min(neighbours, len(kept) - 1)
    with config_context(working_memory=_CHUNK_MEGABYTES):
        search = NearestNeighbors(n_neighbors=count, metric=metric, algorithm="brute")
        distances, found = search.fit(x[kept]).kneighbors()
    cosines = 1 - (distances if metric == "cosine" else distances / 2)
    weights = np.where(cosines > 1e-12, cosines, 0).ravel()
    graph = sparse.csr_array((weights, (kept.repeat(count), kept[found].ravel())), (rows, rows))
    graph = (graph + graph.T) / 2
    degrees = graph.sum(axis=1)
    scale = sparse.diags_array(np.where(degrees > 0, degrees, np.inf) ** -0.5)
    return sparse.csr_array(scale @ graph @ scale)


def modularity(graph: sparse.csr_array, labels: Array) -> float:
    """Return the share of edge weight inside clusters, less what chance would put there."""
    if not (total := graph.sum()):
        return 0.0
    edges = graph.tocoo()
    inside = edges.data[labels[edges.row] == labels[edges.col]].sum() / total
    shares = np.bincount(labels, graph.sum(axis=1)) / total
    return float(inside - shares @ shares)

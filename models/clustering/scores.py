"""How well clusters agree with true labels."""

import numpy as np

from base.arrays import Array
from data.sites import Rows
from models.base import Model
from models.families.base import Scores


def cluster_scores(model: Model, weights: Array, rows: Rows, fitting: Rows) -> Scores:
    """Score `rows`. Clusters are matched to true labels on the `fitting` rows alone."""
    rows, fitting = (x.take(~np.isnan(x.y)) for x in (rows, fitting))
    if not len(rows):
        return {}
    from sklearn.metrics import normalized_mutual_info_score, rand_score

    matching = match_clusters(model.predict(weights, fitting.x), fitting.y)
    clusters, true = model.predict(weights, rows.x), rows.y.astype(np.intp)
    return {
        "accuracy": float(np.mean(true == [matching.get(x, -1) for x in clusters.tolist()])),
        "nmi": float(normalized_mutual_info_score(true, clusters)),
        "rand": float(rand_score(true, clusters)),
    }


def match_clusters(clusters: Array, labels: Array) -> dict[int, float]:
    """Return the one-to-one map from clusters to labels that gets the most rows right."""
    from scipy.optimize import linear_sum_assignment
    from sklearn.metrics.cluster import contingency_matrix

    rows, columns = linear_sum_assignment(contingency_matrix(clusters, labels), maximize=True)
    return dict(zip(np.unique(clusters)[rows], np.unique(labels)[columns], strict=True))

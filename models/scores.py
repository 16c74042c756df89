"""How good a model is on a site's rows. A score that is undefined there is None."""

from typing import TypeAlias

import numpy as np

from data.arrays import Array
from data.sites import Rows
from data.targets import Classes, Quantity, Target
from models.base import Model, Trainable
from models.losses import log_probabilities

Scores: TypeAlias = dict[str, float | None]

#: The probability that log loss grants at least, also to a class that no training row holds.
_LEAST_PROBABILITY = 1e-15


def score(model: Model, weights: Array, target: Target, rows: Rows, fitting: Rows) -> Scores:
    """Score `rows`. Clusters are matched to true labels on the `fitting` rows alone."""
    rows = _labelled(rows)
    if not len(rows):
        return {}
    predicted = model.predict(weights, rows.x)
    if isinstance(target, Quantity):
        return _regression(target.decode(predicted), target.decode(rows.y))
    if isinstance(target, Classes):
        assert isinstance(model, Trainable)
        return _classification(model.outputs(weights, rows.x), predicted, rows.y.astype(np.intp))
    fitting = _labelled(fitting)
    matching = match_clusters(model.predict(weights, fitting.x), fitting.y)
    return _clustering(predicted, rows.y, matching)


def match_clusters(clusters: Array, labels: Array) -> dict[int, float]:
    """Return the one-to-one map from clusters to labels that gets the most rows right."""
    from scipy.optimize import linear_sum_assignment

    cluster_ids, rows = np.unique(clusters, return_inverse=True)
    label_ids, columns = np.unique(labels, return_inverse=True)
    counts = np.zeros((len(cluster_ids), len(label_ids)))
    np.add.at(counts, (rows, columns), 1)
    rows, columns = linear_sum_assignment(counts, maximize=True)
    return dict(zip(cluster_ids[rows].tolist(), label_ids[columns].tolist(), strict=True))


def _labelled(rows: Rows) -> Rows:
    unlabelled = np.isnan(rows.y)
    return rows.take(~unlabelled) if unlabelled.any() else rows


def _regression(predicted: Array, true: Array) -> Scores:
    mse = float(np.mean((predicted - true) ** 2))
    r2 = 1 - mse / float(true.var()) if np.ptp(true) else None
    return {"rmse": mse**0.5, "mse": mse, "r2": r2}


def _classification(outputs: Array, predicted: Array, true: Array) -> Scores:
    logs = np.where(true < 0, -np.inf, log_probabilities(outputs)[np.arange(len(true)), true])
    return {
        "accuracy": float(np.mean(predicted == true)),
        "log_loss": -float(np.maximum(logs, np.log(_LEAST_PROBABILITY)).mean()),
    }


def _clustering(clusters: Array, true: Array, matching: dict[int, float]) -> Scores:
    from sklearn.metrics import normalized_mutual_info_score, rand_score

    matched = np.array([matching.get(cluster, -1) for cluster in clusters.tolist()])
    return {
        "accuracy": float(np.mean(matched == true)),
        "nmi": float(normalized_mutual_info_score(true.astype(np.intp), clusters)),
        "rand": float(rand_score(true.astype(np.intp), clusters)),
    }

"""How good a model is on a site's rows. A score that is undefined there is None."""

from typing import TypeAlias

import numpy as np

from base.arrays import Array, Matrix
from data.schema.targets import Classes, Quantity, Target
from data.sites import Rows
from models.base import Model, Trainable
from models.families.base import log_probabilities

Scores: TypeAlias = dict[str, float | None]

#: The probability that log loss grants at least, also to a class that no training row holds.
_LEAST_PROBABILITY = 1e-15


def score(model: Model, weights: Array, target: Target, rows: Rows, fitting: Rows) -> Scores:
    """Score `rows`. Clusters are matched to true labels on the `fitting` rows alone."""
    rows = _labelled(rows)
    if not len(rows):
        return {}
    if isinstance(target, Quantity):
        return _regression(target.decode(model.predict(weights, rows.x)), target.decode(rows.y))
    if isinstance(target, Classes):
        return _classification(log_chances(model, weights, rows.x), rows.y.astype(np.intp))
    fitting = _labelled(fitting)
    matching = match_clusters(model.predict(weights, fitting.x), fitting.y)
    return _clustering(model.predict(weights, rows.x), rows.y, matching)


def row_losses(model: Model, weights: Array, target: Target, rows: Rows) -> Array:
    """Return each row's squared error in the target's units, or its log loss."""
    if not len(rows):
        return np.empty(0)
    if isinstance(target, Classes):
        return _surprises(log_chances(model, weights, rows.x), rows.y.astype(np.intp))
    errors = target.decode(model.predict(weights, rows.x)) - target.decode(rows.y)
    return np.asarray(errors**2)


def log_chances(model: Model, weights: Array, x: Matrix) -> Array:
    assert isinstance(model, Trainable)
    return log_probabilities(model.outputs(weights, x).astype(np.float64))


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


def _classification(logs: Array, true: Array) -> Scores:
    return {
        "accuracy": float(np.mean(logs.argmax(axis=1) == true)),
        "auc": _auc(logs, true),
        "log_loss": float(_surprises(logs, true).mean()),
    }


def _surprises(logs: Array, true: Array) -> Array:
    own = np.where(true < 0, -np.inf, logs[np.arange(len(true)), true])
    return np.asarray(-np.maximum(own, np.log(_LEAST_PROBABILITY)))


def _auc(logs: Array, true: Array) -> float | None:
    """Each class against the rest, averaged over the classes that these rows have."""
    present = np.unique(true)
    if len(present) < 2:
        return None
    if logs.shape[1] == 2:  # the odds tell rows apart where a probability has rounded to 1
        logs = logs - logs[:, ::-1]
    areas = []
    for label in present[present >= 0].tolist():
        own, rest = logs[true == label, label], np.sort(logs[true != label, label])
        beaten = sum(np.searchsorted(rest, own, side=side).sum() for side in ("left", "right"))
        areas.append(beaten / (2 * len(own) * len(rest)))
    return float(np.mean(areas))


def _clustering(clusters: Array, true: Array, matching: dict[int, float]) -> Scores:
    from sklearn.metrics import normalized_mutual_info_score, rand_score

    matched = np.array([matching.get(cluster, -1) for cluster in clusters.tolist()])
    return {
        "accuracy": float(np.mean(matched == true)),
        "nmi": float(normalized_mutual_info_score(true.astype(np.intp), clusters)),
        "rand": float(rand_score(true.astype(np.intp), clusters)),
    }

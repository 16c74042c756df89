"""Predicted risks against observed shares, in bins that add up over sites."""

import numpy as np
import scipy

from base.arrays import Array
from models.families.categorical import log_probabilities

BINS = 64
#: The bins are even in log-odds, so that rare risks are told apart.
_EDGES = np.linspace(-8, 8, BINS - 1)
#: The most runs of rows at a site, the fewest rows in each, and the points of a plot.
_RUNS, FEWEST, _POINTS = 50, 5, 10


def predicted_class(chances: Array) -> Array:
    """Return the class to calibrate each row on: the second of two, or else the likeliest."""
    rows, classes = chances.shape
    return np.asarray(chances.argmax(axis=1) if classes > 2 else np.ones(rows, int))


def tally(outputs: Array, y: Array, weights: Array, least: int) -> Array:
    """Return each bin's sums of weights, predictions and outcomes. Rows go in by runs."""
    chances, sums = np.exp(log_probabilities(outputs)), np.zeros((BINS, 3))
    picks = predicted_class(chances)
    predicted = chances[np.arange(len(y)), picks]
    rows = weights[:, None] * np.column_stack([np.ones(len(y)), predicted, y == picks])
    if count := min(len(y) // max(least, FEWEST), _RUNS):
        starts = np.arange(count) * len(y) // count
        runs = np.add.reduceat(rows[np.argsort(predicted, kind="stable")], starts)
        np.add.at(sums, np.searchsorted(scipy.special.expit(_EDGES), runs[:, 1] / runs[:, 0]), runs)
    return sums


def points(sums: Array) -> list[tuple[float, float, float]]:
    """Merge bins to about equal sizes. Return each one's rows, mean prediction and share."""
    sizes, merged = sums[:, 0], np.zeros((_POINTS + 1, 3))
    middles = (np.cumsum(sizes) - sizes / 2) / (sizes.sum() or 1)
    np.add.at(merged, (_POINTS * middles).astype(int), sums)
    return [(rows, risks / rows, hits / rows) for rows, risks, hits in merged.tolist() if rows]

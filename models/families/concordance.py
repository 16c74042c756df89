"""Harrell's C: the share of comparable pairs of rows that a risk score puts in the right order."""

import numpy as np

from base.arrays import Array


def concordance(
    risks: Array, y: Array, weights: Array, influences: bool = True
) -> tuple[float | None, Array]:
    """Return C, if any pair is comparable, and each row's influence on it, or else zeros.

    `y` has the columns event, time and perhaps entry. A pair is comparable if one row is still at
    risk after the other's event. The influences are those of the infinitesimal jackknife.
    """
    rows, events, times = len(y), y[:, 0], y[:, 1]
    if y.shape[1] > 2:  # a copy with a negative weight takes a row out before its entry
        events, times = np.append(events, 0 * events), np.append(times, y[:, 2])
        risks, weights = np.tile(risks, 2), np.append(weights, -weights)
    # Whoever is censored at the time of an event has outlasted it.
    ends, ranks = 2 * _ranks(times) + (events == 0), _ranks(risks)
    as_event = events * weights * _later(ends, ranks, weights)
    right, pairs = as_event.sum(axis=1)
    if pairs <= 1e-12 * (events @ weights) ** 2:  # the copies cancel only up to rounding
        return None, np.zeros(rows)
    share = float(np.clip(right / pairs, 0, 1))
    if not influences:
        return share, np.zeros(rows)
    as_survivor = weights * _later(ends.max() - ends, ranks.max() - ranks, events * weights)
    return share, ([1, -share] @ (as_event + as_survivor)).reshape(-1, rows).sum(axis=0) / pairs


def _ranks(values: Array) -> Array:
    return np.unique(values, return_inverse=True)[1]


def _later(ends: Array, ranks: Array, weights: Array) -> Array:
    """Weigh, for each row, the later rows of a lower rank, with half the ties; and all of them."""
    span = ends.max() + 1

    def having(keys: Array, less: int = 0) -> Array:
        """Weigh the later rows whose key is so much less. Searching in order is far quicker."""
        order = np.argsort(places := keys * span + ends)
        places, sums, found = places[order], np.append(0, np.cumsum(weights[order])), 0.0 * keys
        bounds = places - less * span + 1, (places // span - less + 1) * span
        first, last = (np.searchsorted(places, x) for x in bounds)
        found[order] = sums[last] - sums[first]
        return found

    # A lower rank first differs in a bit that the higher has, so each bit takes one sort.
    lower = having(ranks) / 2
    for bit in range(int(ranks.max()).bit_length()):
        lower += (ranks >> bit & 1) * having(ranks >> bit, 1)
    return np.array([lower, having(0 * ranks)])

"""A baseline hazard that is constant within fixed intervals of time, so that sites can pool it."""

import numpy as np

from base.arrays import Array

INTERVALS = 240
#: Each interval ends 19% later than the last. They cover any unit from years to milliseconds.
_EDGES = np.append(0, 2 ** (np.arange(INTERVALS) / 4 - 14))
_WIDTHS = np.diff(_EDGES)


def tally(risks: Array, y: Array, weights: Array, least: int) -> Array:
    """Return each interval's events, and its time at risk weighted by the relative `risks`.

    Intervals are merged into runs of at least `least` events, within which both are spread evenly.
    """

    def total(times: Array, values: Array) -> Array:
        return np.bincount(_interval(times), values, INTERVALS)

    def time_at_risk(times: Array) -> Array:
        ending = total(times, weights * risks)
        partly = total(times, weights * risks * (times - _EDGES[_interval(times)]))
        return np.asarray(partly + _WIDTHS * np.append(np.cumsum(ending[:0:-1])[::-1], 0))

    events, times, *entries = y.T
    sums = total(times, weights * events), time_at_risk(times) - sum(map(time_at_risk, entries))
    counts, starts = total(times, events), [0]
    for at in range(1, INTERVALS):
        if min(counts[starts[-1] : at].sum(), counts[at:].sum()) >= least:
            starts.append(at)
    widths = _WIDTHS * (np.arange(INTERVALS) <= _interval(times).max())
    rates = np.add.reduceat(sums, starts, axis=1) / np.add.reduceat(widths, starts)
    return np.asarray(widths * np.repeat(rates, np.diff([*starts, INTERVALS]), axis=1))


def hazards(sums: Array) -> Array:
    """Return each interval's hazard. After the end of follow-up, it stays at its last value."""
    events, at_risk = sums[:, seen := np.flatnonzero(sums[1] > 0)]
    return np.asarray(np.interp(np.arange(INTERVALS), seen, events / at_risk))


def accumulated(rates: Array, y: Array) -> Array:
    """Return the hazard that each row accumulates between its entry and its end."""
    ends, *entries = np.interp(y[:, 1:].T, _EDGES, np.append(0, np.cumsum(rates * _WIDTHS)))
    return np.asarray(ends - sum(entries))


def _interval(times: Array) -> Array:
    return np.asarray(np.searchsorted(_EDGES[1:-1], times))

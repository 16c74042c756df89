"""Suppressing small cells, and the Kaplan-Meier estimate from counts."""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array


def suppressed(people: Array, least: int) -> Array:
    """Mark the cells to withhold in a table of counts, whose first row is the sum of the others.

    If a group has a cell under the minimum, all groups are withheld, since any could be had by
    subtraction. In the first row, the next smallest cells are withheld with the small ones, until
    their sum says nothing about those.
    """
    small = (people > 0) & (people < least)
    hidden = np.full(people.shape, small[1:].any())
    order = np.argsort(people[0], kind="stable")
    sizes = people[0, order]
    too_few = (np.cumsum(sizes) - sizes < 2 * least) | (np.append(0, sizes[:-1]) < least)
    hidden[0, order] = small[0].any() & too_few & (sizes > 0)
    return hidden


def rounded(counts: Array, least: int) -> Array:
    """Round cumulative counts, so that no step between them is of fewer than `least` rows."""
    return np.asarray(np.rint(counts / least) * least)


class Curve(NamedTuple):
    at_risk: Array
    """Those who are followed up to each time, or beyond."""
    events: Array
    """Until each time."""
    survival: Array
    low: Array
    high: Array


def kaplan_meier(counts: Array) -> Curve:
    """Estimate survival at some times, with Greenwood's 95% interval on the log-log scale.

    `counts` has three rows: the events and the exits up to each time, and the entries before it.
    The estimate is exact if no censoring or entry shares an interval with an event at another time.
    """
    events, exits, entries = counts
    deaths = np.diff(events, prepend=0)
    at_risk = np.maximum(entries - np.append(0, exits[:-1]), deaths)
    with np.errstate(all="ignore"):
        survival = np.cumprod(1 - deaths / np.maximum(at_risk, 1))
        variance = np.cumsum(deaths / np.maximum(at_risk * (at_risk - deaths), 1e-300))
        factor = np.exp(scipy.special.ndtri(0.975) * np.sqrt(variance) / np.log(survival))
        factor = np.where(survival % 1, factor, 1)
        return Curve(at_risk, events, survival, survival ** (1 / factor), survival**factor)

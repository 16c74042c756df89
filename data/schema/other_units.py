"""Whether some sites measure a column in another unit, by each site's mean and spread.

Every threshold is a rule of thumb. benchmarks/inputs counts their false alarms on real tables.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from data.schema.moments import Moments

#: The smallest factor between two units that is looked for. Pounds are 2.2 times kilograms.
_LEAST_FACTOR = 1.9
#: A column of positive amounts has a standard deviation of at most so many times its mean.
_MOST_SKEWED = 5
#: Sites whose means are so many standard deviations apart hardly overlap.
_APART = 2.5


class OtherUnit(NamedTuple):
    sites: list[str]
    """The smaller of the two groups of sites."""
    mean: float
    usual: float
    """The mean at the other sites."""


def other_unit(sites: Mapping[str, Moments]) -> OtherUnit | None:
    """Find the sites, if any, that seem to have another unit than the rest."""
    order = sorted((x for x in sites if sites[x].deviation), key=lambda site: sites[site].mean)
    if len(order) < 2:
        return None
    ordered = [sites[site] for site in order]
    cut = _scaled_from(ordered) or _shifted_from(ordered)
    if not cut:
        return None
    low, high = Moments.pooled(ordered[:cut]), Moments.pooled(ordered[cut:])
    if 2 * cut <= len(order):
        return OtherUnit(order[:cut], low.mean, high.mean)
    return OtherUnit(order[cut:], high.mean, low.mean)


def _scaled_from(ordered: list[Moments]) -> int | None:
    """Return the position at which mean and spread both grow by one factor, as pounds do."""
    if any(x.mean < x.deviation / _MOST_SKEWED for x in ordered):
        return None
    means, spreads = np.log([(x.mean, x.deviation) for x in ordered]).T
    cut = int(np.diff(means).argmax()) + 1
    # The step must exceed its own standard error, and the differences on either side of it.
    neighbours = ordered[cut - 1 : cut + 1]
    error = math.hypot(*(x.deviation / math.sqrt(x.rows) / x.mean for x in neighbours))
    apart = means[cut] - means[cut - 1] > max(np.ptp(means[:cut]), np.ptp(means[cut:]), 3 * error)
    factor, wider = (np.median(x[cut:]) - np.median(x[:cut]) for x in (means, spreads))
    if apart and factor > np.log(_LEAST_FACTOR) and abs(wider - factor) < 0.7 * factor:
        return cut
    return None


def _shifted_from(ordered: list[Moments]) -> int | None:
    """Return the position across which sites hardly overlap, as in Celsius and Fahrenheit."""
    gaps = np.diff([x.mean for x in ordered])
    cut = int(gaps.argmax()) + 1
    low, high = Moments.pooled(ordered[:cut]), Moments.pooled(ordered[cut:])
    return cut if gaps.max() > _APART * max(low.deviation, high.deviation) else None

"""Whether some sites measure a column in another unit, by each site's mean and spread.

Every threshold is a rule of thumb. benchmarks/inputs counts their false alarms on real tables.
"""

import math
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from data.schema.moments import Moments

#: Pounds are 2.2 times kilograms. An amount's deviation is at most so many times its mean.
_LEAST_FACTOR, _SKEWED = 1.9, 5
#: Sites whose means are so many deviations apart hardly overlap.
_APART = 2.5
#: Pounds, inches, feet, months, hours, minutes, days and kilojoules; then haemoglobin, kPa,
#: bilirubin, glucose, cholesterol and creatinine.
_FACTORS = 2.2046, 2.54, 3.281, 12, 24, 60, 365.25, 4.184, 1.611, 7.5, 17.1, 18.016, 38.67, 88.42
#: A factor, an offset, and how much less usual than a power of ten it is, as a z-score.
_CONVERSIONS = [
    *((10.0**power, 0.0, 0) for power in range(1, 10)),
    *((factor, 0.0, 2.5) for factor in _FACTORS),
    (1.8, 32, 0),
    (1, 273.15, 0),
]
#: Only temperatures have an offset, and in Celsius their mean and deviation lie below these.
_HOTTEST, _MOST_VARIED = 45, 12
#: The z-score beyond which a conversion does not explain the difference.
_MISFIT = 4


class OtherUnit(NamedTuple):
    sites: list[str]
    """The fewer."""
    mean: float
    usual: float
    """The mean at the others."""
    steps: str
    """The likeliest conversion, as `data.units` takes it."""


def other_unit(sites: Mapping[str, Moments], odd: str = "") -> OtherUnit | None:
    """Another unit parts the sites in two. Of two equal parts, `odd` names the one to convert."""
    known = {site: x for site, x in sites.items() if x.deviation}
    if len(known) < 2:
        return None
    order = sorted(known, key=lambda site: known[site].mean)
    ordered = [known[site] for site in order]
    if not (cut := _by_factor(ordered) or _by_distance(ordered)):
        return None
    low, high = Moments.pooled(ordered[:cut]), Moments.pooled(ordered[cut:])
    factor, offset = _conversion(low, high)
    if 2 * cut <= len(order) and odd not in order[cut:]:
        steps = f"x{factor:.12g}" * (factor != 1) + f"{offset:+.12g}" * bool(offset)
        return OtherUnit(order[:cut], low.mean, high.mean, steps)
    steps = f"{-offset:+.12g}" * bool(offset) + f"/{factor:.12g}" * (factor != 1)
    return OtherUnit(order[cut:], high.mean, low.mean, steps)


def _by_factor(ordered: list[Moments]) -> int:
    """Count the sites below a step at which the mean and the spread grow by about one factor."""
    if any(x.mean < x.deviation / _SKEWED for x in ordered):
        return 0
    means, spreads = np.log([(x.mean, x.deviation) for x in ordered]).T
    cut = int(np.diff(means).argmax()) + 1
    error = math.hypot(*(_error(x) / x.mean for x in ordered[cut - 1 : cut + 1]))
    factor, wider = (np.median(x[cut:]) - np.median(x[:cut]) for x in (means, spreads))
    apart = means[cut] - means[cut - 1] > max(np.ptp(means[:cut]), np.ptp(means[cut:]), 3 * error)
    return cut * bool(
        apart and factor > np.log(_LEAST_FACTOR) and abs(wider - factor) < 0.7 * factor
    )


def _by_distance(ordered: list[Moments]) -> int:
    """Do the same for a step across which sites hardly overlap, and which a usual unit explains."""
    means = np.array([x.mean for x in ordered])
    cut = int(np.diff(means).argmax()) + 1
    low, high = Moments.pooled(ordered[:cut]), Moments.pooled(ordered[cut:])
    apart = means[cut] - means[cut - 1] > _APART * max(low.deviation, high.deviation)
    return cut * bool(apart and _likeliest(low, high)[0] < _MISFIT)


def _conversion(low: Moments, high: Moments) -> tuple[float, float]:
    """Failing a usual one, it is the ratio of the means."""
    misfit, factor, offset = _likeliest(low, high)
    return (factor, offset) if misfit < _MISFIT else (float(f"{high.mean / low.mean:.3g}"), 0)


def _likeliest(low: Moments, high: Moments) -> tuple[float, float, float]:
    """Beyond sampling, sites differ by a share of their deviation, in their means and spreads."""

    def misfit(factor: float, offset: float) -> float:
        error = math.hypot(factor * _error(low), _error(high), 0.25 * high.deviation)
        spread = math.log(factor * low.deviation / high.deviation)
        skew = high.deviation / max(abs(high.mean), high.deviation)
        off = (factor * low.mean + offset - high.mean) / error
        return math.hypot(off, spread / (0.15 + 0.35 * skew))

    celsius = low.mean < _HOTTEST and low.deviation < _MOST_VARIED
    possible = (x for x in _CONVERSIONS if celsius or not x[1])
    return min((math.hypot(misfit(a, b), rarity), a, b) for a, b, rarity in possible)


def _error(moments: Moments) -> float:
    return moments.deviation / math.sqrt(moments.rows)

"""A column that has another unit at some sites, as its means and spreads show.

The warnings leave the conversion to the user, because a wrong one would silence them.
"""

import math
from collections.abc import Iterator, Mapping
from statistics import median_low

import numpy as np

from base.errors import listing
from base.section import as_typed
from data.schema.encoding import CLIPPED, Rescaling
from data.schema.moments import Moments

#: The smallest factor between two units that is looked for. Pounds are 2.2 times kilograms.
_LEAST_FACTOR = 1.9
#: A column of positive amounts has a standard deviation of at most so many times its mean.
_MOST_SKEWED = 5
#: Sites whose means are so many standard deviations apart hardly overlap.
_APART = 2.5
#: A spread is suspect at so many times the median site's, and so is new rows' mean.
_SUSPECT_RATIO, _SUSPECT_RATIO_OF_DATES, _WILD_RATIO = 6, 3, 5


def on_unit(name: str, sites: Mapping[str, Moments]) -> str | None:
    """Warn of the sites that `other_unit` finds."""
    if not (odd := other_unit(sites)):
        return None
    there = Moments.pooled(sites[site] for site in odd)
    elsewhere = Moments.pooled(x for site, x in sites.items() if site not in odd and x.deviation)
    return (
        f"{name!r} has a mean of {there.mean:.3g} at {listing(odd, 4)}, and of "
        f"{elsewhere.mean:.3g} elsewhere. If it has another unit there, convert it with "
        + as_typed("data.units", *(f"{site}:{name}:xFACTOR" for site in odd[:8]))
    )


def on_spread(name: str, kind: str, sites: Mapping[str, Moments]) -> str | None:
    """Warn of one or two sites at which numbers or dates vary far more or less than elsewhere."""
    spreads = {site: x.deviation for site, x in sites.items() if x.deviation}
    if len(spreads) < 2:
        return None
    usual = median_low(spreads.values())
    if kind == "date":
        # A short period is nothing unusual.
        low, high = 0.0, usual * _SUSPECT_RATIO_OF_DATES
        cause = "the order of its day, month and year"
    else:
        low, high = usual / _SUSPECT_RATIO, usual * _SUSPECT_RATIO
        cause = "its unit (data.units converts it) or decimal mark"
    odd = [site for site, spread in spreads.items() if not low <= spread <= high]
    if not 0 < len(odd) <= 2:
        return None
    return (
        f"{name!r} varies {spreads[odd[0]] / usual:.2g} times as much at {odd[0]!r} as "
        f"elsewhere. Check {cause} there, and look for a mark of a missing value."
    )


def on_wild_target(name: str, sites: Mapping[str, Moments]) -> str | None:
    """Warn of a site, however small, whose target varies more than all others' together."""
    if len(sites) < 3 or all(x.binary for x in sites.values()):
        return None
    site = max(sites, key=lambda site: sites[site].squares)
    usual = np.median([x.deviation for x in sites.values()])
    dominates = 2 * sites[site].squares > sum(x.squares for x in sites.values())
    if not (dominates and sites[site].deviation > _WILD_RATIO * usual > 0):
        return None
    return (
        f"{name!r} varies more at {site!r} than at all other sites together. One wild value can "
        "spoil the models of all sites that share with it. Check its rows, and name any mark of a "
        "missing value, such as 9999, in data.missing."
    )


def on_wild_sites(wild: Mapping[str, Mapping[str, Rescaling]]) -> Iterator[str]:
    """Say how each wild site's values are treated."""
    for site, columns in wild.items():
        if clipped := [name for name, own in columns.items() if own == CLIPPED]:
            yield (
                f"{site!r} has outliers in {listing(clipped, 4)}. They are clipped, so that they "
                "cannot spoil the other sites' models. Correct any that are mistakes."
            )
        if rescaled := [name for name in columns if name not in clipped]:
            yield (
                f"{site!r} has {listing(rescaled, 4)} on another scale than the other sites, so "
                "its values are standardised by themselves. If the unit differs, convert them."
            )


def on_new_rows(name: str, new: Moments, fitted: Moments, origin: str) -> str | None:
    """Compare new rows with the fitted ones.

    A run does not keep how much its sites differed, so this demands a larger difference than
    `on_unit` does: the new rows may be those of a children's ward.
    """
    small, large = sorted([abs(new.mean), abs(fitted.mean)])
    far = large > _SUSPECT_RATIO * small or abs(new.mean - fitted.mean) > _APART * fitted.deviation
    if new.binary or not far or not other_unit({"new": new, "fitted": fitted}):
        return None
    return (
        f"{name!r} has a mean of {new.mean:.3g} in {origin}, and had {fitted.mean:.3g} in the "
        "fitted rows. If it has another unit, convert it with "
        + as_typed("data.units", f"{name}:xFACTOR")
    )


def other_unit(sites: Mapping[str, Moments]) -> list[str]:
    """If the sites fall into two groups that seem to differ in unit, name the smaller group."""
    order = sorted((x for x in sites if sites[x].deviation), key=lambda site: sites[site].mean)
    if len(order) < 2:
        return []
    ordered = [sites[site] for site in order]
    cut = _scaled_from(ordered) or _shifted_from(ordered)
    return min(order[:cut], order[cut:], key=len) if cut else []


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

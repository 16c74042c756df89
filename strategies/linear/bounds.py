"""Bounds on the inputs of `auto`'s models, so that an extreme value gives no absurd prediction."""

from collections.abc import Mapping

import numpy as np

from base.arrays import Array
from data.schema.columns import Scaled
from data.schema.targets import Quantity
from strategies.engine import Job

#: A model extrapolates to at least so many times the distance from the mean that it has seen.
_BEYOND = 1.5
#: Where no histogram tells that distance, the bound in standard deviations. Rules of thumb.
_UNSEEN = 8


def bounds(job: Job, ranges: Array | None = None) -> dict[str, tuple[float, float]]:
    """Return `Schema.bounds`, given each input's lowest and highest value if they are known."""
    found, features = {}, job.schema.features
    for feature, at in zip(features, np.cumsum([0, *(x.width for x in features)]), strict=False):
        if not isinstance(feature, Scaled):
            continue
        mean = (feature.mean - feature.shift) / feature.scale
        if ranges is not None:
            # In steps of half an octave, a bound says little of the row that is furthest out.
            far = np.maximum(_BEYOND * (ranges[at] - mean) * [-1, 1], 1e-9)
            below, above = (2 ** (np.ceil(2 * np.log2(far)) / 2)).tolist()
        elif feature.binary:
            below, above = feature.mean / feature.scale, (1 - feature.mean) / feature.scale
        elif job.settings.data.standardize:
            below = above = _UNSEEN
        else:
            continue
        found[feature.name] = mean - below, mean + above
    return found


def target_bounds(job: Job, means: Mapping[str, float]) -> dict[str, tuple[float, float]]:
    """Return bounds on a regression's target that lie well beyond all the sites' `means`."""
    if not isinstance(target := job.schema.target, Quantity):
        return {}
    sound = (x for site, x in means.items() if target.name not in job.schema.wild.get(site, ()))
    levels = [0, *((x - target.shift) / target.scale for x in sound)]
    return {target.name: (min(levels) - _UNSEEN, max(levels) + _UNSEEN)}

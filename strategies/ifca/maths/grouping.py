"""The groups that the search starts from.

`sketches` is (sites, classes, length): the summed gradients of each class's rows, of which there
are `counts`, (sites, classes).
"""

import numpy as np

from base.arrays import Array, dense, unit_rows
from strategies.ifca.maths.mixture import regrouped
from strategies.ifca.maths.trees import cuts

#: One in so many of the first groups is a single site that fits no other. Tuned.
_LONE = 8
#: Beyond this skew a distance misleads. Chance gives 0.2 with 3 rows a class. Rule of thumb.
_SKEWED = 1 / 3


def first_groups(sketches: Array, counts: Array, clusters: int) -> Array:
    """Cut a Ward tree into at most so many groups. The worst-fitting sites get their own."""
    if clusters >= len(counts):
        return np.arange(len(counts))
    lone = clusters // _LONE
    (groups,) = cuts(dense(unit_rows(points := residuals(sketches, counts))), [clusters - lone])
    if skew(counts) > _SKEWED:
        groups = regrouped(points.reshape(sketches.shape), counts, groups)
    # Ward's rule merges a single site cheaply, however odd it is.
    misfits = np.zeros(len(groups))
    for group in groups == np.unique(groups)[:, None]:
        misfits[group] = _misfits(sketches[group], counts[group])
    groups[np.argsort(-misfits, kind="stable")[:lone]] = clusters + np.arange(lone)
    return np.unique(groups, return_inverse=True)[1]


def skew(counts: Array) -> float:
    """Return the mean total variation distance of a site's class shares from all sites'."""
    shares = counts / counts.sum(axis=1, keepdims=True)
    return float(abs(shares - shares.mean(axis=0)).sum(axis=1).mean() / 2)


def residuals(sketches: Array, counts: Array) -> Array:
    """Return how each site's gradients differ from all these sites', class by class.

    Comparing within a class keeps sites apart that label alike rows differently, and keeps sites
    together that differ only in their class shares.
    """
    counts = counts[..., None]
    means = sketches.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    scaled = (sketches - counts * means) / np.sqrt(np.maximum(counts, 1))
    return np.reshape(scaled, (len(counts), -1))


def _misfits(sketches: Array, counts: Array) -> Array:
    """Return each site's squared residual in its group, per degree of freedom."""
    freedom = np.where(counts, 1 - counts / np.maximum(counts.sum(axis=0), 1), 0).sum(axis=1)
    squares = np.square(residuals(sketches, counts)).sum(axis=1)
    return np.asarray(squares / np.where(freedom > 0, freedom, np.inf))

"""The groups that the search starts from.

`sketches` is (sites, classes, length): the summed gradients of each class's rows, of which there
are `counts`, (sites, classes).
"""

import numpy as np

from base.arrays import Array, unit_rows
from strategies.ifca.maths.mixture import regrouped
from strategies.ifca.maths.trees import cuts

#: One in every 8 of the first groups is kept for a single site that fits no other. Tuned.
_LONE = 8
#: Beyond this skew a distance misleads. Chance gives 0.2 with 3 rows a class. Rule of thumb.
_SKEWED = 1 / 3
#: The smallest group that may be split again, and the mean log Bayes factor that the split must
#: reach. Tuned.
_FEWEST, _CLEAR = 4, 10


def first_groups(sketches: Array, counts: Array, clusters: int) -> Array:
    """Cut the sites into at most so many groups. The worst-fitting sites get their own."""
    if clusters >= len(counts):
        return np.arange(len(counts))
    lone = clusters // _LONE
    shares = counts / counts.sum(axis=1, keepdims=True)
    skew = abs(shares - shares.mean(axis=0)).sum(axis=1).mean() / 2  # in total variation
    cut = _under_skew if skew > _SKEWED else _by_ward
    groups = cut(sketches, counts, clusters - lone)
    # Ward's rule merges a single site cheaply, however odd it is.
    misfits = np.zeros(len(groups))
    for group in groups == np.unique(groups)[:, None]:
        rows = counts[group]
        freedom = np.where(rows, 1 - rows / np.maximum(rows.sum(axis=0), 1), 0).sum(axis=1)
        squared_residuals = np.square(residuals(sketches[group], rows)).sum(axis=1)
        misfits[group] = squared_residuals / np.where(freedom > 0, freedom, np.inf)
    groups[np.argsort(-misfits, kind="stable")[:lone]] = clusters + np.arange(lone)
    return np.unique(groups, return_inverse=True)[1]


def _by_ward(sketches: Array, counts: Array, most: int) -> Array:
    """Group the sites by Ward's clustering of the directions of their residuals."""
    return next(cuts(unit_rows(residuals(sketches, counts)), [most]))


def _under_skew(sketches: Array, counts: Array, most: int, needed: float = -np.inf) -> Array:
    """Group sites whose class shares differ, by refining Ward's groups with a mixture model.

    Unlike groups may have been merged, so each group is then searched in the same way. A grouping
    is kept only if its mean log Bayes factor reaches `needed`.
    """
    start = _by_ward(sketches, counts, most)
    groups, fit = regrouped(residuals(sketches, counts).reshape(sketches.shape), counts, start)
    if fit < needed or not groups.any():
        return np.zeros_like(groups)
    for members in groups == np.unique(groups)[:, None]:
        if members.sum() >= _FEWEST and (room := most - groups.max()) > 1:
            few = min(room, max(members.sum() // 3, 2))  # a lone site shows nothing
            parts = _under_skew(sketches[members], counts[members], few, _CLEAR)
            groups[members] = np.where(parts, groups.max() + parts, groups[members])
    return groups


def residuals(sketches: Array, counts: Array) -> Array:
    """Return how each site's gradients differ from all these sites', class by class.

    Comparing within a class keeps sites apart that label alike rows differently, and keeps sites
    together that differ only in their class shares.
    """
    counts = counts[..., None]
    means = sketches.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    scaled = (sketches - counts * means) / np.sqrt(np.maximum(counts, 1))
    return np.reshape(scaled, (len(counts), -1))

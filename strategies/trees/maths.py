"""From summed histograms to cuts, knots and new rules.

Histograms are (parents, bins, figures). A bin's figures are its rows, then the sums of their
gradients for each output, and then of their curvatures. The inputs' bins follow each other.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.rules import Condition, Rule

#: The most bins into which an input is cut, at its quantiles. A budget.
_BINS = 64
#: The grid on which quantiles are found, in standard deviations. It is finest near the mean.
_GRID = 0.1 * np.sinh(np.linspace(-7, 7, 1024))
#: The fewest rows on either side of a split, over all sites. Rule of thumb.
_FEWEST = 10
#: The first stage has only the root to split, and so offers a cut in each quarter of its rows.
_FIRST_CUTS = 4
#: The most new rules under one parent, in a stage. Tuned.
_CHILDREN = 2
#: The quantiles at which ramps start and end. Skewed columns matter most in their tails. Tuned.
_KNOTS = np.array([0.002, 0.03, *np.linspace(0.1, 0.9, 7), 0.97, 0.998])
#: In an interaction, a ramp spans at least so many gaps between knots. Tuned.
_SPAN = 3


class Bins(NamedTuple):
    cuts: Array
    """Each input's in rising order, ending in infinity. A bin holds what is at most its cut."""
    starts: Array
    """Where each input's begin, and then their total."""

    @classmethod
    def of(cls, cuts: Sequence[Array]) -> "Bins":
        closed = [np.append(some, np.inf) for some in cuts]
        return cls(np.concatenate(closed), np.cumsum([0, *map(len, closed)]))

    @property
    def spans(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise(self.starts.tolist())]


def grid(means: Array, deviations: Array) -> Bins:
    """Return fine bins that say nothing of any row."""
    return Bins.of(list(means[:, None] + deviations[:, None] * _GRID))


def coarsened(fine: Bins, histograms: Array, units: Array) -> tuple[Bins, Array]:
    """Cut at quantiles, at numbers that are short in the user's `units`. Merge bins to match."""
    cuts, merged = [], []
    for span, (shift, scale) in zip(fine.spans, units.tolist(), strict=True):
        edges, counts = shift + scale * fine.cuts[span], histograms[0, span, 0]
        filled = np.flatnonzero(counts)
        last = np.arange(len(filled) - 1)
        if len(filled) > _BINS:
            shares = np.cumsum(counts[filled])[:-1] / counts.sum()
            last = np.unique(
                np.searchsorted(shares, np.arange(1, _BINS) / _BINS).clip(max=len(last) - 1)
            )
        low, high = edges[filled[last]], edges[filled[last + 1] - 1]
        widths = np.maximum(high - low, np.gradient(edges[:-1])[filled[last]])
        steps = 10 ** np.floor(np.log10(widths))
        rounded, kept = np.unique(_rounded((low + high) / 2, steps), return_index=True)
        cuts.append((rounded - shift) / scale)
        merged.append(np.add.reduceat(histograms[:, span], [0, *filled[last[kept]] + 1], axis=1))
    return Bins.of(cuts), np.concatenate(merged, axis=1)


def knots(fine: Bins, histograms: Array, units: Array) -> list[Array]:
    """Return each input's knots, at short numbers. An input with under three of them has none."""
    found = []
    for span, (shift, scale) in zip(fine.spans, units.tolist(), strict=True):
        edges, so_far = shift + scale * fine.cuts[span], histograms[0, span, 0].cumsum()
        at = np.searchsorted(so_far, _KNOTS * so_far[-1]).clip(1, len(edges) - 2)
        steps = 10 ** np.ceil(np.log10(edges[at] - edges[at - 1]))
        rounded = np.unique(_rounded((edges[at - 1] + edges[at]) / 2, steps))
        found.append((rounded - shift) / scale if len(rounded) > 2 else np.empty(0))
    return found


def ranges(fine: Bins, histograms: Array) -> Array:
    """Return each input's lowest and highest value, as far as the bins tell."""
    ends = [np.flatnonzero(histograms[0, span, 0]) for span in fine.spans]
    return np.array(
        [
            fine.cuts[span][:-1].take([at[0] - 1, at[-1]] if len(at) else [0, -2], mode="clip")
            for span, at in zip(fine.spans, ends, strict=True)
        ]
    )


def ramps(knots: Sequence[Array], most: int) -> list[Rule]:
    """Return a ramp between each two knots, or between fewer so that there are at `most` so many.

    Each rises away from the median, so that it is 0 in most rows, as a tree's rule is.
    """
    each, rules = most // max(sum(len(some) > 0 for some in knots), 1), list[Rule]()
    for input, some in enumerate(knots):
        kept = np.linspace(0, len(some) - 1, min(each + 1, len(some))).round().astype(int)
        for low, high in pairwise(kept.tolist()):
            above, width = low + high >= len(some) - 1, float(some[high] - some[low])
            rules.append((Condition(input, float(some[low]), above, width),))
    return rules


def _rounded(values: Array, steps: Array) -> Array:
    """Round as a person would type it, so that a cell with that number lies exactly on the cut."""
    return np.array([float(f"{x:.15g}") for x in np.round(values / steps) * steps])


def parents(rules: Sequence[Rule], depth: int) -> list[Rule]:
    """Return both sides of the splits that have fewer conditions than `depth`, the latest first."""
    return [
        (*rule[:-1], rule[-1]._replace(above=above))
        for rule in reversed(rules)
        if len(rule) < depth
        for above in (False, True)
    ]


def best_splits(
    histograms: Array,
    bins: Bins,
    parents: Sequence[Rule],
    ridge: float,
    known: Sequence[Rule],
    knots: Sequence[Array] = (),
) -> Iterator[Rule]:
    """Yield new rules, the best first, each the smaller side. An input with `knots` gets ramps."""
    seen, losses, children = {*map(frozenset, known)}, set(), Counter[int]()
    found = _splits(histograms, bins, ridge, 1 if known else _FIRST_CUTS, knots)
    for loss, parent, condition in sorted(found):
        rule = (*parents[parent], condition)
        # Splits that gain just the same are nearly always the same rows, described otherwise.
        if not (frozenset(rule) in seen or loss in losses or children[parent] == _CHILDREN):
            seen.add(frozenset(rule))
            losses.add(loss)
            children[parent] += parent > 0  # the root may have any number
            yield rule


def _conditions(cuts: Array, knots: Array) -> tuple[Array, Array, Array]:
    """Return the cuts and widths of an input's possible conditions, and for each its value in each
    bin, on the lower side.
    """
    if not len(knots):
        return cuts, np.zeros(len(cuts)), np.tri(len(cuts), len(cuts) + 1)
    low, high = knots[np.array(np.triu_indices(len(knots), min(_SPAN, len(knots) - 1)))]
    edges = np.concatenate([knots[:1], cuts, knots[-1:]])
    middles = (edges[:-1] + edges[1:]) / 2
    return low, high - low, np.clip((high[:, None] - middles) / (high - low)[:, None], 0, 1)


def _splits(
    histograms: Array, bins: Bins, ridge: float, offers: int, knots: Sequence[Array]
) -> Iterator[tuple[float, int, Condition]]:
    """For each parent and input, yield the change of loss that a Newton step on a rule predicts."""
    outputs = histograms.shape[2] // 2
    for input, span in enumerate(bins.spans):
        if span.stop - span.start < 2:
            continue
        own = knots[input] if knots else np.empty(0)
        cuts, widths, values = _conditions(bins.cuts[span][:-1], own)
        sums = np.ascontiguousarray(histograms[:, span], float)
        left, total = values @ sums, sums.sum(axis=1, keepdims=True)
        rows, (gradients, curvatures) = left[..., 0], np.split(left[..., 1:], 2, axis=2)
        shares = curvatures / np.maximum(total[..., -outputs:], 1e-300)
        # The parent's own weight is fitted too, so only the contrast of the two sides counts.
        contrasts = gradients - shares * total[..., 1:-outputs]
        spreads = values**2 @ sums[..., -outputs:] - shares * curvatures
        gains = (contrasts**2 / (np.maximum(spreads, 0) + ridge)).sum(axis=2)
        gains[np.minimum(rows, total[..., 0] - rows) < _FEWEST] = 0
        if len(cuts) == 1:  # an input of two values is such a rule already
            gains[0] = 0
        gains = gains.astype(np.float32)  # how sites are dealt to nodes must not decide
        quarters = offers * rows // (total[..., 0] + 1)
        for offered in (gains * (quarters == quarter) for quarter in range(offers)):
            for parent, at in enumerate(offered.argmax(axis=1).tolist()):
                if offered[parent, at] > 0:
                    above = bool(2 * rows[parent, at] > total[parent, 0, 0])
                    condition = Condition(input, float(cuts[at]), above, float(widths[at]))
                    yield -float(offered[parent, at]), parent, condition

"""From summed histograms to cuts and to new rules.

Histograms are (parents, bins, figures). A bin's figures are its rows, then the sums of their
gradients for each output, and then of their curvatures. The inputs' bins follow each other.
"""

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
#: The most conditions in a rule. Tuned.
_DEPTH = 8
#: The fewest rows on either side of a split, over all sites. Rule of thumb.
_FEWEST = 10
#: The first stage has only the root to split, and so offers a cut in each quarter of its rows.
_FIRST_CUTS = 4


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


def _rounded(values: Array, steps: Array) -> Array:
    """Round as a person would type it, so that a cell with that number lies exactly on the cut."""
    return np.array([float(f"{x:.15g}") for x in np.round(values / steps) * steps])


def parents(rules: Sequence[Rule], most: int) -> list[Rule]:
    """Return the root, and both sides of the latest splits."""
    sides = [
        (*rule[:-1], rule[-1]._replace(above=above))
        for rule in reversed(rules)
        if len(rule) < _DEPTH
        for above in (False, True)
    ]
    return [(), *sides][: max(most, 1)]


def best_splits(
    histograms: Array, bins: Bins, parents: Sequence[Rule], ridge: float, known: Sequence[Rule]
) -> Iterator[Rule]:
    """Yield new rules, the best first: one for each parent but the root, each the smaller side."""
    seen, losses, split = {*map(frozenset, known)}, set(), set()
    found = _splits(histograms, bins, ridge, 1 if known else _FIRST_CUTS)
    for loss, parent, condition in sorted(found):
        rule = (*parents[parent], condition)
        # Splits that gain just the same are nearly always the same rows, described otherwise.
        if not (frozenset(rule) in seen or loss in losses or (parent and parent in split)):
            seen.add(frozenset(rule))
            losses.add(loss)
            split.add(parent)
            yield rule


def _splits(
    histograms: Array, bins: Bins, ridge: float, cuts: int
) -> Iterator[tuple[float, int, Condition]]:
    """For each parent and input, yield the change of loss that a Newton step on a rule predicts."""
    for input, span in enumerate(bins.spans):
        left = np.cumsum(histograms[:, span], axis=1)
        rows, (gradients, curvatures) = left[..., 0], np.split(left[..., 1:], 2, axis=2)
        shares = curvatures / np.maximum(curvatures[:, -1:], 1e-300)
        # The parent's own weight is fitted too, so only the contrast of the two sides counts.
        contrasts = gradients - shares * gradients[:, -1:]
        gains = (contrasts**2 / (np.maximum(curvatures * (1 - shares), 0) + ridge)).sum(axis=2)
        gains[np.minimum(rows, rows[:, -1:] - rows) < _FEWEST] = 0
        if span.stop - span.start <= 2:  # an input of two values is such a rule already
            gains[0] = 0
        gains = gains.astype(np.float32)  # how sites are dealt to nodes must not decide
        quarters = cuts * rows // (rows[:, -1:] + 1)
        for offered in (gains * (quarters == quarter) for quarter in range(cuts)):
            for parent, at in enumerate(offered.argmax(axis=1).tolist()):
                if offered[parent, at] > 0:
                    above = bool(2 * rows[parent, at] > rows[parent, -1])
                    condition = Condition(input, float(bins.cuts[span][at]), above)
                    yield -float(offered[parent, at]), parent, condition

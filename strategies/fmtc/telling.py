"""What tells a cluster from the others: its top words, or its most telling columns."""

import numpy as np

from data.arrays import Array, Json
from data.features import Category, Text
from data.schema import Schema

_MOST = 10


def describe(schema: Schema, rows: Array, totals: Array, counts: Array) -> list[Json]:
    """Name the inputs whose mean in a cluster differs most from their mean in the other rows.

    `rows` has each cluster's size. `totals` and `counts`, both (k, d), have each input's sum in
    each cluster, and the number of rows that hold the input.
    """
    names = [name for feature in schema.features for name in feature.inputs]
    # A cluster is told by the words and levels that it has, not by the many that it lacks.
    signed = [not isinstance(f, Category | Text) for f in schema.features for _ in range(f.width)]
    others = counts.sum(axis=0) - counts
    inside = totals / np.maximum(counts, 1)
    outside = (totals.sum(axis=0) - totals) / np.maximum(others, 1)
    gaps = np.where((counts > 0) & (others > 0), inside - outside, 0).round(9)

    def top(gap: Array) -> list[str]:
        sizes = np.where(signed, abs(gap), gap)
        return [
            f"{'high' if gap[at] > 0 else 'low'} {names[at]}" if signed[at] else names[at]
            for at in np.argsort(-sizes, kind="stable")[:_MOST]
            if sizes[at] > sizes.max() / 5 > 0
        ]

    return [{"rows": round(size), "top": top(gap)} for size, gap in zip(rows, gaps, strict=True)]

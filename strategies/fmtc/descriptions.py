"""What tells a cluster from the others: its top words, or its most telling columns."""

import numpy as np

from base.arrays import Array, Json
from data.schema.encoding import Schema
from data.schema.salience import strongest


def describe(schema: Schema, rows: Array, totals: Array, counts: Array) -> list[Json]:
    """Name the inputs whose mean in a cluster differs most from their mean in the other rows.

    `rows` has each cluster's size. `totals` and `counts`, both (k, d), have each input's sum in
    each cluster, and the number of rows that hold the input.
    """
    others = counts.sum(axis=0) - counts
    inside = totals / np.maximum(counts, 1)
    outside = (totals.sum(axis=0) - totals) / np.maximum(others, 1)
    gaps = np.where((counts > 0) & (others > 0), inside - outside, 0).round(9)
    tops = strongest(schema.features, gaps, 0.2)
    return [{"rows": round(size), "top": top} for size, top in zip(rows, tops, strict=True)]

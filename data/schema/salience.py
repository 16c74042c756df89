"""Naming the inputs that stand out."""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array, Json
from data.schema.columns import Category, Text
from data.schema.encoding import Schema
from data.schema.features import Feature

_MOST = 10


def strongest(features: Sequence[Feature], rows: Array, share: float) -> list[list[str]]:
    """Name each row's largest inputs, down to a `share` of the very largest."""
    names = [name for feature in features for name in feature.inputs]
    # Rows are told by the words and levels that they have, not by the many that they lack.
    signed = np.repeat([*map(has_sign, features)], [feature.width for feature in features])
    # An encoder's features mean nothing one by one.
    rows = rows * np.repeat([x.kind != "embedding" for x in features], [x.width for x in features])
    return [
        [
            f"{'high' if values[at] > 0 else 'low'} {names[at]}" if signed[at] else names[at]
            for at in np.argsort(-sizes, kind="stable")[:_MOST]
            if sizes[at] > share * sizes.max() > 0
        ]
        for values, sizes in zip(rows, np.where(signed, abs(rows), rows), strict=True)
    ]


def has_sign(feature: Feature) -> bool:
    """Say whether a feature's inputs can be low as well as high, unlike a word or a level."""
    return not isinstance(feature, Category | Text)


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

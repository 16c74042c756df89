"""Naming the inputs that stand out."""

from collections.abc import Sequence

import numpy as np

from data.arrays import Array
from data.features import Category, Feature, Text

_MOST = 10


def strongest(features: Sequence[Feature], values: Array, share: float) -> list[str]:
    """Name the inputs with the largest `values`, down to that share of the largest."""
    names = [name for feature in features for name in feature.inputs]
    # Rows are told by the words and levels that they have, not by the many that they lack.
    signed = [has_sign(feature) for feature in features for _ in range(feature.width)]
    sizes = np.where(signed, abs(values), values)
    return [
        f"{'high' if values[at] > 0 else 'low'} {names[at]}" if signed[at] else names[at]
        for at in np.argsort(-sizes, kind="stable")[:_MOST]
        if sizes[at] > share * sizes.max() > 0
    ]


def has_sign(feature: Feature) -> bool:
    return not isinstance(feature, Category | Text)

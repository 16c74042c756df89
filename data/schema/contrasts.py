"""The rows of a table of effects, as contrasts of a linear model's weights."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.schema.columns import Category
from data.schema.encoding import Schema
from data.schema.products import Product
from data.schema.rules import units
from data.schema.terms import INTERCEPT, Term
from data.tables.labels import finder, loose_key


class Contrast(NamedTuple):
    name: str
    column: str
    """The name of its term. The intercept has none."""
    reference: str
    """The level that a category's effect is measured against."""
    contrast: Array
    """The coefficients by which to combine the inputs' weights, and then the intercept."""


def contrasts_of(schema: Schema, references: Sequence[str], used: Array) -> list[Contrast]:
    """Return the intercept and each input's effect, in the user's units.

    The intercept is the prediction at 0 of each number and at each reference level. As in R, a
    level is dropped unless `used` marks its input as one that some row has.
    """
    shifts, scales = units(schema.features).T
    axes = np.eye(schema.plain + 1)
    chosen = reference_levels(schema.features, references)
    intercept = np.append(-shifts / scales, 1)
    effects = []
    start = 0
    for feature in schema.features:
        name, inputs = feature.name, dict(enumerate(feature.inputs, start))
        inputs = {at: x for at, x in inputs.items() if used[at]} or inputs
        if isinstance(feature, Category):
            first = start + chosen[name] if start + chosen.get(name, -1) in inputs else min(inputs)
            reference, base = feature.levels[first - start], axes[first]
            del inputs[first]
            effects += [Contrast(x, name, reference, axes[at] - base) for at, x in inputs.items()]
            intercept += base
        else:
            reference = ", ".join(feature.references) if isinstance(feature, Product) else ""
            effects += [
                Contrast(x, name, reference, axes[at] / scales[at]) for at, x in inputs.items()
            ]
        start += feature.width
    return [Contrast(INTERCEPT, "", "", intercept), *effects]


def reference_levels(terms: Sequence[Term], references: Sequence[str]) -> dict[str, int]:
    """Return the positions of the levels that `data.reference` names."""
    categories = [x for term in terms for x in term.sources if isinstance(x, Category)]
    chosen = {}
    for entry in references:
        # Either part may hold the sign that joins them.
        cuts = [(entry[:at], entry[at + 1 :]) for at, sign in enumerate(entry) if sign in ":="]
        found = [(x, b) for a, b in cuts for x in categories if loose_key(a) == loose_key(x.name)]
        if not found:
            raise FedkinError(
                f"data.reference has {entry!r}, which names no category. Write COLUMN:LEVEL, for "
                f"one of {listing(x.name for x in categories) or 'those in data.categories'}."
            )
        category, level = found[0]
        if (at := finder(category.levels)(level)) < 0:
            raise FedkinError(
                f"data.reference names {level!r}, which no fitted row has in {category.name!r}. "
                f"Choose from {listing(category.levels)}."
            )
        chosen[category.name] = at
    return chosen

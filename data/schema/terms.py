"""The terms of a published table, as combinations of a linear model's encoded weights."""

from collections.abc import Collection, Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.schema.encoding import Schema
from data.schema.features import Category
from data.schema.rules import units
from data.tables.labels import finder, loose_key

INTERCEPT = "(intercept)"


class Term(NamedTuple):
    name: str
    column: str
    reference: str
    """The level that a category's term is measured against."""
    contrast: Array
    """Of the inputs' weights and then the intercept."""


def terms_of(schema: Schema, references: Sequence[str], incomplete: Collection[str]) -> list[Term]:
    """The intercept is at 0 of each number, and at each reference level.

    In an `incomplete` category, a missing value is a level of its own.
    """
    (shifts, scales), axes = units(schema.features).T, np.eye(schema.plain + 1)
    chosen, origin, terms = reference_levels(schema, references), np.append(-shifts / scales, 1), []
    starts = np.cumsum([0, *(feature.width for feature in schema.features)])
    for feature, start in zip(schema.features, starts, strict=False):
        name, inputs = feature.name, dict(enumerate(feature.inputs, start))
        if not isinstance(feature, Category):
            terms += [Term(x, name, "", axes[at] / scales[at]) for at, x in inputs.items()]
            continue
        level = chosen.get(name, 0)
        reference, base = feature.levels[level], axes[start + level]
        del inputs[start + level]
        terms += [Term(x, name, reference, axes[at] - base) for at, x in inputs.items()]
        terms += [Term(f"{name}=(missing)", name, reference, -base)] * (name in incomplete)
        origin += base
    return [Term(INTERCEPT, "", "", origin), *terms]


def reference_levels(schema: Schema, references: Sequence[str]) -> dict[str, int]:
    """Return the positions of the levels that `data.reference` names."""
    categories, chosen = [x for x in schema.features if isinstance(x, Category)], {}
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

"""Rules. Each is the product of a few conditions on the other inputs, and is itself an input.

A tree's rule is 0 or 1. A smooth term is a rule with ramps among its conditions.
"""

from collections.abc import Sequence
from datetime import UTC, datetime
from functools import lru_cache
from typing import NamedTuple, TypeAlias

import numpy as np
from pydantic import NonNegativeFloat

from base.arrays import Array, Matrix, dense, side_by_side
from data.schema.columns import Category, Date
from data.schema.features import Feature
from data.schema.terms import Term
from data.tables.cells import DAY
from data.tables.table import Table


class Condition(NamedTuple):
    input: int
    """After the features' inputs comes one for each feature, which is 1 where it is missing."""
    cut: float
    above: bool
    width: NonNegativeFloat = 0
    """If not 0, the condition is a ramp: it changes linearly from `cut` to `cut + width`."""


Rule: TypeAlias = tuple[Condition, ...]


class Rules(Term, frozen=True):
    """All of a schema's rules as one term, since many share their conditions."""

    name: str = "(rules)"
    rules: tuple[Rule, ...]
    features: tuple[Feature, ...]
    """The terms whose inputs the conditions are on."""

    # A node's minimum blanks the columns of rare rules in place.
    needs_dense = True

    @property
    def width(self) -> int:
        return len(self.rules)

    @property
    def inputs(self) -> list[str]:
        return in_words(self.rules, self.features)

    @property
    def sources(self) -> list[Term]:
        return []

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        x = dense(side_by_side(earlier))
        if max(_distinct(self.rules)[0][0], default=0) >= x.shape[1]:
            x = np.hstack([x, gaps(self.features, table)])
        return np.ascontiguousarray(holding(self.rules, x).T)


def gaps(features: Sequence[Feature], table: Table) -> Array:
    """Return a mask of shape (rows, features) of the values that are missing."""
    return np.array([x.missing(table) for x in features]).reshape(len(features), len(table)).T


def holding(rules: Sequence[Rule], x: Matrix) -> Array:
    """Return each rule's value in each row, in the shape (rules, rows). Without ramps, a mask."""
    (inputs, cuts, above, widths), picks = _distinct(tuple(rules))
    beyond, ramps = dense(x[:, inputs.astype(int)]).T - cuts[:, None], widths > 0
    # The last condition is always met, and pads the shorter rules. Steps alone are far quicker.
    met = np.ones((len(cuts) + 1, x.shape[0]), bool)
    met[:-1] = ((beyond > 0) == above[:, None]) | ramps[:, None]
    holds = np.ones((len(rules), x.shape[0]), bool)
    for conditions in picks:
        holds &= met[conditions]
    if not ramps.any():
        return holds
    values = holds.astype(float)
    for conditions in picks:
        at = conditions[some := np.append(ramps, False)[conditions]]
        rise = np.clip(beyond[at] / widths[at, None], 0, 1)
        values[some] *= np.where(above[at, None], rise, 1 - rise)
    return values


@lru_cache(8)
def _distinct(rules: tuple[Rule, ...]) -> tuple[Array, Array]:
    """Return the distinct conditions field by field, and their numbers as (depth, rules)."""
    numbers: dict[Condition, int] = {}
    picks = np.full((max(map(len, rules), default=0), len(rules)), -1)
    for at, rule in enumerate(rules):
        picks[: len(rule), at] = [numbers.setdefault(one, len(numbers)) for one in rule]
    return np.array([*numbers], float).reshape(-1, len(Condition._fields)).T, picks


def units(terms: Sequence[Term]) -> Array:
    """Return the shift and the scale of all these terms' inputs, in the shape (inputs, 2)."""
    return np.array([pair for term in terms for pair in term.units], float).reshape(-1, 2)


def in_words(rules: Sequence[Rule], features: Sequence[Feature]) -> list[str]:
    """Write the rules in the user's units, as in `age > 60 and sex is female`."""
    inputs = [(feature, at) for feature in features for at in range(feature.width)]
    shifts, scales = units(features).T

    def number(input: int, cut: float) -> str:
        value = shifts[input] + scales[input] * cut
        if isinstance(inputs[input][0], Date):
            moment = datetime.fromtimestamp(round(value * DAY), UTC)
            return f"{moment:%Y-%m-%d %H:%M:%S}".removesuffix(" 00:00:00")
        # Encoding and decoding the cut leaves rounding errors, on the scale of the column.
        digits = 11 - int(np.log10(abs(shifts[input]) + scales[input]))
        return f"{round(value, digits) + 0:.12g}"  # adding 0 turns -0 into 0

    def describe(input: int, cut: float, above: bool, width: float) -> str:
        verb = "is" if above else "is not"
        if input >= len(inputs):
            return f"{features[input - len(inputs)].name} {verb} missing"
        feature, at = inputs[input]
        if isinstance(feature, Category):
            return f"{feature.name} {verb} {feature.levels[at]}"
        name, low, high = feature.inputs[at], number(input, cut), number(input, cut + width)
        if not width:
            return f"{name} {'>' if above else '≤'} {low}"
        return (
            f"{name} rises from {low} to {high}" if above else f"{name} falls from {high} to {low}"
        )

    return [" and ".join(describe(*one) for one in _tightest(rule)) for rule in rules]


def _tightest(rule: Rule) -> list[Condition]:
    """Keep all ramps, and on each side of an input the last step, which implies the others."""
    return [*{at if x.width else (x.input, x.above): x for at, x in enumerate(rule)}.values()]

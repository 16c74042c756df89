"""Tree rules. Each is a few conditions on the other inputs, and is itself an input of 0 or 1."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array, Matrix, dense, side_by_side
from data.schema.columns import Category, Date
from data.schema.features import Feature
from data.schema.terms import Term
from data.tables.cells import DAY
from data.tables.table import Table


class Condition(NamedTuple):
    input: int
    cut: float
    above: bool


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
        return np.ascontiguousarray(holding(self.rules, side_by_side(earlier)).T)


def holding(rules: Sequence[Rule], x: Matrix) -> Array:
    """Return a mask of shape (rules, rows) of where each rule holds."""
    # Each distinct condition is tested once. Number 0 is always met, and pads the shorter rules.
    numbers: dict[Condition, int] = {}
    picks = np.zeros((max(map(len, rules), default=0), len(rules)), int)
    for at, rule in enumerate(rules):
        picks[: len(rule), at] = [numbers.setdefault(one, len(numbers) + 1) for one in rule]
    inputs, cuts, above = np.array([*numbers], float).reshape(-1, 3).T
    met = np.ones((len(numbers) + 1, x.shape[0]), bool)
    met[1:] = (cuts[:, None] < dense(x[:, inputs.astype(int)]).T) == above[:, None]
    holds = np.ones((len(rules), x.shape[0]), bool)
    for conditions in picks:
        holds &= met[conditions]
    return holds


def units(terms: Sequence[Term]) -> Array:
    """Return the shift and the scale of all these terms' inputs, in the shape (inputs, 2)."""
    return np.array([pair for term in terms for pair in term.units], float).reshape(-1, 2)


def in_words(rules: Sequence[Rule], features: Sequence[Feature]) -> list[str]:
    """Write the rules in the user's units, as in `age > 60 and sex is female`."""
    inputs = [(feature, at) for feature in features for at in range(feature.width)]
    shifts, scales = units(features).T

    def describe(input: int, cut: float, above: bool) -> str:
        feature, at = inputs[input]
        if isinstance(feature, Category):
            return f"{feature.name} {'is' if above else 'is not'} {feature.levels[at]}"
        value = shifts[input] + scales[input] * cut
        if isinstance(feature, Date):
            text = f"{datetime.fromtimestamp(round(value * DAY), UTC):%Y-%m-%d %H:%M:%S}"
        else:
            # Encoding and decoding the cut leaves rounding errors, on the scale of the column.
            digits = 11 - int(np.log10(abs(shifts[input]) + scales[input]))
            text = f"{round(value, digits) + 0:.12g}"  # adding 0 turns -0 into 0
        return f"{feature.inputs[at]} {'>' if above else '≤'} {text.removesuffix(' 00:00:00')}"

    return [" and ".join(describe(*one) for one in _tightest(rule)) for rule in rules]


def _tightest(rule: Rule) -> list[Condition]:
    """Keep the last condition on each side of an input, which implies the earlier ones."""
    return [*{(one.input, one.above): one for one in rule}.values()]

"""Tree rules: each is a few conditions on the encoded inputs, and is itself an input of 0 or 1."""

from collections.abc import Sequence
from datetime import UTC, datetime
from typing import NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array, Matrix, dense
from data.schema.features import Category, Date, Feature, Number
from data.schema.tensors import Vector
from data.tables.cells import DAY


class Condition(NamedTuple):
    input: int
    cut: float
    above: bool


Rule: TypeAlias = tuple[Condition, ...]


def holding(rules: Sequence[Rule], x: Matrix) -> Array:
    """Return a mask of shape (rules, rows). A rule without conditions holds everywhere."""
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


def units(features: Sequence[Feature]) -> Array:
    """Return each input's shift and scale: the user's value is shift + scale * input."""
    pairs: list[tuple[float, float]] = []
    for feature in features:
        if isinstance(feature, Number | Date):
            pairs.append((feature.shift, feature.scale))
        elif isinstance(feature, Vector) and feature.scale:
            pairs += zip(feature.mean, feature.scale, strict=True)
        else:
            pairs += [(0, 1)] * feature.width
    return np.array(pairs, float).reshape(-1, 2)


def in_words(rules: Sequence[Rule], features: Sequence[Feature]) -> list[str]:
    """Write the rules in the user's units."""
    inputs = [(feature, at) for feature in features for at in range(feature.width)]
    shifts, scales = units(features).T

    def said(input: int, cut: float, above: bool) -> str:
        (feature, at), value = inputs[input], shifts[input] + scales[input] * cut
        if isinstance(feature, Category):
            return f"{feature.name} {'is' if above else 'is not'} {feature.levels[at]}"
        # Encoding and decoding the cut leaves rounding errors, on the scale of the column.
        text = f"{round(value, 11 - int(np.log10(abs(shifts[input]) + scales[input]))) + 0:.12g}"
        if isinstance(feature, Date):
            text = f"{datetime.fromtimestamp(round(value * DAY), UTC):%Y-%m-%d %H:%M:%S}"
        return f"{feature.inputs[at]} {'>' if above else '≤'} {text.removesuffix(' 00:00:00')}"

    return [" and ".join(said(*one) for one in _tightest(rule)) for rule in rules]


def _tightest(rule: Rule) -> list[Condition]:
    """A later cut on an input lies within the earlier ones."""
    return [*{(one.input, one.above): one for one in rule}.values()]

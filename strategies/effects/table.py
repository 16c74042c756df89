"""`effects` in result.json, and its lines: the terms in the user's units."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
from pydantic import BaseModel

from base.arrays import Array, Json
from data.schema.contrasts import Contrast, contrasts_of
from data.schema.events import Counts
from data.schema.targets import Classes, Quantity
from data.schema.terms import INTERCEPT
from strategies.effects.maths.meta import RandomEffects
from strategies.effects.maths.pooled import Estimates
from strategies.engine import Job
from strategies.linear.model import linear

_LARGEST_LOG = 700


class Effect(BaseModel):
    """What is not known is None."""

    site: str = ""
    term: str
    reference: str = ""
    outcome: str = ""
    """With more than two classes, the one whose odds these are, against the first."""
    estimate: float | None = None
    std_error: float | None = None
    low: float | None = None
    high: float | None = None
    p_value: float | None = None
    between_sites: float | None = None
    between_sites_low: float | None = None
    between_sites_high: float | None = None
    heterogeneity_p: float | None = None
    adjusted: float | None = None
    """Beside a pooled estimate, that with an intercept for each site."""
    adjusted_low: float | None = None
    adjusted_high: float | None = None
    weight: float | None = None
    """A site's share in a random-effects summary."""


class SampleSize(NamedTuple):
    rows: int
    people: int
    events: int | None = None
    eligible: int | None = None
    """The rows before those with a missing value were left out."""


class Forest(BaseModel):
    """One term's estimates from each site's own rows."""

    sites: list[Effect]
    summary: RandomEffects | None


class Test(BaseModel):
    test: str
    """`joint` for whether all of a term's effects are 0, or `proportional hazards`."""
    term: str
    statistic: float
    """F for least squares with classical errors, and otherwise χ²."""
    df: int
    p_value: float


class Spline(BaseModel):
    """A spline's effect against its value at the `reference`."""

    term: str
    knots: tuple[float, ...]
    reference: float
    x: list[float]
    estimate: list[float]
    low: list[float]
    high: list[float]


class Effects(BaseModel):
    strategy: str
    ratio: str
    """What the exponential of an estimate is called, if anything."""
    event: str = ""
    """The target's value that counts as the event, if it has one."""
    basis: dict[str, SampleSize]
    """What each site's effects rest on. Here and in `missing`, the empty name is all sites."""
    missing: dict[str, dict[str, int]] = {}
    """For each column that has any, the rows that lack it at each site."""
    notes: list[str]
    warnings: list[str]
    methods: str = ""
    """A study's methods, as a paragraph for a paper."""
    table: list[Effect]
    """The common effects first."""
    covariance: list[list[float | None]] = []
    """Of the common effects, in their order."""
    tests: list[Test] = []
    splines: list[Spline] = []
    forests: list[Forest] = []

    @property
    def common(self) -> list[Effect]:
        return [effect for effect in self.table if not effect.site]


class Line(NamedTuple):
    """A term, for one outcome. Its value is `shift` + `contrast` times the flat weights."""

    term: Contrast
    outcome: str
    contrast: Array
    shift: float

    def effect(self, **figures: Any) -> Effect:
        term = self.term
        return Effect(term=term.name, reference=term.reference, outcome=self.outcome, **figures)


def lines_of(job: Job, used: Array) -> list[Line]:
    """Return a line for each term and outcome. `used` marks the inputs that some row has."""
    model, target = linear(job), job.schema.target
    terms = contrasts_of(job.schema, job.settings.data.reference, used)
    scale, shift = (target.scale, target.shift) if isinstance(target, Quantity) else (1, 0)
    shift = math.log(target.rate) if isinstance(target, Counts) else shift
    outcomes = {"": np.ones(1)}
    if isinstance(target, Classes) and model.columns > 1:
        axes = np.eye(model.columns)
        outcomes = dict(zip(target.labels[1:], axes[1:] - axes[0], strict=True))
    order = np.argsort(model.places.ravel())
    return [
        Line(x, outcome, scale * np.outer(axis, x.contrast).ravel()[order], shift * (not x.column))
        for outcome, axis in outcomes.items()
        for x in terms
        if x.name != INTERCEPT or model.family.has_intercept
    ]


def contrasts_in(lines: list[Line], size: int) -> Array:
    return np.reshape([line.contrast for line in lines], (-1, size))


def figures(estimates: Estimates, shifts: Array | float, tested: bool) -> Iterator[Json]:
    """Yield the fields of an `Effect` for each estimate."""
    shifted = estimates._replace(values=estimates.values + shifts)
    values, margin = shifted.values, shifted.margin
    columns = {"estimate": values, "std_error": shifted.errors}
    columns |= {"low": values - margin, "high": values + margin}
    columns |= {"p_value": shifted.p_values} if tested else {}
    for row in np.column_stack([*columns.values()]).tolist():
        yield {name: x for name, x in zip(columns, row, strict=True) if math.isfinite(x)}


def exponential(value: float | None) -> float | None:
    return None if value is None else math.exp(value) if value < _LARGEST_LOG else math.inf

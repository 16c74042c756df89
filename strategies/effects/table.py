"""`effects` in result.json, and its lines: the terms in the user's units."""

import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from base.arrays import Array, Json
from data.schema.contrasts import Contrast, contrasts_of
from data.schema.events import Counts
from data.schema.targets import Classes, Quantity
from data.schema.terms import INTERCEPT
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


class SampleSize(NamedTuple):
    rows: int
    people: int


class Effects(BaseModel):
    strategy: str
    ratio: str
    """What the exponential of an estimate is called, if anything."""
    basis: dict[str, SampleSize]
    """What each site's effects rest on; under the empty name, the common ones."""
    notes: list[str]
    warnings: list[str]
    table: list[Effect]
    """The common effects first."""

    @property
    def common(self) -> list[Effect]:
        return [effect for effect in self.table if not effect.site]


class Line(NamedTuple):
    """A term, for one outcome. Its value is `shift` + `contrast` times the flat weights."""

    term: Contrast
    outcome: str
    contrast: Array
    shift: float


def lines_of(job: Job, incomplete: Sequence[str]) -> list[Line]:
    model, target = linear(job), job.schema.target
    terms = contrasts_of(job.schema, job.settings.data.reference, incomplete)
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

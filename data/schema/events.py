"""Targets that record events: how many there were, or how long it took until one.

Each is encoded as two columns, the events and how long they were watched for. With delayed entry,
a third has the time of entry. A row that lacks any of them is NaN in the first.
"""

import operator
import re
from typing import Literal

import numpy as np
from pydantic import BaseModel, PositiveFloat

from base.arrays import Array
from base.errors import FedkinError
from data.schema.summaries import TargetSummary
from data.settings import DataSettings
from data.tables.cells import not_available, per_value
from data.tables.labels import PLAIN_SIDES, label_codes, loose_key, side_of
from data.tables.table import Table

_THRESHOLD = re.compile(r"([<>]=?)\s*(-?\d+\.?\d*)")
_COMPARISONS = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}


class Counts(BaseModel, frozen=True):
    task: Literal["count"] = "count"
    name: str
    exposure: str = ""
    rate: PositiveFloat = 1
    """The events for each unit of exposure, at all sites. A model's output of 0 predicts it."""
    per_row: PositiveFloat = 1
    """The mean count, which is the loss's typical curvature."""

    def encode(self, table: Table) -> Array:
        counts = amounts(table, self.name, "a count")
        if (broken := counts % 1 > 0).any():
            remedy = "For a rate, give the count, and set data.exposure; or set task=regression."
            table.refuse(self.name, broken, f"is not a whole number. {remedy}")
        expected = self.expected(table)
        if (idle := (expected == 0) & (counts > 0)).any():
            table.refuse(self.exposure, idle, "is no exposure, yet the row has events. Correct it.")
        return np.column_stack([np.where(expected > 0, counts, np.nan), expected])

    def expected(self, table: Table) -> Array:
        """Return each row's count at the overall rate."""
        exposures = amounts(table, self.exposure, "an exposure") if self.exposure else 1
        return np.asarray(self.rate * np.ones(len(table)) * exposures)

    def decode(self, values: Array) -> Array:
        return values


class Survival(BaseModel, frozen=True):
    task: Literal["survival"] = "survival"
    name: str
    time: str
    positive: tuple[str, ...] = ()
    """If set, what counts as the event."""
    per_row: PositiveFloat = 1
    """The share of rows with an event, which is the loss's typical curvature."""
    entry: str = ""

    def encode(self, table: Table) -> Array:
        times, events = follow_up(table, self.time, self.entry), self._events(table)
        return np.column_stack([np.where(np.isnan(times[:, 0]), np.nan, events), times])

    def decode(self, values: Array) -> Array:
        return values

    def _events(self, table: Table) -> Array:
        if self.positive:
            return positives(table, self.name, self.positive)
        codes = per_value(cells := table.cells(self.name), side_of, np.int64)
        if (others := (codes < 0) & ~not_available(cells)).any():
            remedy = (
                "If all sites write it so, name the event, as in data.positive=dead or "
                "data.positive=2. If not, make them alike with data.recode."
            )
            if np.isin(table.parsed(self.time)[0], (0, 1)).all():
                remedy = f"If it is the time, exchange it with {self.time!r}: Surv(time, event)."
            table.refuse(self.name, others, f"is not 0 or 1, nor yes or no. {remedy}")
        return np.where(codes < 0, np.nan, codes)


def amounts(table: Table, name: str, what: str) -> Array:
    """Return a column's numbers, none of which may be negative."""
    remedy = "Correct it or, if it marks a missing value, add it to data.missing."
    values = table.numbers(name, f"It must be {what}. {remedy}")
    if (negative := values < 0).any():
        table.refuse(name, negative, f"is negative, and so is not {what}. {remedy}")
    return values


def follow_up(table: Table, time: str, entry: str) -> Array:
    """Return each row's time, and any time of entry. The time is NaN if it is never at risk."""
    for name in filter(None, (entry, time)):
        if table.has_dates(name):
            remedy = "Add a column with the days since each row's start, and name that."
            table.refuse(name, table.parsed(name)[1], f"must be a duration, not a date. {remedy}")
    times = amounts(table, time, "a duration")
    if not entry:
        return times[:, None]
    entries = amounts(table, entry, "a duration")
    if (late := entries > times).any():
        remedy = (
            f"Count both from the same origin, so that a row is at risk from it until {time!r}."
        )
        table.refuse(entry, late, f"is after the row's end. {remedy}")
    return np.column_stack([np.where(entries < times, times, np.nan), entries])


def positives(table: Table, name: str, positive: tuple[str, ...]) -> Array:
    """Return 1 for the rows that `data.positive` names, 0 for the others, and NaN for none."""
    cells = table[name]
    hits = label_codes(cells, positive) >= 0
    if len(positive) == 1 and (side := side_of(positive[0])) >= 0:
        # Y and T may be two classes, unlike Y and `yes`.
        plain = loose_key(positive[0]) in PLAIN_SIDES
        hits |= per_value(
            cells, lambda x: side_of(x) == side and (plain or loose_key(x) in PLAIN_SIDES), bool
        )
    for threshold in filter(None, map(_THRESHOLD.fullmatch, positive)):
        if not hits.all():
            values = table.take(~hits).numbers(name, "data.positive compares numbers. Correct it.")
            hits[~hits] = _COMPARISONS[threshold[1]](values, float(threshold[2]))
    # Among words, "None" is a class like any other.
    blank = cells == "" if table.parsed(name)[1].any() else not_available(cells)
    return np.where(blank & ~hits, np.nan, hits)


def is_threshold(positive: str) -> bool:
    return bool(_THRESHOLD.fullmatch(positive))


def summarise_events(table: Table, settings: DataSettings, task: str) -> TargetSummary:
    """Count a site's rows and events and, for counts, its exposure. No duration is part of it."""
    y = _unagreed(settings, task).encode(table)
    y = y[~np.isnan(y[:, 0])]
    events, exposure = y[:, :2].sum(axis=0).tolist()
    summary = TargetSummary(rows=len(y), events=events)
    if task == "count":
        summary.exposure = exposure
    return summary


def agree_events(total: TargetSummary, settings: DataSettings, task: str) -> Counts | Survival:
    if not total.events:
        keys = "data.target and data.positive" if task == "survival" else "data.target"
        labels = " Of a labelled column, name the label." if settings.positive else ""
        raise FedkinError(
            f"No fitted row has an event in {settings.target!r}. Check {keys}.{labels}"
        )
    agreed = {"per_row": total.events / total.rows}
    if task == "count":
        agreed["rate"] = total.events / total.exposure
    return _unagreed(settings, task).model_copy(update=agreed)


def _unagreed(settings: DataSettings, task: str) -> Counts | Survival:
    if task == "count":
        return Counts(name=settings.target_column, exposure=settings.exposure)
    name, positive = settings.target_column, settings.positive
    return Survival(name=name, time=settings.time, positive=positive, entry=settings.entry)

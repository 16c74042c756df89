"""Which of a site's rows are for training, validation and test. Labels play no part."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from functools import cached_property

import numpy as np
from pydantic import BaseModel

from data.arrays import Array
from data.cells import label_codes, parse_time, per_value
from data.seeds import stream
from data.table import GIVEN_SPLIT, Table

#: A site describes its times by at most this many points.
_TIME_POINTS = 256


class Use(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2


class Split(BaseModel, frozen=True):
    seed: int = 0
    validation: float = 0
    test: float = 0
    column: str = ""
    order_by: str = ""
    cuts: tuple[float | None, float | None] = (None, None)
    """With `order_by`, the times at which validation and test begin; None is never."""
    held_out: tuple[str, ...] = ()
    """Whole sites, in name order. One that would have no test rows has no others."""

    def uses(self, site: str, table: Table) -> Array:
        """Return the `Use` of each row."""
        uses = self._usual(site, table)
        if site in self._held_out and Use.TEST not in uses:
            return np.full(len(table), Use.TEST)
        return uses

    @cached_property
    def _held_out(self) -> frozenset[str]:
        return frozenset(self.held_out)

    def _usual(self, site: str, table: Table) -> Array:
        if self.column:
            return self._from_column(table)
        if self.order_by:
            cuts = [np.inf if cut is None else cut for cut in self.cuts]
            return np.searchsorted(cuts, read_times(table, self.order_by), side="right")
        if GIVEN_SPLIT not in table.columns:
            return self._at_random(site, len(table), self.test)
        uses = np.full(len(table), Use.TEST)
        fitted = table[GIVEN_SPLIT] == "train"
        uses[fitted] = self._at_random(site, int(fitted.sum()), 0)
        return uses

    def _at_random(self, site: str, rows: int, test_share: float) -> Array:
        spare = max(rows - 1, 0)
        test = min(round(test_share * rows), spare)
        validation = min(round(self.validation * rows), spare - test)
        if not validation + test:
            return np.full(rows, Use.TRAIN)
        uses = np.repeat(list(Use), [rows - validation - test, validation, test])
        return stream(self.seed, "split", site).permutation(uses)

    def _from_column(self, table: Table) -> Array:
        names = tuple(use.name.lower() for use in Use)
        uses = label_codes(np.strings.lower(table[self.column]), names)
        if (uses < 0).any():
            table.refuse(self.column, uses < 0, "is not train, validation or test. Correct it.")
        return uses


def hold_out(sites: Sequence[str], share: float, seed: int) -> tuple[str, ...]:
    """Draw a share of the sites: at least one, and not all."""
    count = min(max(round(share * len(sites)), share > 0), len(sites) - 1)
    drawn = stream(seed, "test sites").permutation(len(sites))[:count]
    return tuple(sorted(sites[at] for at in drawn))


def read_times(table: Table, column: str) -> Array:
    times, words = table.parsed(column)
    if words.any():
        times = per_value(table[column], parse_time, np.float64)
    if np.isnan(times).any():
        table.refuse(
            column,
            np.isnan(times),
            "is not a time. data.order-by needs all numbers, or all dates such as 2026-01-31.",
        )
    return times


def timeline(times: Array) -> list[tuple[float, int]]:
    """Summarise times as points, each with the count of rows from it up to the next."""
    points, counts = np.unique(times, return_counts=True)
    starts = np.arange(0, len(points), -(-len(points) // _TIME_POINTS))
    return list(zip(points[starts].tolist(), np.add.reduceat(counts, starts).tolist(), strict=True))


def agree_cuts(
    timelines: Iterable[list[tuple[float, int]]], validation: float, test: float
) -> tuple[float | None, float | None]:
    """Return the times that come closest to these shares of all sites' rows."""
    pooled = np.array([point for line in timelines for point in line])
    times, position = np.unique(pooled[:, 0], return_inverse=True)
    # The share of rows after each time. Cutting there always leaves some for training.
    later = 1 - np.cumsum(np.bincount(position, pooled[:, 1])) / pooled[:, 1].sum()
    following = [*times[1:].tolist(), None]
    first, second = (int(np.argmin(abs(later - share))) for share in (validation + test, test))
    return following[first], following[second]

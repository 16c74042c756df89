"""Which of a site's rows are for training, validation and test. Labels play no part.

With `person`, all of a person's rows go the same way.
"""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from enum import IntEnum
from functools import cached_property
from typing import Annotated, Self

import numpy as np
from pydantic import BaseModel, NonNegativeInt

from base.arrays import Array
from base.errors import FedkinError, listing, suggestion
from base.seeds import stream
from data.schema.people import draws, holders, people_in
from data.schema.terms import UNLESS_SET
from data.settings import DataSettings, Share
from data.tables.labels import label_codes, site_name
from data.tables.table import GIVEN_SPLIT, Table

#: A site describes its times by at most this many points.
_TIME_POINTS = 256
#: The column in which a node's minimum gives some rows another `Use`. It is NaN for the others.
MOVED = "(moved)"


class Use(IntEnum):
    TRAIN = 0
    VALIDATION = 1
    TEST = 2
    NONE = 3


_GIVEN = Use.TRAIN, Use.VALIDATION, Use.TEST


class Split(BaseModel, frozen=True):
    seed: NonNegativeInt = 0
    validation: Share = 0
    test: Share = 0
    column: str = ""
    order_by: str = ""
    person: str = ""
    cuts: tuple[float | None, float | None] = (None, None)
    """With `order_by`, the times at which validation and test begin; None is never."""
    earlier: float | None = None
    """The time at which the validation rows begin within cross-validation."""
    held_out: tuple[str, ...] = ()
    """Whole sites, in name order. One that would have no test rows has no others."""
    fold: NonNegativeInt | None = None
    """Makes this cross-validation, which uses no test row and is tested on one fold of the others.
    Fold 0 is the validation rows."""
    complete: Annotated[bool, UNLESS_SET] = False
    """For effects: no row is held out, and one that lacks a value is not fitted."""

    @classmethod
    def of(cls, data: DataSettings, seed: int) -> Self:
        """Return as much of a run's split as its settings decide."""
        return cls(
            seed=seed,
            validation=data.validation,
            test=data.test,
            column=data.split_column,
            order_by=data.order_by,
            person=data.person,
        )

    def whole(self, complete: bool) -> Self:
        """Return a split that holds no row out."""
        return type(self)(seed=self.seed, person=self.person, complete=complete)

    @property
    def of_all_rows(self) -> Self:
        """The split for a verdict. It holds no row out, and its folds are the same for any seed."""
        return type(self)(person=self.person)

    @property
    def folds(self) -> int:
        """Count the folds that may be tested on. A split that the user has laid down has one."""
        return 1 if self.column or self.order_by else self._parts

    @property
    def _parts(self) -> int:
        return max(round((1 - self.test) / self.validation), 2) if self.validation else 5

    def uses(self, site: str, table: Table) -> Array:
        """Return the `Use` of each row."""
        uses = self._usual(site, table)
        if self.fold is not None:
            uses = self._for_fold(site, table, uses)
        elif site in self._held_out and Use.TEST not in uses:
            return np.full(len(table), Use.TEST)
        if (moved := table.columns.get(MOVED)) is None:
            return uses
        return np.where(np.isnan(moved), uses, moved).astype(int)

    def fold_numbers(self, site: str, table: Table, folds: int) -> Array:
        """Return each row's fold for cross-validation.

        The validation rows are fold 0, and the others are dealt out. In a split by time, fold 1
        holds the rows just before them.
        """
        uses = self.uses(site, table)
        if self.order_by and self.cuts[0] != self.cuts[1]:
            return np.where(uses == Use.TRAIN, np.where(self._late(table), 1, folds - 1), 0)
        return self._dealt(site, table, uses, folds)

    def lots(self, table: Table) -> Array:
        """Return a number in [0, 1) for each row's person, by which to deal the training rows."""
        return draws(table, self.person, self.seed, "folds")

    @cached_property
    def _held_out(self) -> frozenset[str]:
        return frozenset(self.held_out)

    def _for_fold(self, site: str, table: Table, uses: Array) -> Array:
        """Turn the usual uses into those of cross-validation, which tests on one fold."""
        inner = np.array([Use.TRAIN, Use.TEST, Use.NONE])[uses]
        if self.order_by and self.cuts[0] != self.cuts[1]:
            return np.where(self._late(table) & (uses == Use.TRAIN), Use.VALIDATION, inner)
        inner = np.where(
            self._dealt(site, table, uses, self._parts) == self.fold, Use.TEST, Use.TRAIN
        )
        return np.where(uses == Use.TEST, Use.NONE, inner)

    def _late(self, table: Table) -> Array:
        """Mark the rows that come just before the validation rows, or after them."""
        start = np.inf if self.earlier is None else self.earlier
        return read_times(table, self.order_by, self.person) >= start

    def _dealt(self, site: str, table: Table, uses: Array, count: int) -> Array:
        """Deal the training rows into folds. Fold 0 is kept for any validation rows."""
        rng, first = stream(self.seed, "folds", site), int(Use.VALIDATION in uses)
        folds, training = np.zeros(len(uses), int), uses == Use.TRAIN
        if self.person:
            turns = (self.lots(table)[training] * (count - first)).astype(int)
        else:
            turns = rng.permutation(training.sum()) + rng.integers(count - first)
        folds[training] = first + turns % (count - first)
        return folds

    def _usual(self, site: str, table: Table) -> Array:
        """Return each row's use outside cross-validation: by a column, by time or at random."""
        if self.column:
            return self._from_column(table)
        if self.order_by:
            cuts = [np.inf if cut is None else cut for cut in self.cuts]
            return np.searchsorted(
                cuts, read_times(table, self.order_by, self.person), side="right"
            )
        if self.complete or GIVEN_SPLIT not in table.columns:
            return self._at_random(site, table, self.test)
        uses = np.full(len(table), Use.TEST)
        fitted = table[GIVEN_SPLIT] == "train"
        uses[fitted] = self._at_random(site, table.take(fitted), 0)
        return self._whole(table, GIVEN_SPLIT, uses)

    def _at_random(self, site: str, table: Table, test_share: float) -> Array:
        """Split at random. At least one row stays for training, unless the split is by person."""
        if self.person:
            ends = 1 - test_share - self.validation, 1 - test_share
            return np.searchsorted(ends, draws(table, self.person, self.seed, "split"), "right")
        rows, spare = len(table), max(len(table) - 1, 0)
        test = min(round(test_share * rows), spare)
        validation = min(round(self.validation * rows), spare - test)
        if not validation + test:
            return np.full(rows, Use.TRAIN)
        uses = np.repeat(_GIVEN, [rows - validation - test, validation, test])
        return stream(self.seed, "split", site).permutation(uses)

    def _from_column(self, table: Table) -> Array:
        names = tuple(use.name.lower() for use in _GIVEN)
        uses = label_codes(table[self.column], names)
        if (uses < 0).any():
            table.refuse(self.column, uses < 0, "is not train, validation or test. Correct it.")
        return self._whole(table, self.column, uses)

    def _whole(self, table: Table, column: str, uses: Array) -> Array:
        """Refuse a given split that parts a person's rows."""
        if self.person and (parted := holders(people_in(table, self.person), uses) > 1).any():
            remedy = "Give all of a person's rows the same, or unset data.split-column."
            table.refuse(column, parted, f"differs in another row of that person. {remedy}")
        return uses


def moved(table: Table, rows: Array, use: Use) -> Table:
    """Return the table in which these rows have this use, whatever the split says."""
    if not rows.any():
        return table
    uses = np.where(rows, use, table.columns.get(MOVED, np.nan))
    return replace(table, columns=table.columns | {MOVED: uses})


def hold_out(
    sites: Sequence[str], wanted: float | str | tuple[str, ...], seed: int
) -> tuple[str, ...]:
    """Return the sites that `data.test-sites` names, or draw its share: at least one, and not all.

    With `each`, the run's own fit holds none out.
    """
    if isinstance(wanted, str):
        if len(sites) < 2:
            raise FedkinError(
                f"data.test-sites=each needs at least 2 sites, and only {listing(sites)} takes "
                "part. Add sites, or unset it."
            )
        return ()
    if isinstance(wanted, tuple):
        known = {site_name(site): site for site in sites}
        for name in (x for x in wanted if site_name(x) not in known):
            raise FedkinError(
                f"data.test-sites names {name!r}, and no such site takes part."
                f"{suggestion(name, sites)} Choose from {listing(sites)}, or give a share from 0 "
                "to below 1, or `each`."
            )
        if len(named := {known[site_name(x)] for x in wanted}) == len(sites):
            raise FedkinError(
                "data.test-sites names every site, which leaves none to fit. Name fewer, or leave "
                "out one at a time with data.test-sites=each."
            )
        return tuple(sorted(named))
    count = min(max(round(wanted * len(sites)), wanted > 0), len(sites) - 1)
    drawn = stream(seed, "test sites").permutation(len(sites))[:count]
    return tuple(sorted(sites[at] for at in drawn))


def read_times(table: Table, column: str, person: str = "") -> Array:
    """Return each row's time. With `person`, all of a person's rows get that of the first."""
    times, words = table.parsed(column)
    remedy = "data.order-by needs all numbers, or all dates such as 2026-01-31."
    if words.any():
        times = table.times(column, remedy)
    if np.isnan(times).any():
        table.refuse(column, np.isnan(times), f"is not a time. {remedy}")
    people, firsts = people_in(table, person), np.full(len(table), np.inf)
    np.minimum.at(firsts, people, times)
    return np.asarray(firsts[people])


def timeline(times: Array, least: int = 1) -> list[tuple[float, int]]:
    """Summarise times as points, each with the count of at `least` so many rows up to the next."""
    points, counts = np.unique(times, return_counts=True)
    starts = np.arange(
        0, max(len(points) - least, 0) + 1, max(-(-len(points) // _TIME_POINTS), least)
    )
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

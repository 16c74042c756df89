"""Several sites' tables as one. With a few rows each, the calls cost more than the arithmetic."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import pairwise
from typing import Self

import numpy as np

from base.arrays import Array
from data.tables.table import Table

#: A table with more cells gains nothing by a stack, and a stack has at most so many. Budgets.
_SMALL, _MOST = 5000, 200_000


@dataclass(frozen=True)
class Stacked:
    """Nothing that is worked out for one site may depend on the others."""

    table: Table
    owners: Array
    """Each row's site, by its position, in order."""
    sites: int

    @classmethod
    def of(cls, tables: Sequence[Table]) -> Self:
        """Stack tables that are `alike`. Only a single one names its own file in errors."""
        owners, whole = np.repeat(np.arange(len(tables)), [*map(len, tables)]), tables[0]
        if len(tables) > 1:
            columns = {k: np.concatenate([x.columns[k] for x in tables]) for k in whole.columns}
            whole = replace(whole, columns=columns, lines=np.concatenate([x.lines for x in tables]))
        return cls(whole, owners, len(tables))

    def take(self, mask: Array) -> Self:
        if mask.all():
            return self
        return replace(self, table=self.table.take(mask), owners=self.owners[mask])

    def count(self, mask: Array | slice = slice(None)) -> Array:
        """Count each site's rows in the mask."""
        return np.bincount(self.owners[mask], minlength=self.sites)

    @cached_property
    def slices(self) -> list[slice]:
        return [slice(*ends) for ends in pairwise([0, *self.count().cumsum().tolist()])]

    def apart(self) -> Iterator[tuple[Table, slice]]:
        """Yield each site's table, and where its rows are."""
        for rows in self.slices:
            yield self.table if self.sites == 1 else self.table.take(np.r_[rows]), rows


def alike(tables: Sequence[Table], marks: Sequence[object] = ()) -> Iterator[slice]:
    """Cut tables into runs that can be stacked, and in which any `marks` are equal."""
    first, cells, before = 0, 0, None
    for at, table in enumerate(tables):
        size = len(table) * len(table.columns)
        layout = [(name, x.dtype.kind) for name, x in table.columns.items() if x.ndim == 1]
        plain = size <= _SMALL and len(layout) == len(table.columns) and not table.unsound
        form = (layout, table.typed, table.levels, marks and marks[at]) if plain else None
        if at and (form is None or form != before or cells + size > _MOST):
            yield slice(first, at)
            first, cells = at, 0
        cells, before = cells + size, form
    if tables:
        yield slice(first, len(tables))

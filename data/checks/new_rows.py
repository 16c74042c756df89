"""Running the checks on rows that are given to a saved run, against those it was fitted on."""

from collections.abc import Iterator

import numpy as np

from base.errors import listing
from data.checks import units
from data.checks.one_site import suspects, worded
from data.reading import Reading
from data.schema.columns import Category, Date, Number
from data.schema.encoding import Schema
from data.schema.moments import Moments
from data.schema.targets import Quantity
from data.tables.table import Table

#: Fewer rows may be unusual, or lack a value, by chance.
_FEW_ROWS = 10
#: Values are clipped here, so that their squares do not overflow.
_HUGE = 1e100


def on_file(schema: Schema, table: Table, labelled: bool) -> Iterator[str]:
    """Warn of what may be misread in a cleaned table, and in its target if it is `labelled`."""
    yield from _on_new_levels(schema, table)
    yield from _on_empty(schema, table)
    columns: list[Number | Date | Quantity] = [
        feature for feature in schema.columns if isinstance(feature, Number | Date)
    ]
    if labelled and isinstance(schema.target, Quantity):
        columns.append(schema.target)
    sound = table.columns.keys() - table.unsound
    columns = [column for column in columns if column.name in sound]
    found = suspects(table, [column.name for column in columns], Reading())
    for name, suspicion in found.items():
        yield worded(name, suspicion, table.origin)
    rows = max(schema.rows, _FEW_ROWS)
    for column in columns:
        # A run that does not standardise has no shift, and keeps no spread to compare with.
        if column.name in found or isinstance(column, Date) or not column.shift:
            continue
        new = Moments.of(table.parsed(column.name)[0].clip(-_HUGE, _HUGE))
        fitted = Moments(rows, column.shift, rows * column.scale**2)
        warning = units.on_new_rows(column.name, new, fitted, table.origin)
        if warning and new.rows >= _FEW_ROWS:
            yield warning


def _on_new_levels(schema: Schema, table: Table) -> Iterator[str]:
    for feature in schema.columns:
        if isinstance(feature, Category) and (unknown := feature.unknown(table)):
            yield (
                f"{feature.name!r} of {table.origin} holds {listing(unknown, 4)}, which no "
                "training row had. A new category counts as missing."
            )


def _on_empty(schema: Schema, table: Table) -> Iterator[str]:
    """Warn of numbers that every row lacks, which suggests a faulty export."""
    numbers = [x.name for x in schema.columns if isinstance(x, Number)]
    given = [name for name in numbers if name in table.columns and len(table) >= _FEW_ROWS]
    if empty := [name for name in given if np.isnan(table.parsed(name)[0]).all()]:
        yield (
            f"No row of {table.origin} has a value in {listing(empty, 4)}. "
            "A missing number counts as the training rows' mean."
        )

"""Warnings that new rows may be written in another way than those that a run was fitted on."""

from collections.abc import Iterator

import numpy as np

from base.errors import listing
from base.section import as_typed
from data.cleaning.remedies import worded
from data.cleaning.suspicions import suspects
from data.reading import Reading
from data.schema.encoding import Schema
from data.schema.features import Category, Number
from data.schema.moments import Moments
from data.schema.other_units import other_unit
from data.schema.targets import Quantity
from data.tables.table import Table

#: Fewer rows may be unusual by chance. Their mean is suspect at so many times the fitted rows', or
#: so many deviations from it. Rules of thumb.
_TELLING, _FACTOR, _APART = 10, 6, 2.5
#: Its square is still a number.
_HUGE = 1e100


def on_file(schema: Schema, table: Table, labelled: bool) -> Iterator[str]:
    """The target is looked at too if the rows are `labelled`."""
    names = [x.name for x in schema.features if x.kind in ("number", "date")]
    scaled: list[Number | Quantity] = [x for x in schema.features if isinstance(x, Number)]
    if labelled and isinstance(schema.target, Quantity):
        names, scaled = [*names, schema.target.name], [*scaled, schema.target]
    sound = table.columns.keys() - table.unsound
    found = suspects(table, [name for name in names if name in sound], Reading())
    yield from _new_levels(schema, table)
    yield from _empty(schema, table)
    for name, suspicion in found.items():
        yield worded(name, suspicion, table.origin)
    # Without standardising, a run keeps no spreads.
    for column in (x for x in scaled if x.name in sound - found.keys() and x.shift):
        values = table.parsed(column.name)[0].clip(-_HUGE, _HUGE)
        new, rows = Moments.of(values), max(schema.rows, _TELLING)
        fitted = Moments(rows, column.shift, rows * column.scale**2)
        if _stands_out(new, fitted) and other_unit({"new": new, "fitted": fitted}):
            yield (
                f"{column.name!r} has a mean of {new.mean:.3g} in {table.origin}, and had "
                f"{fitted.mean:.3g} in the fitted rows. If it has another unit, convert it with "
                + as_typed("data.units", f"{column.name}:xFACTOR")
            )


def _stands_out(new: Moments, fitted: Moments) -> bool:
    """How much the sites differed is not kept, so this allows for a children's ward."""
    small, large = sorted([abs(new.mean), abs(fitted.mean)])
    far = large > _FACTOR * small or abs(new.mean - fitted.mean) > _APART * fitted.deviation
    return far and new.rows >= _TELLING and not new.binary


def _new_levels(schema: Schema, table: Table) -> Iterator[str]:
    for feature in schema.features:
        if isinstance(feature, Category) and (unknown := feature.unknown(table)):
            yield (
                f"{feature.name!r} of {table.origin} holds {listing(unknown, 4)}, which no "
                "training row had. A new category counts as missing."
            )


def _empty(schema: Schema, table: Table) -> Iterator[str]:
    """A few rows may lack a value by chance. Many that all do suggest a faulty export."""
    numbers = [x.name for x in schema.features if isinstance(x, Number)]
    given = [name for name in numbers if name in table.columns and len(table) >= _TELLING]
    if empty := [name for name in given if np.isnan(table.parsed(name)[0]).all()]:
        yield (
            f"No row of {table.origin} has a value in {listing(empty, 4)}. "
            "A missing number counts as the training rows' mean."
        )

"""A site's rows for a private run. Each cell is read by itself, and none can raise an error.

The usual cleaning lets one cell decide how its column is read, and the usual split lets one row
move others. A cell that does not fit the schema is missing here, and a row without its target or
its person is left out.
"""

from dataclasses import replace

import numpy as np

from base.arrays import Array
from data.cleaning.columns import cell_by_cell
from data.reading import Reading
from data.schema.encoding import Schema
from data.schema.events import is_threshold
from data.schema.features import Category, Date, Number
from data.schema.people import people_in
from data.schema.targets import Classes, Clusters, Quantity
from data.sites import Rows
from data.tables.cells import not_available, parse_numbers, parse_times
from data.tables.labels import label_codes
from data.tables.table import GIVEN_SPLIT, Table


def conformed(table: Table, schema: Schema, reading: Reading) -> Rows:
    """The table holds rows from `rows_by_person`, so each has its person."""
    split = schema.split
    people = people_in(table.renamed([split.person]), split.person) if split.person else None
    table = _cleaned(table, schema, reading)
    y = np.zeros(len(table)) if isinstance(schema.target, Clusters) else schema.target.encode(table)
    kept = y >= 0 if isinstance(schema.target, Classes) else ~np.isnan(y)
    for name in {split.column or GIVEN_SPLIT} & table.columns.keys():
        kept &= label_codes(table.cells(name), ("test",)) < 0
    return Rows(schema.encode(table), y, person=people).take(kept)


def rows_by_person(table: Table, column: str) -> list[Array]:
    if not column:
        return [*np.arange(len(table))[:, None]]
    named = np.flatnonzero(_named(table := table.renamed([column]), column))
    people = people_in(table.take(named), column)
    return np.split(named[np.argsort(people, kind="stable")], np.cumsum(np.bincount(people))[:-1])


def misfits(table: Table, schema: Schema, reading: Reading) -> dict[str, int]:
    """Count each column's cells that are written, and yet count as missing. Only for the owner."""
    cleaned, target = _cleaned(table, schema, reading), schema.target
    lost = {
        x.name: x.missing(cleaned)
        for x in schema.features
        if isinstance(x, Category | Date | Number)
    }
    y = target.encode(cleaned)
    if target.name:
        lost[target.name] = ~(y >= 0) if isinstance(target, Classes) else np.isnan(y)
    table = table.renamed(lost).with_blanks(lost).unchecked()
    for name, rows in lost.items():
        rows &= ~not_available(cell_by_cell(table, name, "label", reading))
    if person := schema.split.person:
        lost[person] = ~_named(cleaned, person)
    return {name: int(rows.sum()) for name, rows in lost.items() if rows.any()}


def _named(table: Table, person: str) -> Array:
    return ~not_available(np.strings.strip(table.cells(person)))


def _cleaned(table: Table, schema: Schema, reading: Reading) -> Table:
    target, split = schema.target, schema.split
    assert isinstance(target, Classes | Clusters | Quantity)
    names = [x.name for x in schema.features]
    table = table.renamed([*names, target.name, split.column, split.person]).with_blanks(names)
    table, columns = table.unchecked(), dict(table.columns)

    def cells(name: str, kind: str = "label") -> Array:
        return cell_by_cell(table, name, kind, reading)

    for feature in (x for x in schema.features if columns[x.name].ndim == 1):
        columns[feature.name] = own = cells(feature.name, feature.kind)
        if isinstance(feature, Number):
            columns[feature.name] = parse_numbers(own)[0]
        elif isinstance(feature, Date):
            own[parse_times(own)[1]] = ""
    if isinstance(target, Clusters):
        return replace(table, columns=columns)
    if isinstance(target, Quantity) or any(map(is_threshold, target.positive)):
        columns[target.name] = parse_numbers(cells(target.name, "number"))[0]
    else:
        own = cells(target.name)
        known = label_codes(own, (*target.labels, *target.positive)) >= 0
        columns[target.name] = np.where(not_available(own) & ~known, "", own)
    return replace(table, columns=columns)

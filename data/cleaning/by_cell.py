"""Cleaning for a private run: a cell's value depends on that cell and on the settings alone.

Only `fill` looks at other rows, and those are the same person's.
"""

from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.cleaning.correcting import corrected, corrected_columns
from data.reading import Reading
from data.tables.cells import NOTHING, TEXT, parse_numbers, per_value
from data.tables.labels import loose_key
from data.tables.notation import DATES, NUMBERS, TRUTHS, in_days, unambiguous, year_first
from data.tables.table import Notation, Table


def clean_by_cell(table: Table, reading: Reading) -> Table:
    """Apply the corrections and the marks of a missing value. Plain columns come out as text."""
    if any(cells.dtype == object for cells in table.columns.values()):
        raise FedkinError(
            "a private run takes no image files, as their sizes and faults would show. Save the "
            "images as an npz file."
        )
    if table.sparse:  # a correction must not depend on whether some row has its column
        table = table.with_blanks(reading.corrected | {*map(loose_key, reading.names)})
    table = table.unchecked().renamed([reading.person]).renamed(reading.names)
    numbers = {name for name in table.columns if loose_key(name) in table.typed}
    table = replace(_as_text(table, numbers), ways=frozenset({reading.decimal, reading.dates}))
    converted = corrected_columns(table, reading, "units")

    def cleaning(table: Table) -> Table:
        table = _without_marks(table, reading)
        dates = {x: dates_in(table, x) for x in corrected_columns(table, reading, "latest_year")}
        amounts = {name: numbers_in(table, name) for name in converted}
        labels = {name: x for name, x in table.value_labels.items() if name not in converted}
        return replace(table, columns=table.columns | dates | amounts, value_labels=labels)

    # As labels, the columns stay text whatever the other rows hold.
    table = corrected(table, replace(reading, labels=tuple(table.columns)), cleaning)
    return _as_text(table, converted)


def numbers_in(table: Table, name: str) -> Array:
    """Return a column's numbers, with NaN for any other cell. A label that is one counts."""

    def read(cells: Array) -> Array:
        plain = per_value(cells, lambda x: _read(x, NUMBERS, table) or _other_number(x), TEXT)
        return parse_numbers(plain)[0]

    values = read(table.columns[name])
    if name not in table.value_labels:
        return values
    return np.where(np.isnan(labelled := read(table.labels(name))), values, labelled)


def dates_in(table: Table, name: str) -> Array:
    """Return a column with its dates in ISO's notation."""
    return per_value(table.columns[name], lambda x: _read(x, DATES, table) or x, TEXT)


def _read(cell: str, notation: Notation, table: Table) -> str | None:
    """The settings decide only where a cell can be read in both ways."""
    first, second = notation.read(year_first(cell) if "year-first" in table.ways else cell)
    return (second or first) if notation.ways[1] in table.ways else (first or second)


def _other_number(cell: str) -> str:
    return TRUTHS.get(cell.lower(), in_days(cell))


def _as_text(table: Table, numbers: set[str]) -> Table:
    """Spell each plain column. Those in `numbers` have a decimal point, whatever the settings."""
    columns = dict(table.columns)
    for name, cells in columns.items():
        if cells.ndim == 1:
            pointed = name in numbers or cells.dtype != TEXT
            text = per_value(table[name], unambiguous, TEXT) if pointed else cells
            columns[name] = np.strings.strip(text)
    return replace(table, columns=columns, typed=frozenset())


def _without_marks(table: Table, reading: Reading) -> Table:
    marks = {*NOTHING, *(mark for x in reading.corrections for mark in x.missing)}
    codes = parse_numbers(np.array([*marks], TEXT))[0]
    verbatim, columns = {*map(loose_key, reading.verbatim)}, dict(table.columns)
    for name, cells in columns.items():
        if cells.ndim > 1 or loose_key(name) in verbatim:
            continue
        marked = per_value(cells, marks.__contains__, bool)
        if name in table.value_labels:
            marked |= per_value(table.labels(name), marks.__contains__, bool)
        if not np.isnan(codes).all():  # so that 0 finds 0.0
            marked |= np.isin(numbers_in(table, name), codes)
        columns[name] = np.where(marked, "", cells)
    return replace(table, columns=columns)

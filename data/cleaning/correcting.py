"""Applying the corrections: missing values and recoding, then units and years, then filling."""

import operator
import re
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.corrections import STEP, old_and_new
from data.reading import Layout, Reading
from data.tables.cells import (
    TEXT,
    are_codes,
    not_available,
    packed,
    parse_numbers,
    per_value,
    spell,
)
from data.tables.labels import label_codes, loose_key
from data.tables.notation import DATES, unambiguous, year_first
from data.tables.table import Table

_OPERATIONS = {"+": operator.add, "-": operator.sub, "/": operator.truediv}
_ISO = re.compile(r"(\d{4})(-\d\d-\d\d.*)")


def corrected(table: Table, reading: Reading, cleaning: Callable[[Table], Table]) -> Table:
    """Apply the corrections, and run `cleaning` between recoding and converting units.

    An old value is matched as the file has it. Its new value is already in plain notation, so
    `cleaning` sees an empty cell in its place, and the new value goes in afterwards.
    """
    written = table.unchecked()
    new: defaultdict[str, list[tuple[Array, str]]] = defaultdict(list)
    columns = dict(table.columns)
    for key in "missing", "recode":
        for name, rows, rule in _rules(written, reading, key):
            old, value = old_and_new(rule) if key == "recode" else (rule, "")
            hits = _holding(written, name, old, key == "missing", reading.dates)
            if name in written.value_labels:
                hits |= label_codes(written.labels(name), [old]) == 0
            hits &= rows
            blank = "" if columns[name].dtype == TEXT else np.nan
            columns[name] = np.where(hits, blank, columns[name])
            if value:
                new[name].append((hits, value))
    table = cleaning(replace(table, columns=columns))
    columns, typed = dict(table.columns), set(table.typed)
    for name, changes in new.items():
        cells = table.unchecked()[name].copy()
        for hits, value in reversed(changes):  # the first entry for a value wins
            cells[hits] = unambiguous(value) if reading.by_cell else value
        words = parse_numbers(np.array([value for _, value in changes], TEXT))[1]
        if columns[name].dtype != TEXT and not words.any():
            columns[name] = parse_numbers(cells)[0]
        else:
            spelt = name in (*reading.labels, *reading.verbatim)
            columns[name] = cells if spelt else packed(cells)
        typed -= {loose_key(name)}
    for key, change in ("units", _converted), ("latest_year", _back_a_century):
        done = defaultdict[str, Array](lambda: np.zeros(len(table), bool))
        for name, rows, rule in _rules(written, reading, key):
            if name not in table.unsound:
                # An owner and a run may both ask for a conversion, which must not happen twice.
                columns[name] = change(columns[name], rows & ~done[name], rule)
                done[name] |= rows
                typed -= {loose_key(name)}
    return _filled(replace(table, columns=columns, typed=frozenset(typed)), reading)


def corrected_columns(table: Table, reading: Reading, key: str) -> set[str]:
    """Name the columns that one of the settings, such as `units`, corrects."""
    return {name for name, _, _ in _rules(table, reading, key)}


def _rules(table: Table, reading: Reading, key: str) -> Iterator[tuple[str, Array, str]]:
    """Yield each column that an entry of the setting names, with the rows that it is for."""
    for corrections in reading.corrections:
        owners = isinstance(corrections, Layout)
        for site, column, rule in corrections.entries(key):
            if (name := _column_for(table, reading, key, column, owners)) is None:
                continue
            if not site or site in reading.sites:
                yield name, np.ones(len(table), bool), rule
            elif reading.site_column in table.columns and not owners:
                yield name, label_codes(table[reading.site_column], [site]) == 0, rule


def _column_for(table: Table, reading: Reading, key: str, column: str, owners: bool) -> str | None:
    """Return the plain column with this loose key, if it may be corrected.

    A run leaves ids and text as they are, under any spelling: it could split one person into many.
    But no role that a run gives a column turns its owner's corrections off.
    """
    fixed = {*reading.verbatim} - ({reading.site_column} if key == "recode" else set())
    if not owners and column in map(loose_key, (*fixed, reading.person)):
        return None
    plain = (name for name, cells in reversed(table.columns.items()) if cells.ndim == 1)
    return next((name for name in plain if loose_key(name) == column), None)


def _holding(table: Table, name: str, value: str, exactly: bool, dates: str) -> Array:
    """Mark the cells that hold a value.

    A number is found however it is written. With `exactly`, so is an ISO day, given the setting
    `dates`. Without it, case and spaces do not matter, and the code `007` is not the number 7.
    """
    if (number := parse_numbers(np.array([value], TEXT))[0][0]) == number:
        if (cells := table.columns[name]).dtype != TEXT:
            return np.asarray(cells == number)
        if exactly or not are_codes(np.array([value], TEXT))[0]:
            found = parse_numbers(np.strings.replace(cells, ",", "."))[0] == number
            return np.asarray(found & (exactly | ~are_codes(cells)))
    cells = np.strings.strip(table[name])
    if (day := _ISO.fullmatch(value)) and exactly:
        read = (lambda x: DATES.read(year_first(x))) if dates == "year-first" else DATES.read
        return per_value(cells, lambda x: day[0] in f"{x} {read(x)}", bool)
    return np.asarray(cells == value if exactly else label_codes(cells, [value]) == 0)


def _converted(cells: Array, rows: Array, steps: str) -> Array:
    """Apply the steps of a `data.units` entry to the numbers in these rows."""
    values = parse_numbers(cells)[0] if cells.dtype == TEXT else cells
    rows = rows & ~np.isnan(values)
    for sign, number in STEP.findall(steps):
        with np.errstate(all="ignore"):  # an infinite cell is refused where it is used
            values = _OPERATIONS.get(sign, operator.mul)(values, float(number))
    if cells.dtype != TEXT:
        return np.where(rows, values, cells)
    return np.where(rows, np.array([*map(spell, values.tolist())], TEXT), cells)


def _back_a_century(cells: Array, rows: Array, year: str) -> Array:
    """Move the dates after `year` back by a hundred years, in these rows."""

    def earlier(cell: str) -> str:
        late = (date := _ISO.fullmatch(cell)) and 0 < int(date[1]) - int(year) <= 100
        return f"{int(date[1]) - 100:04}{date[2]}" if date and late else cell

    if cells.dtype != TEXT or not year.isdecimal():
        return cells
    return np.where(rows, per_value(cells, earlier, TEXT), cells)


def _filled(table: Table, reading: Reading) -> Table:
    """Apply `data.fill`: an empty cell takes its person's last value above, or the first below."""
    wanted = {loose_key(name) for x in reading.corrections for name in x.fill}
    names = [k for k, x in table.columns.items() if loose_key(k) in wanted and x.ndim == 1]
    if names and not reading.person:
        raise FedkinError("data.fill needs to know whose rows are whose. Set data.person.")
    if not names or reading.person not in table.columns:
        return table
    import pandas as pd

    columns, own = dict(table.columns), np.arange(len(table))
    ids = (table[x] for x in (reading.person, reading.site_column) if x in columns)
    keys = [np.where(not_available(x), None, per_value(x, loose_key, object)) for x in ids]  # type: ignore[call-overload]
    for name in set(names) - table.unsound:
        known = table[name] != ""
        source = pd.Series(np.where(known, own, np.nan)).groupby(keys).ffill().groupby(keys).bfill()
        columns[name] = columns[name][source.fillna(pd.Series(own)).to_numpy(int)]
    return replace(table, columns=columns)

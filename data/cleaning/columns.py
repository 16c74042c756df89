"""From a table as it was written to one that is the same however it was saved.

Numbers get a decimal point, dates become ISO, and what is missing becomes empty. A cell that can be
read in two ways follows its column, or else its file, or else a setting. Failing those it stays
in doubt, which stops a run only if the column is used.
"""

import re
from collections import defaultdict
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.checks.codes import CODES, has_padded_decimals
from data.checks.dates import may_be_year_first, short_years
from data.checks.totals import refuse_totals
from data.cleaning.by_cell import clean_by_cell
from data.cleaning.correcting import corrected
from data.reading import Reading
from data.tables.cells import (
    NOT_AVAILABLE,
    NOTHING,
    TEXT,
    packed,
    parse_numbers,
    per_value,
    tally,
)
from data.tables.labels import loose_key, narrow, side_of
from data.tables.notation import DATES, NUMBERS, TRUTHS, in_days, ways_shown, year_first
from data.tables.table import Doubt, Notation, Table

#: So many cells show whether a column is worth reading as numbers or dates.
_SAMPLE = 200
_NO_VALUE = re.compile(r"|NA|\.[a-zA-Z_]?")


class _Column(NamedTuple):
    cells: Array
    """Numbers, or text in the notation's first way."""
    notation: Notation = NUMBERS
    shown: frozenset[int] = frozenset()
    """The ways for which there is evidence: a cell that can be read in no other."""
    other: Array | None = None
    """The text in the second way, if that differs."""


def clean(table: Table, reading: Reading) -> Table:
    """Return the table with its corrections applied, and all cells in one notation."""
    if reading.by_cell:
        return clean_by_cell(table, reading)
    _refuse_infinite(table)
    table = corrected(table.renamed(reading.names), reading, partial(_in_one_notation, reading))
    refuse_totals(table)
    return table


def _refuse_infinite(table: Table) -> None:
    for name, array in table.columns.items():
        if array.ndim == 1 or array.dtype.kind != "f":
            continue
        # A vector may have missing values, as a table may.
        if (wild := np.isinf(array) if array.ndim == 2 else ~np.isfinite(array)).any():
            raise FedkinError(
                f"Row {np.argwhere(wild)[0, 0] + 1} of the array {name!r} in {table.origin} is not "
                "finite. Correct it, or remove the row."
            )


def _in_one_notation(reading: Reading, table: Table) -> Table:
    """Rewrite each column's numbers and dates, and mark the cells that stay ambiguous."""
    columns, doubts, suspicions = dict(table.columns), {}, dict(table.suspicions)
    faults = dict(table.faults)
    marks, sound = _marks(reading), replace(table, faults={})
    shown: defaultdict[Notation, set[int]] = defaultdict(set)
    undecided = {}
    for name, cells in table.columns.items():
        if cells.ndim > 1:
            continue
        if name in reading.verbatim:
            columns[name] = np.strings.strip(sound[name])
            continue
        label, cells = name in reading.labels, _blank(cells, marks)
        outcome = name == reading.target and cells.dtype == TEXT
        cells = _without_unknown_outcomes(cells) if outcome else cells
        column = _interpret(cells, label, durations=not label or name == reading.target)
        if column.cells.dtype == TEXT and may_be_year_first(cells, reading.dates):
            if reading.dates == "year-first":
                column = _both_ways(per_value(cells, year_first, TEXT), DATES)
            else:
                faults[name], column = short_years(reading), _Column(cells)
        amounts = column.cells.dtype != TEXT or (outcome and column.shown)
        if amounts and cells.dtype == TEXT and has_padded_decimals(cells):
            suspicions[name] = CODES.found()
        shown[column.notation] |= table.shown.get(loose_key(name), column.shown)
        if column.other is None:
            columns[name] = _finish(column.cells, marks, label)
        else:
            undecided[name] = column, column.other, label
    # An ambiguous cell follows its column, else its file, else the setting, else custom.
    for name, (column, other, label) in undecided.items():
        notation, doubtful, written = column.notation, column.cells != other, sound[name]
        ways = set(column.shown or shown[notation])
        if notation is NUMBERS and table.points and "," not in "".join(written.tolist()):
            # With no comma in it, the column may follow the decimal point of the file's format.
            ways = set(column.shown) or ways | {0}
        if len(ways) != 1 and (said := getattr(reading, notation.setting)) in notation.ways:
            ways = {notation.ways.index(said)}
        if not ways and notation is DATES and all("." in x[:3] for x in written[doubtful].tolist()):
            ways = {0}  # with dots, the day comes first by custom
        if len(ways) == 1:
            columns[name] = _finish((column.cells, other)[ways.pop()], marks, label)
        else:
            doubts[name] = Doubt(doubtful, notation)
            columns[name] = np.where(doubtful, np.strings.strip(written), column.cells)
    return replace(table, columns=columns, doubts=doubts, faults=faults, suspicions=suspicions)


def _marks(reading: Reading) -> list[str]:
    """Return the user's further marks of a missing value."""
    return [mark for corrections in reading.corrections for mark in corrections.missing]


def _without_unknown_outcomes(cells: Array) -> Array:
    """Blank R's `NA` and Stata's `.a` among an outcome's classes. `None` may be a class."""
    distinct = set(tally(cells))
    marks = set(filter(_NO_VALUE.fullmatch, distinct))
    if not marks - {""}:
        return cells
    others = np.array([*distinct - marks], TEXT)
    if parse_numbers(others)[1].any() or {*map(side_of, others.tolist())} == {0, 1}:
        return np.where(per_value(cells, marks.__contains__, bool), "", cells)
    return cells


def _blank(cells: Array, marks: list[str]) -> Array:
    """Strip the cells, and empty those that hold a mark of a missing value."""
    if cells.dtype != TEXT:
        return cells
    cells = np.strings.strip(cells)
    blanks = {*NOTHING, *marks}
    short = np.strings.str_len(cells) <= max(map(len, blanks))
    short[short] = per_value(cells[short], blanks.__contains__, bool)
    cells[short] = ""
    return cells


def _interpret(cells: Array, label: bool, durations: bool) -> _Column:
    """Find whether a column holds numbers, truth values, durations or dates, and read it so.

    In a `label` column, a number may be a name, so it keeps its spelling.
    """
    if cells.dtype != TEXT:
        return _Column(cells)
    if plain := _plain_numbers(cells, label):
        return plain
    sample = cells[:: max(len(cells) // _SAMPLE, 1)].tolist()
    filled = [x for x in sample if x.lower() not in NOT_AVAILABLE]
    if not label and {narrow(x).lower() for x in filled} <= TRUTHS.keys():
        digits = per_value(cells, lambda cell: TRUTHS.get(narrow(cell).lower(), cell), TEXT)
        if plain := _plain_numbers(digits, label):
            return plain
    timed = [cell for cell in filled if in_days(cell) != cell] if durations else []
    if 2 * len(timed) > len(filled):
        days = per_value(cells, in_days, TEXT)
        # `2 days` may be one of a question's answers, or a class.
        if any(x[-1] not in "syD" for x in timed) or not (label or parse_numbers(days)[1].any()):
            return _Column(days)
    for notation in NUMBERS, DATES:
        if 2 * sum(any(notation.read(cell)) for cell in filled) >= len(filled):
            column = _both_ways(cells, notation)
            if filled or column.shown or (column.cells != cells).any():
                return column
    return _Column(cells)


def _plain_numbers(cells: Array, label: bool) -> _Column | None:
    """Read the usual column far quicker: one decimal mark, which some cell shows to be one."""
    texts = cells.tolist()
    joined = "".join(texts)
    way = int("," in joined)
    if way and "." in joined:
        return None
    pointed = np.array([x.replace(",", ".") for x in texts], TEXT) if way else cells
    values, words = parse_numbers(pointed)
    marked = ".,"[way] in joined
    readings = (NUMBERS.read(x) for x in texts if ".,"[way] in x)
    if words.any() or (marked and not any(x[way] and not x[1 - way] for x in readings)):
        return None
    kept = pointed if label else packed(pointed, values)
    return _Column(kept, NUMBERS, frozenset([way] if marked else []))


def _both_ways(cells: Array, notation: Notation) -> _Column:
    """Read a column in both ways of a notation. A cell that fits only one keeps that one."""
    readings = {cell: notation.read(cell) for cell in set(cells.tolist())}
    shown = ways_shown(readings.values())
    first = per_value(cells, lambda x: readings[x][0] or readings[x][1] or x, TEXT)
    second = per_value(cells, lambda x: readings[x][1] or readings[x][0] or x, TEXT)
    return _Column(first, notation, shown, second if (first != second).any() else None)


def _finish(cells: Array, marks: list[str], label: bool) -> Array:
    """Apply the marks that are numbers, so that 0 finds 0.0, and keep mere numbers as numbers."""
    values, words = parse_numbers(cells) if cells.dtype == TEXT else (cells, np.isinf(cells))
    marked = np.isin(values, parse_numbers(np.array(marks, TEXT))[0]) if marks else np.False_
    if cells.dtype != TEXT or not (label or words.any() or packed(cells, values) is cells):
        return np.where(marked, np.nan, values) if marked.any() else values
    return np.where(marked, "", cells) if marked.any() else cells

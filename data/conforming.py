"""A site's rows for a private run. Each cell is read by itself, and none can raise an error.

The table comes from `clean_by_cell`. A cell that does not fit the schema is missing here, and a
row without its target or its person is left out.
"""

import json
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np

from base.arrays import Array
from data.cleaning.by_cell import dates_in, numbers_in
from data.schema.columns import Category, Date, Number
from data.schema.encoding import Schema
from data.schema.events import is_threshold
from data.schema.features import Feature
from data.schema.people import people_in
from data.schema.targets import SIDES, Classes, Quantity, class_finder
from data.schema.tensors import Image, Vector
from data.sites import Rows
from data.tables.cells import TEXT, not_available, parse_numbers, parse_times, per_value
from data.tables.labels import finder, label_codes, side_of
from data.tables.notation import TRUTHS
from data.tables.table import GIVEN_SPLIT, Table

#: The zero that `unambiguous` adds.
_ADDED_ZERO = re.compile(r"(?<=\.\d{3})0$")
_TRUTHS_BOTH_WAYS = TRUTHS | {digit: word for word, digit in TRUTHS.items()}


def conformed(table: Table, schema: Schema) -> Rows:
    """Encode rows that come from `rows_by_person`, so that each has its person."""
    split, table = schema.split, _with_columns(table, schema)
    people = people_in(table, split.person) if split.person else None
    y = _target(table, schema)
    uses = _plain(table, column := split.column or GIVEN_SPLIT).labels(column)
    kept = ~np.isnan(y) & (label_codes(uses, ("test",)) < 0)
    x = Schema(features=schema.features, rules=schema.rules).encode(_features(table, schema))
    return Rows(x, y, person=people).take(kept)


def rows_by_person(table: Table, column: str) -> list[Array]:
    if not column:
        return [*np.arange(len(table))[:, None]]
    table = table.renamed([column]).with_blanks([column])
    if not len(named := np.flatnonzero(~not_available(_text(table, column)))):
        return []
    people = people_in(table.take(named), column)
    return np.split(named[np.argsort(people, kind="stable")], np.cumsum(np.bincount(people))[:-1])


def misfits(table: Table, schema: Schema) -> dict[str, int]:
    """Count each column's cells that are written, and yet count as missing. Only for the owner."""
    table = _with_columns(table, schema)
    features, lost = _features(table, schema), {}
    for feature in schema.features:
        if isinstance(feature, Category | Date | Number):
            lost[feature.name] = feature.missing(features)
        elif isinstance(feature, Image | Vector):
            lost[feature.name] = np.asarray(np.isnan(features[feature.name]).all(axis=1))
    if schema.target.name:
        lost[schema.target.name] = np.isnan(_target(table, schema))
    lost = {name: rows & ~not_available(_text(table, name)) for name, rows in lost.items()}
    if person := schema.split.person:
        lost[person] = not_available(_text(table, person))
    return {name: int(rows.sum()) for name, rows in lost.items() if rows.any()}


def _with_columns(table: Table, schema: Schema) -> Table:
    split = schema.split
    names = [x.name for x in schema.features]
    names += [schema.target.name, split.column or GIVEN_SPLIT, split.person]
    return table.renamed([split.person]).renamed(names).with_blanks(names)


def _text(table: Table, name: str) -> Array:
    """Return a plain column. An array in its place counts as missing."""
    cells = table.columns[name]
    return cells if cells.ndim == 1 else np.full(len(table), "", TEXT)


def _plain(table: Table, name: str) -> Table:
    return table if table.columns[name].ndim == 1 else _only(table, name, _text(table, name))


def _only(table: Table, name: str, cells: Array) -> Table:
    return Table(table.origin, {name: cells}, table.lines)


def _features(table: Table, schema: Schema) -> Table:
    """Return a table of just the features, with no cell that their encoding would refuse."""
    return Table(table.origin, {x.name: _feature(table, x) for x in schema.features}, table.lines)


def _feature(table: Table, feature: Feature) -> Array:
    name = feature.name
    if isinstance(feature, Image | Vector):
        return _arrays(table.columns[name], feature.width)
    table = _plain(table, name)
    if isinstance(feature, Number):
        return numbers_in(table, name)
    if isinstance(feature, Date):
        dates = dates_in(table, name)
        return np.where(parse_times(dates)[1], "", dates)
    if isinstance(feature, Category):
        return _levels(table, name, feature.levels)
    return table.labels(name)


def _arrays(cells: Array, width: int) -> Array:
    """Return (rows, width) numbers, from an array or from lists in JSON."""
    values = np.full((len(cells), width), np.nan)
    if cells.ndim == 1:
        for row, cell in enumerate(cells.tolist()):
            with suppress(OverflowError, RecursionError, TypeError, ValueError):
                values[row] = np.array(json.loads(cell), float).reshape(width)
    elif np.prod(cells.shape[1:]) == width:
        values[:] = cells.reshape(values.shape)
    return np.where(np.isfinite(values), values, np.nan)


def _levels(table: Table, name: str, levels: Sequence[str], sided: bool = False) -> Array:
    """Return each cell's value label or else its code, whichever the levels have.

    If `sided`, a label that is a yes or a no always stands.
    """
    position, labels = finder(levels), table.value_labels.get(name, {})

    def level(code: str) -> str:
        label = labels.get(code, code)
        if sided and side_of(label) >= 0:
            return label
        spellings = (
            label,
            code,
            _ADDED_ZERO.sub("", code),
            _TRUTHS_BOTH_WAYS.get(code.lower(), code),
        )
        return next((spelling for spelling in spellings if position(spelling) >= 0), label)

    return per_value(table.columns[name], level, TEXT)


def _target(table: Table, schema: Schema) -> Array:
    """Return the encoded target, with NaN where a row has none that fits."""
    target = schema.target
    if not isinstance(target, Classes | Quantity):
        return np.zeros(len(table))
    table, name = _plain(table, target.name), target.name
    if isinstance(target, Quantity) or any(map(is_threshold, target.positive)):
        return target.encode(_only(table, name, numbers_in(table, name)))
    cells = _levels(table, name, known := (*target.labels, *target.positive), sided=True)
    y = target.encode(_only(table, name, cells))
    if not target.positive:
        return np.where(y >= 0, y, np.nan)
    if target.labels != SIDES:  # they are the codebook's two levels, and no other cell fits
        return np.where(
            (per_value(cells, class_finder(target.labels), int) >= 0) | (y == 1), y == 1, np.nan
        )
    # Among words, "none" is a class. The settings show that these are words; no other row may.
    if parse_numbers(np.array(target.positive, TEXT))[1].any():
        known += "none", "nil"
    return np.where(not_available(cells) & (label_codes(cells, known) < 0), np.nan, y == 1)

"""Reading a large, regular text file by pyarrow, many times as fast as cell by cell.

Once it is cleaned, the table is the same. Whatever pyarrow might read otherwise than our own rules
do is left to them: a column that holds more than plain numbers, or else the whole file.
"""

import re
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from typing import Any, TextIO

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from base.arrays import Array
from data.formats.grids import Header
from data.tables.cells import LONGEST, NOTHING, TEXT
from data.tables.labels import loose_key
from data.tables.notation import NUMBERS, is_number, ways_shown
from data.tables.table import Table

_MISSING = pa.array(["", "NA", ".", *NOTHING])


def read_rows(
    file: TextIO, sign: str, header: Header, top: Table, spelt: frozenset[str]
) -> Table | None:
    """Return the table whose first rows are `top`, or None unless each line is one whole row.

    `sign` separates the cells, and the columns whose loose keys are in `spelt` stay text.
    """
    table = _parsed(file, sign, header, top, spelt)
    pa.default_memory_pool().release_unused()  # or it keeps as much as the file holds
    return table


def _parsed(
    file: TextIO, sign: str, header: Header, top: Table, spelt: frozenset[str]
) -> Table | None:
    places = [""] * header.row_names + header.names
    repeats = len({*map(loose_key, top.columns)}) < sum(map(bool, places))
    if repeats or any(map(is_number, places)) or (whole := _cells(file, sign, len(places))) is None:
        return None
    named = {name: cells for name, cells in zip(places, whole.columns, strict=True) if name}
    evidence = [ways_shown(map(NUMBERS.read, top[name].tolist())) for name in named]
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        numbers = pool.map(_numbers, named.values(), evidence)
    columns, shown, has_number = {}, {}, np.zeros(len(whole), bool)
    for (name, cells), ways, values in zip(named.items(), evidence, numbers, strict=True):
        if values is not None:
            has_number |= ~np.isnan(values)
        if values is not None and loose_key(name) not in spelt:
            columns[name], shown[loose_key(name)] = values, ways
        elif pc.any(pc.starts_with(cells, " ")).as_py():
            return None
        else:
            columns[name] = np.array(cells.to_pylist(), TEXT)
    if not has_number.all():  # such a row may be empty, or repeat the header
        return None
    return replace(top, columns=columns, lines=header.last + 1 + np.arange(len(whole)), shown=shown)


def _cells(file: TextIO, sign: str, width: int) -> Any:
    """Return the rest of the file as a pyarrow table of text, if pyarrow splits it as we would."""
    rows = file.read().rstrip("\r\n").encode()
    quoted_cell = rf'"(?<![^{sign}\r\n]")[^"\r\n]*+(?:""[^"\r\n]*+)*+"(?![^{sign}\r\n])'
    if b'"' in rows and b'"' in re.sub(quoted_cell.encode(), b"", rows):
        return None
    numbered = [*map(str, range(width))]
    with suppress(pa.ArrowInvalid):
        return csv.read_csv(
            pa.BufferReader(rows),
            csv.ReadOptions(column_names=numbered),
            csv.ParseOptions(delimiter=sign, ignore_empty_lines=False),
            csv.ConvertOptions(column_types=dict.fromkeys(numbered, pa.string())),
        )
    return None


def _numbers(cells: Any, ways: frozenset[int]) -> Array | None:
    """Return a column's numbers, if they say all that its text does.

    `ways` are those of writing numbers that its first rows show. No other decimal mark may occur.
    """
    zeros = pc.and_not(pc.starts_with(cells, "0"), pc.starts_with(cells, "0" + ".,"[1 in ways]))
    if set(cells.filter(zeros).unique().to_pylist()) - {"0"}:  # codes, such as 007 or 038.9
        return None
    if pc.any(missing := pc.is_in(cells, _MISSING)).as_py():
        cells = pc.if_else(missing, None, cells)
    if ways != {0} and pc.any(pc.match_substring(cells, ".")).as_py():
        return None
    with suppress(pa.ArrowInvalid):
        pointed = pc.replace_substring(cells, ",", ".") if ways == {1} else cells
        values: Array = np.array(pointed.cast(pa.float64()))
        if 0 < np.sum(abs(values) < LONGEST) == len(cells) - cells.null_count:
            return values
    return None

"""Reading a file for a private run, so that no row decides how another is read.

The usual readers learn from the rows: where the header is, the separator, the encoding, a column's
type. One person could then change everybody's values, and the noise would not cover that. Here
the header and the settings decide, and each cell becomes text by itself.
"""

import io
import json
import math
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace
from datetime import date
from decimal import Decimal
from itertools import compress
from typing import IO, Any

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.formats import (
    bundles,
    delimited,
    frames,
    grids,
    json_lines,
    sheet_xml,
    statistical,
    workbooks,
)
from data.formats.grids import Header, Record
from data.formats.statistical_times import as_times
from data.formats.text_files import decoded
from data.reading import SEPARATORS, Reading
from data.tables.cells import TEXT
from data.tables.labels import loose_key
from data.tables.limits import check_shape
from data.tables.notation import unambiguous
from data.tables.table import Table

_JSON = json.JSONDecoder(parse_float=unambiguous, parse_int=str, parse_constant=str)


def from_cells(columns: Iterable[tuple[Any, Any]], origin: str) -> Table:
    """Make a table of named columns. An array of arrays stays one, and a list becomes JSON."""
    arrays, shapes = dict[str, Array](), {}
    for name, cells in frames.named_columns(columns, origin):
        if getattr(cells, "ndim", 1) > 1 and math.prod(cells.shape[1:]) != 1:
            arrays[name] = np.asarray(cells)
            continue
        values = [*map(_value, np.asarray(cells) if _is_numeric(cells) else cells)]
        _add(arrays, name, texts := np.array([*map(_text, values)], TEXT))
        found = Counter(getattr(x, "shape", ()) for x in compress(values, texts != ""))
        if any(found):
            shapes[name] = max(sorted(found), key=found.__getitem__)
    table = bundles.from_arrays(arrays, origin)
    check_shape(len(table), len(arrays), origin)
    return replace(table, shapes=shapes)


def _is_numeric(cells: Any) -> bool:
    """pandas would give a narrow float as a wide one, with digits that it never had."""
    return isinstance(dtype := getattr(cells, "dtype", None), np.dtype) and dtype.kind == "f"


def _value(cell: Any) -> Any:
    """Return a list of numbers as an array, and a list of one item as that item."""
    if isinstance(cell, list | np.ndarray):
        with suppress(OverflowError, TypeError, ValueError):
            if (array := np.asarray(cell)).size <= 1:
                return array.flat[0] if array.size else None
            return bundles.channels_last(array.astype(float)[None])[0]
        return str(cell)
    return cell


def _text(cell: Any) -> str:
    if isinstance(cell, np.ndarray):
        return json.dumps(cell.tolist())
    if isinstance(cell, float | np.floating | Decimal):
        return unambiguous(frames.text_of(cell).removesuffix(".0"))
    return frames.text_of(cell).strip()


def _add(columns: dict[str, Array], name: str, cells: Array) -> None:
    """Where a name is repeated, each row takes its first cell that is not empty."""
    first = columns.setdefault(name, cells)
    if first is not cells and first.shape == cells.shape:
        columns[name] = np.where(first == "", cells, first)


def _header(records: Iterable[Record], reading: Reading) -> Header | None:
    """Return the line that the settings name, or else the first that is not empty."""
    first, _, last = reading.header.partition("-")
    for line, cells in grids.filled(records):
        if line >= int(first or 0):
            names = grids.names_in(cells)
            known = len({*map(loose_key, reading.names)} & {*map(loose_key, names)})
            found = Header(line, names, known, 1, int(last or line), False)
            return found if line == int(first or line) else None
    return None


def _below(records: Iterable[Record], header: Header, max_rows: int, origin: str) -> Table:
    pairs, lines = grids.columns_of(grids.rows_below(records, header, {}), header, max_rows, origin)
    columns: dict[str, Array] = {}
    for name, cells in pairs:
        _add(columns, name, np.strings.strip(cells))
    return Table(origin, columns, lines)


class _Text:
    """A text file, whose bytes are decoded only once they have been cut into cells or lines."""

    def __init__(self, file: IO[bytes], reading: Reading) -> None:
        data = file.read()
        encoding = json.detect_encoding(data)  # by the first four bytes
        self._code_page, self._bytes = reading.encoding, encoding == "utf-8"
        text = data.decode("latin1" if self._bytes else encoding, "replace")
        self.file, self.breaks = io.StringIO(text, newline=""), text.count("\n") + text.count("\r")

    def decoded(self, part: str) -> str:
        return decoded(part, self._code_page) if self._bytes else part

    def records(self, separator: str, origin: str, strict: bool = True) -> Iterator[Record]:
        for line, cells in delimited.records_in(self.file, separator, origin, strict):
            yield line, [*map(self.decoded, cells)]


def read_delimited(file: IO[bytes], origin: str, reading: Reading) -> Table:
    text = _Text(file, reading)
    separator, header, quoted = _layout(text, origin, reading)
    records, width = text.records(separator, origin), len(header.names)

    def without_name(cells: list[str]) -> list[str]:
        """R may start each row with its name. An empty last cell is a trailing separator."""
        named = len(cells) == width + 1 and (cells[-1].strip() or separator == "space")
        return cells[1:] if named else cells

    if quoted:  # as R writes a header
        records = ((line, without_name(cells)) for line, cells in records)
    return _below(records, header, text.breaks, origin)


def is_delimited(file: IO[bytes], origin: str, reading: Reading) -> bool:
    """Tell a table from prose."""
    with suppress(FedkinError):
        header = _layout(_Text(file, reading), origin, reading)[1]
        return len(header.names) > 1 and header.known > 0
    return False


def _layout(text: _Text, origin: str, reading: Reading) -> tuple[str, Header, bool]:
    """Return the separator that cuts the header into the most names, the header, and whether
    all names are quoted, with none for a column of row names.
    """
    found = {}
    for separator, sign in SEPARATORS.items():
        if header := _header(text.records(separator, origin, strict=False), reading):
            text.file.seek(0)
            line = [text.file.readline() for _ in range(header.line)][-1]
            quoted = text.decoded(line).strip() == sign.join(f'"{x}"' for x in header.names)
            if separator != "space" or quoted or reading.separator == "space":
                found[separator] = separator, header, quoted and all(header.names)
    if not found:
        raise grids.no_header(origin)
    if reading.separator in found and len(found[reading.separator][1].names) > 1:
        return found[reading.separator]
    return max(found.values(), key=lambda x: (x[1].known, len(x[1].names)))


def read_json_lines(file: IO[bytes], origin: str, reading: Reading) -> Table:
    text = _Text(file, reading)
    rows = (
        (line, {loose_key(_text(key)): _text(_value(x)) for key, x in row.items()})
        for line, row in json_lines.objects_in(map(text.decoded, text.file), origin, _JSON)
    )
    return replace(json_lines.table_of(rows, text.breaks + 1, origin), sparse=True)


def read_workbook(file: IO[bytes], origin: str, reading: Reading) -> Table:
    def text(cell: Any) -> str:
        if isinstance(cell, date) and 1899 <= cell.year <= first_year:
            cell = workbooks.elapsed(cell)
        elif isinstance(cell, date) and reading.date_cells == "swapped":
            cell = workbooks.swapped(cell)
        return _text(cell)

    def records(grid: Iterable[list[Any]]) -> Iterator[Record]:
        return ((line, [*map(text, row)]) for line, row in enumerate(grid, start=1))

    with workbooks.opened(file, origin) as (book, archive):
        first_year = sheet_xml.first_year(archive, file)
        _, header, grid = workbooks.read_sheet(
            book, archive, origin, reading, lambda top, *_: _header(records(top), reading)
        )
    rows = (row[: len(header.names)] for row in grid)  # beyond them lie notes
    return _below(records(rows), header, len(grid), origin)


def read_parquet(file: IO[bytes], origin: str, reading: Reading) -> Table:
    return from_cells(frames.parquet_columns(file, origin), origin)


def read_statistical(suffix: str, file: IO[bytes], origin: str, reading: Reading) -> Table:
    """Keep the codes. Whether a cell stands for its code or its label depends on the codebook."""
    unstated = statistical.is_unstated(suffix, file, origin, reading)
    stored = statistical.read_stored(suffix, file, origin, "latin1" if unstated else None)

    def text(cell: Any) -> Any:
        return decoded(cell, reading.encoding) if unstated and isinstance(cell, str) else cell

    columns, labels = [], {}
    for name, cells in stored.columns.items():
        kind = stored.kinds[name]
        times = None if kind == "string" else as_times(cells, stored.program, stored.formats[name])
        values = np.array(cells, np.float32) if kind == "float" else [*map(text, cells)]
        columns.append((text(name), values if times is None else times))
        if named := stored.labels.get(name):
            labels[text(name)] = {_text(text(code)): _text(text(x)) for code, x in named.items()}
    return replace(from_cells(columns, origin), value_labels=labels)


def read_npz(file: IO[bytes], origin: str, reading: Reading) -> Table:
    return bundles.from_npz(file, origin, lambda arrays, _: from_cells(arrays.items(), origin))


def read_leaf(file: IO[bytes], origin: str, reading: Reading) -> Table:
    text = _Text(file, reading)
    with bundles.in_leaf_format(origin):
        columns = bundles.leaf_columns(text.file)

    def cell(value: Any) -> Any:
        with suppress(TypeError, ValueError):
            if isinstance(value, list):
                return bundles.leaf_features([value])[0]
        return text.decoded(value) if isinstance(value, str) else value

    return from_cells(((name, [*map(cell, cells)]) for name, cells in columns.items()), origin)

"""Columns that come with types: Parquet files, DataFrames, and dicts of lists or arrays."""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress
from typing import IO, Any

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.formats.bundles import from_arrays
from data.formats.grids import by_name
from data.formats.objects import with_arrays
from data.reading import Reading
from data.tables.cells import TEXT, spell
from data.tables.labels import loose_key
from data.tables.limits import check_shape
from data.tables.table import Table


def from_columns(columns: Mapping[Any, Iterable[Any]], origin: str) -> Table:
    """Make a table from columns in memory, such as a dict of lists or a DataFrame."""
    return from_pairs(columns.items(), origin)


def named_columns(columns: Iterable[tuple[Any, Any]], origin: str) -> list[tuple[str, Any]]:
    pairs = [(str(name).strip(), values) for name, values in columns]
    if single := [name for name, x in pairs if isinstance(x, str) or not np.iterable(x)]:
        raise FedkinError(f"{single[0]!r} of {origin} is one value. Give each column as a list.")
    return pairs


def from_pairs(columns: Iterable[tuple[Any, Any]], origin: str) -> Table:
    pairs = named_columns(columns, origin)
    converted = [(name, _array(values)) for name, values in pairs]
    if len({array.shape[:1] for _, array in converted}) != 1:
        raise FedkinError(f"{origin} must be one or more columns of the same length.")
    arrays, faults = by_name(converted)
    table = from_arrays(arrays, origin)
    check_shape(len(table), len(arrays), origin)
    numbers_with_gaps = {
        loose_key(name) for name, x in pairs if arrays[name].dtype == TEXT and _typed(x)
    }
    levels = {
        name: tuple(map(text_of, x.dtype.categories))
        for name, x in pairs
        if hasattr(getattr(x, "dtype", None), "categories")
    }
    typed = table.typed | numbers_with_gaps
    return replace(table, typed=typed, faults=table.faults | faults, levels=levels)


def read_parquet(file: IO[bytes], origin: str, reading: Reading) -> Table:
    from pyarrow import parquet

    def table_of(columns: Iterable[tuple[str, Any]], origin: str) -> Table:
        return from_pairs(((name, _array(cells)) for name, cells in columns), origin)

    table = with_arrays(table_of, parquet_columns(file, origin), origin)
    stored = parquet.ParquetFile(file)
    described = (stored.schema_arrow.pandas_metadata or {}).get("columns", ())
    names = [x["field_name"] for x in described if x["pandas_type"] == "categorical"]
    names += [x.name for x in stored.schema_arrow if getattr(x.type, "ordered", False)]
    # pyarrow keeps the order of levels that are text, and gives numbers as a plain column.
    levels = {
        name.strip(): tuple(map(text_of, getattr(cells.combine_chunks(), "dictionary", ())))
        for name in names
        for cells in stored.read([name]).columns
    }
    return replace(table, form="Parquet", levels=levels)


def parquet_columns(file: IO[bytes], origin: str) -> list[tuple[str, Any]]:
    """Return each column as an array of numbers, or else as a list. A named index is a column."""
    import pyarrow
    from pyarrow import parquet, types

    def values(column: Any) -> Any:
        whole = types.is_integer(column.type) and not column.null_count
        if whole or types.is_floating(column.type):
            return np.asarray(column.to_numpy())
        try:
            return column.to_pylist()
        except (OverflowError, ValueError):  # Python's dates end in 9999
            return [value(column.slice(at, 1)) for at in range(len(column))]

    def value(cell: Any) -> Any:
        try:
            return cell.to_pylist()[0]
        except (OverflowError, ValueError):
            return str(cell.to_numpy()[0])

    try:
        stored = parquet.ParquetFile(file)
        # pandas saves an index with no name as a column.
        names = [x for x in stored.schema_arrow.names if not x.startswith("__index_level_")]
        check_shape(stored.metadata.num_rows, len(names), origin)
        columns = [(k, values(x)) for k in dict.fromkeys(names) for x in stored.read([k]).columns]
        # Of an index that counts in even steps, it saves just the range.
        for index in (stored.schema_arrow.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(index, dict) and index["name"] is not None:
                counted = np.arange(index["start"], index["stop"], index["step"])
                if len(counted) == stored.metadata.num_rows:
                    columns.append((index["name"], counted))
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise FedkinError(
            f"{origin} is not a Parquet file that can be opened ({error}). Save it again."
        ) from None
    return columns


def _array(values: Any) -> Array:
    """Convert a column to an array: of numbers, of vectors, or else of text."""
    dtype = getattr(values, "dtype", None)
    if getattr(values, "ndim", 1) > 1 or (isinstance(dtype, np.dtype) and dtype.kind in "biufT"):
        return np.asarray(values)
    cells = list(values)
    kinds = {*map(type, cells)}
    if kinds in ({bool}, {int}, {float}, {int, float}):
        return np.array(cells)
    if kinds & {list, np.ndarray} and (vectors := _vectors(cells)) is not None:
        return vectors
    return np.array([text_of(cell) for cell in cells], TEXT)


def _vectors(cells: list[Any]) -> Array | None:
    """Return None unless the rows hold numbers in one shape. A null or empty row's are missing."""
    known = np.array([*map(_is_filled, cells)])
    with suppress(TypeError, ValueError):
        rows = np.array([*compress(cells, known)] or [[]])
        if (
            known.all()
            and rows.dtype != object
            and (rows.dtype.kind in "biuf" or rows[0].size == 1)
        ):
            return rows
        vectors = np.full((len(cells), *rows.shape[1:]), np.nan)
        vectors[known] = rows.astype(np.float64)
        return vectors if vectors.size else None
    return None


def _is_filled(cell: Any) -> bool:
    if isinstance(cell, np.ndarray):
        return cell.size > 0
    return bool(cell if isinstance(cell, list) else text_of(cell))


def _typed(values: Iterable[Any]) -> bool:
    """Say whether all of a column's values are numbers or truth values, but for missing ones."""
    return all(isinstance(x, int | float | np.number | np.bool) or not text_of(x) for x in values)


def text_of(value: Any) -> str:
    """Return a cell as text, which is empty for any kind of missing value."""
    if isinstance(value, str | bytes):
        data = value if isinstance(value, bytes) else value.encode(errors="replace")
        return data.decode(errors="replace")
    if isinstance(value, np.timedelta64) and not np.isnat(value):
        return spell(float(value / np.timedelta64(1, "D")))
    # How None, NaN and pandas' missing values print.
    return "" if str(value) in ("None", "nan", "<NA>", "NaT") else str(value)

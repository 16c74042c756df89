"""Columns that come with types: Parquet files, DataFrames, and dicts of lists or arrays."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import IO, Any

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.formats.bundles import from_arrays
from data.formats.grids import refuse_repeats
from data.reading import Reading
from data.tables.cells import TEXT
from data.tables.labels import loose_key
from data.tables.limits import check_shape
from data.tables.table import Table


def from_columns(columns: Mapping[Any, Iterable[Any]], origin: str) -> Table:
    """Make a table from columns in memory, such as a dict of lists or a DataFrame."""
    pairs = [(str(name).strip(), values) for name, values in columns.items()]
    if single := [name for name, x in pairs if isinstance(x, str) or not np.iterable(x)]:
        raise FedkinError(f"{single[0]!r} of {origin} is one value. Give each column as a list.")
    refuse_repeats([name for name, _ in pairs], origin)
    arrays = {name: _array(values) for name, values in pairs}
    if len({array.shape[:1] for array in arrays.values()}) != 1:
        raise FedkinError(f"{origin} must be one or more columns of the same length.")
    table = from_arrays(arrays, origin)
    check_shape(len(table), len(arrays), origin)
    gappy = {loose_key(name) for name, x in pairs if arrays[name].dtype == TEXT and _typed(x)}
    return replace(table, typed=table.typed | gappy)


def read_parquet(file: IO[bytes], origin: str, reading: Reading) -> Table:
    import pyarrow
    from pyarrow import parquet

    def values(column: Any) -> Array:
        whole = pyarrow.types.is_integer(column.type) and not column.null_count
        plain = whole or pyarrow.types.is_floating(column.type)
        return np.asarray(column.to_numpy()) if plain else _array(column.to_pylist())

    try:
        stored = parquet.ParquetFile(file)
        # pandas saves an index with no name as a column.
        names = [x for x in stored.schema_arrow.names if not x.startswith("__index_level_")]
        check_shape(stored.metadata.num_rows, len(names), origin)
        refuse_repeats([name.strip() for name in names], origin)
        columns = {name: values(stored.read([name])[name]) for name in names}
    except (pyarrow.ArrowException, UnicodeDecodeError) as error:
        raise FedkinError(
            f"{origin} is not a Parquet file that can be opened ({error}). Save it again."
        ) from None
    return replace(from_columns(columns, origin), form="Parquet")


def _array(values: Any) -> Array:
    dtype = getattr(values, "dtype", None)
    if getattr(values, "ndim", 1) > 1 or (isinstance(dtype, np.dtype) and dtype.kind in "biufT"):
        return np.asarray(values)
    cells = list(values)
    if cells and all(isinstance(cell, list | np.ndarray) for cell in cells):
        if len({np.shape(cell) for cell in cells}) == 1:
            return np.array(cells)
    elif {*map(type, cells)} in ({bool}, {int}, {float}, {int, float}):
        return np.array(cells)
    return np.array([_text(cell) for cell in cells], TEXT)


def _typed(values: Iterable[Any]) -> bool:
    return all(isinstance(x, int | float | np.number | np.bool) or not _text(x) for x in values)


def _text(value: Any) -> str:
    if isinstance(value, str | bytes):
        data = value if isinstance(value, bytes) else value.encode(errors="replace")
        return data.decode(errors="replace")
    # How None, NaN and pandas' missing values print.
    return "" if str(value) in ("None", "nan", "<NA>", "NaT") else str(value)

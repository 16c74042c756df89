"""Files to tables. Nothing is converted here: `007` and `NA` arrive as they were written."""

import bz2
import csv
import gzip
import json
import lzma
import zlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np

from data.arrays import Array
from data.bundles import from_arrays, read_leaf, read_npz
from data.cells import TEXT
from data.errors import FedkinError, listing
from data.table import Table

#: Python strings are large, so rows are packed into arrays this many at a time.
_CHUNK = 20_000


def read_table(path: Path) -> Table:
    suffix, compression = _suffixes(path)
    if not (is_readable(path) or is_leaf(path)):
        raise FedkinError(f"{path} is not in a format that fedkin reads. Save it as {FORMATS}.")
    opener = _OPENERS.get(compression, open)
    try:
        if suffix == ".npz":
            return read_npz(path)
        with opener(path, "rt", encoding="utf-8-sig", newline="") as file:
            return _READERS[suffix](file, str(path))
    except FileNotFoundError:
        raise FedkinError(f"There is no file {path.absolute()}. Check the path.") from None
    except UnicodeDecodeError:
        raise FedkinError(f"{path} is not UTF-8 text. Save it again as UTF-8.") from None
    except (OSError, EOFError, lzma.LZMAError, zlib.error) as error:
        raise FedkinError(
            f"{path} cannot be read ({error}). Check that it is whole and that you may read it."
        ) from None


def is_readable(path: Path) -> bool:
    """Whether the file is in a format that can hold one site."""
    return _suffixes(path) == (".npz", "") or (_suffixes(path)[0] in _READERS and not is_leaf(path))


def is_leaf(path: Path) -> bool:
    return _suffixes(path)[0] == ".json"


def stem(path: Path) -> str:
    """Return the file's name without its format and compression: `a.b.csv.gz` is `a.b`."""
    return path.name[: -len("".join(_suffixes(path)))]


def from_columns(columns: Mapping[Any, Iterable[Any]], origin: str) -> Table:
    """Make a table from columns in memory, such as a dict of lists or a DataFrame."""
    arrays = {
        str(name).strip(): np.asarray(values)
        if getattr(values, "ndim", 1) > 1
        else np.array([_text(value) for value in values], dtype=TEXT)
        for name, values in columns.items()
    }
    if len({len(values) for values in arrays.values()}) != 1:
        raise FedkinError(f"{origin} must be one or more columns of the same length.")
    return from_arrays(arrays, origin)


def _text(value: Any) -> str:
    if isinstance(value, str):
        return value
    # How None, NaN and pandas' missing values print.
    return "" if str(value) in ("None", "nan", "<NA>", "NaT") else str(value)


def _suffixes(path: Path) -> tuple[str, str]:
    last = path.suffix.lower()
    return (Path(path.stem).suffix.lower(), last) if last in _OPENERS else (last, "")


def _read_csv(file: TextIO, origin: str) -> Table:
    records = _csv_records(file, origin)
    _, header = next(records, (0, []))
    names = _column_names(header, origin)
    blocks: list[Array] = [np.empty((0, len(names)), dtype=TEXT)]
    lines = []
    while chunk := list(islice(records, _CHUNK)):
        for line, record in chunk:
            if len(record) != len(names):
                raise FedkinError(
                    f"{origin}, line {line} has {len(record)} cells, but the header has "
                    f"{len(names)}. Correct the line; a cell with a comma needs double quotes."
                )
            lines.append(line)
        blocks.append(np.array([record for _, record in chunk], dtype=TEXT))
    columns = {
        name: np.concatenate([block[:, position] for block in blocks])
        for position, name in enumerate(names)
        if name  # a nameless column is a saved row index, or a trailing comma
    }
    return Table(origin, columns, np.array(lines, dtype=np.int64))


def _csv_records(file: TextIO, origin: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the records that are not blank lines, each with the line on which it starts."""
    csv.field_size_limit(2**31 - 1)  # a cell may hold a whole document
    reader, line = csv.reader(file, strict=True), 1
    try:
        for record in reader:
            if record:
                yield line, record
            line = reader.line_num + 1
    except csv.Error as error:
        raise FedkinError(
            f"{origin}, line {line} is not comma-separated text ({error}). Check its quotes."
        ) from None


def _column_names(header: list[str], origin: str) -> list[str]:
    names = [name.strip() for name in header]
    if not any(names):
        raise FedkinError(f"{origin} is empty. Give it a header line and rows, or remove it.")
    if len(names) == 1 and set(names[0]) & set(";\t|"):
        raise FedkinError(
            f"{origin} is not comma-separated: its header is {names[0][:60]!r}. "
            "Save it with commas between the cells and points in the numbers."
        )
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        raise FedkinError(f"{origin} has the column {listing(repeated)} twice. Rename one.")
    return names


def _read_json_lines(file: TextIO, origin: str) -> Table:
    records = {
        line: _json_record(text, f"{origin}, line {line}")
        for line, text in enumerate(file, start=1)
        if text.strip()
    }
    if not any(records.values()):
        raise FedkinError(f"{origin} is empty. Give it a JSON object a line, or remove it.")
    names = dict.fromkeys(name for record in records.values() for name in record)
    columns = {
        name: np.array([record.get(name, "") for record in records.values()], dtype=TEXT)
        for name in names
    }
    return Table(origin, columns, np.array(list(records), dtype=np.int64))


def _json_record(text: str, place: str) -> dict[str, str]:
    try:
        record = json.loads(text, parse_float=str, parse_int=str, parse_constant=str)
    except json.JSONDecodeError as error:
        raise FedkinError(f"{place} is not JSON ({error.msg}). Correct the line.") from None
    if not isinstance(record, dict):
        raise FedkinError(f"{place} is not a JSON object. Write one object a line.")
    return {
        # JSON can spell half a surrogate pair, which is not text.
        name.strip(): (value if isinstance(value, str) else json.dumps(value))
        .encode(errors="replace")
        .decode()
        for name, value in record.items()
        if value is not None
    }


_READERS: dict[str, Callable[[TextIO, str], Table]] = {
    ".csv": _read_csv,
    ".json": read_leaf,
    ".jsonl": _read_json_lines,
}
_OPENERS: dict[str, Callable[..., Any]] = {".bz2": bz2.open, ".gz": gzip.open, ".xz": lzma.open}
FORMATS = f".csv or .jsonl, plain or compressed ({', '.join(_OPENERS)}), or .npz"

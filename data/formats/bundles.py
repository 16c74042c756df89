"""Files that hold arrays, as researchers' data sets come: NumPy's npz and LEAF's JSON."""

import json
import math
import zlib
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import IO, Any
from zipfile import BadZipFile

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.formats.text_files import open_text
from data.reading import Reading
from data.tables.cells import LONGEST, TEXT
from data.tables.labels import loose_key
from data.tables.limits import check_bytes
from data.tables.table import GIVEN_SPLIT, Table

#: The column that names a row's site in a table from LEAF.
USER = "user"
_MOST_CHANNELS = 4


def read_npz(file: IO[bytes], origin: str, reading: Reading) -> Table:
    return from_npz(file, origin, from_arrays)


def from_npz(
    file: IO[bytes], origin: str, table_of: Callable[[dict[str, Array], str], Table]
) -> Table:
    """Make a column of each array. `x_train` and `x_test` are one column, `x`, and a split."""
    try:
        with np.lib.npyio.NpzFile(file) as archive:
            assert archive.zip is not None
            check_bytes(sum(member.file_size for member in archive.zip.infolist()), origin)
            arrays = dict(x for name in archive for x in _fields(name.strip(), archive[name]))
    except (ValueError, BadZipFile, zlib.error) as error:
        raise FedkinError(
            f"{origin} is not an npz file of numbers and text ({error}). "
            "Save it with numpy.savez, without Python objects."
        ) from None
    parts = {
        part: {k.removesuffix(f"_{part}"): x for k, x in arrays.items() if k.endswith(f"_{part}")}
        for part in ("train", "test")
    }
    if all(parts.values()) and sum(map(len, parts.values())) == len(arrays):
        table = join_split({part: table_of(members, origin) for part, members in parts.items()})
    else:
        table = table_of(arrays, origin)
    return replace(table, form="npz")


def read_leaf(file: IO[bytes], origin: str, reading: Reading) -> Table:
    """Return the columns `user`, `x` and `y`.

    An `x` is numbers or one text. Numbers are a grey image if they make a square of 8 x 8 or more.
    """
    text = open_text(file, origin, reading.encoding)
    with in_leaf_format(origin):
        users, x, y = leaf_columns(text.file).values()
        arrays = {"x": leaf_features(x), "y": np.array(y), USER: np.array(users)}
    if not users:
        raise FedkinError(f"{origin} has no rows. Add its users' rows, or remove it.")
    return from_arrays(arrays, origin)


def leaf_columns(file: IO[str]) -> dict[str, list[Any]]:
    """Return the cells of `user`, `x` and `y` as the JSON has them."""
    users = json.load(file)["user_data"].items()
    rows = [(user, *row) for user, own in users for row in zip(own["x"], own["y"], strict=True)]
    return {name: [row[at] for row in rows] for at, name in enumerate((USER, "x", "y"))}


@contextmanager
def in_leaf_format(origin: str) -> Iterator[None]:
    try:
        yield
    except (AttributeError, KeyError, TypeError, ValueError):
        raise FedkinError(
            f"{origin} is not in LEAF's format: a JSON object whose `user_data` gives each user's "
            "lists `x` and `y`, equally long and with rows of one length. Save other JSON as "
            ".jsonl, a row a line."
        ) from None


def from_arrays(arrays: Mapping[str, Array], origin: str) -> Table:
    """Make a table of arrays. One value a row is a plain column, more a vector or an image."""
    lengths = {name: array.shape[:1] for name, array in arrays.items()}
    if len(set(lengths.values())) != 1 or () in lengths.values():
        shapes = listing(f"{name} {array.shape}" for name, array in arrays.items())
        raise FedkinError(
            f"Each array of {origin} needs one entry for every row, and it holds "
            f"{shapes or 'none'}. Keep only arrays of one length."
        )
    columns = {name: _column(name, array, origin) for name, array in arrays.items()}
    typed = frozenset(loose_key(name) for name, x in arrays.items() if x.dtype.kind in "biuf")
    return Table(origin, columns, np.arange(1, len(next(iter(columns.values()))) + 1), typed=typed)


def stack(tables: Sequence[Table], origin: str) -> Table:
    """Put the rows of tables one after another."""
    first, *others = ({name: x.shape[1:] for name, x in t.columns.items()} for t in tables)
    for table, shapes in zip(tables[1:], others, strict=True):
        if shapes != first:
            raise FedkinError(
                f"The rows of {table.origin} have the shapes {shapes}, unlike {first} before "
                "them. Give all rows the same arrays and shapes."
            )
    columns = {name: np.concatenate([table[name] for table in tables]) for name in first}
    lines = np.arange(1, sum(map(len, tables)) + 1)
    return replace(tables[0], origin=origin, columns=columns, lines=lines)


def join_split(parts: Mapping[str, Table]) -> Table:
    """Join the tables `train` and `test` into one that remembers its split."""
    table = stack(list(parts.values()), parts["train"].origin)
    uses = np.repeat(np.array(list(parts), dtype=TEXT), [len(part) for part in parts.values()])
    return replace(table, columns=table.columns | {GIVEN_SPLIT: uses})


def _fields(name: str, array: Any) -> Iterator[tuple[str, Array]]:
    """Yield an array, or each field of an array of records. A field keeps the array's split."""
    array = np.asarray(array)
    split = next((part for part in ("_train", "_test") if name.endswith(part)), "")
    for field in array.dtype.names or ():
        yield from _fields(field.strip() + split, array[field])
    if not array.dtype.names:
        yield name, array


def _column(name: str, array: Array, origin: str) -> Array:
    """Convert an array to a table's column: text, float64, vectors or images."""
    if math.prod(array.shape[1:]) == 1:
        if array.dtype.kind in "SV":
            cells = (cell.decode(errors="replace") for cell in array.ravel().tolist())
            return np.array([*cells], TEXT)
        if array.dtype.kind == "m":
            return np.asarray(array.ravel().astype("m8[us]") / np.timedelta64(1, "D"))
        # A narrower float is the decimal number that it prints as.
        exact = array.dtype.kind in "iu" or array.dtype == np.float64
        if exact and not (abs(array.astype(np.float64)) >= LONGEST).any():
            return array.ravel().astype(np.float64)
        with np.errstate(invalid="ignore"):  # as NumPy says of a half float's NaN
            return array.ravel().astype(TEXT)
    if array.dtype.kind not in "biuf" or 0 in array.shape[1:]:
        raise FedkinError(
            f"The array {name!r} of {origin} has the shape {array.shape} and holds no numbers. "
            "Give each row numbers, or a single text."
        )
    return channels_last(array)


def channels_last(array: Array) -> Array:
    """Move the channels of images to the last axis, if they seem to come first.

    They do if the first axis of an image has at most `_MOST_CHANNELS` entries, and the last more.
    """
    if array.ndim == 4 and array.shape[1] <= _MOST_CHANNELS < array.shape[3]:
        return np.ascontiguousarray(np.moveaxis(array, 1, -1))
    return array


def leaf_features(rows: list[Any]) -> Array:
    if rows and isinstance(rows[0], str):
        return np.array(rows, dtype=TEXT)
    x = np.array(rows, dtype=np.float32)
    side = math.isqrt(x.shape[-1])
    return x.reshape(-1, side, side) if x.ndim == 2 and side >= 8 and side**2 == x.shape[1] else x

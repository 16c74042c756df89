"""JSON Lines: an object a line."""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import IO

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.formats.text_files import open_text
from data.reading import Reading
from data.tables.cells import TEXT
from data.tables.limits import check_shape
from data.tables.table import Table

_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(file: IO[bytes], origin: str, reading: Reading) -> Table:
    """Read a column for each key. A row that lacks the key has an empty cell."""
    text = open_text(file, origin, reading.encoding)
    rows = (
        (line, {_text(key).strip(): _text(x) for key, x in row.items()})
        for line, row in objects_in(text.file, origin, _DECODER)
    )
    table = table_of(rows, text.breaks + 1, origin)
    if not table.columns:
        raise FedkinError(f"{origin} is empty. Give it a JSON object a line, or remove it.")
    return replace(table, form=f"JSON Lines, {text.encoding}")


def objects_in(
    lines: Iterable[str], origin: str, decoder: json.JSONDecoder
) -> Iterator[tuple[int, Json]]:
    """Yield each line's number and its object, and refuse a line that holds anything else."""
    for line, text in enumerate(lines, start=1):
        if not text.strip():
            continue
        try:
            row = decoder.decode(text)
        except (json.JSONDecodeError, RecursionError) as error:
            cause = getattr(error, "msg", "it is nested too deeply")
            raise FedkinError(
                f"{origin}, line {line} is not JSON ({cause}). Correct the line."
            ) from None
        if not isinstance(row, dict):
            raise FedkinError(
                f"{origin}, line {line} is not a JSON object. Write one object a line."
            )
        yield line, row


def table_of(rows: Iterable[tuple[int, Json]], max_rows: int, origin: str) -> Table:
    """Make a table of numbered rows, each with its cells by name."""
    columns = defaultdict[str, Array](lambda: np.zeros(max_rows, TEXT))
    lines: list[int] = []
    for at, (line, row) in enumerate(rows):
        check_shape(max_rows, len(columns) + len(row.keys() - columns.keys()), origin)
        for name, cell in row.items():
            columns[name][at] = cell
        lines.append(line)
    return Table(origin, {k: x[: len(lines)] for k, x in columns.items()}, np.array(lines, int))


def _text(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    # JSON can spell half a surrogate pair, which is not text.
    return text if text.isascii() else text.encode(errors="replace").decode()

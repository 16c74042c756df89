"""JSON Lines: an object a line."""

import json
from itertools import islice
from typing import IO

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.formats.text_files import open_text
from data.reading import Reading
from data.tables.cells import TEXT
from data.tables.limits import check_shape
from data.tables.table import Table

_CHUNK = 5000
_DECODER = json.JSONDecoder(parse_float=str, parse_int=str, parse_constant=str)


def read_json_lines(file: IO[bytes], origin: str, reading: Reading) -> Table:
    """Read a column for each key. A row that lacks the key has an empty cell."""
    text = open_text(file, origin, reading.encoding)
    numbered = ((at, line) for at, line in enumerate(text.file, start=1) if line.strip())
    columns: dict[str, Array] = {}
    lines: list[int] = []
    while chunk := {at: _record(x, f"{origin}, line {at}") for at, x in islice(numbered, _CHUNK)}:
        names = dict.fromkeys(name for record in chunk.values() for name in record)
        check_shape(text.breaks, len(columns.keys() | names), origin)
        columns |= {name: np.zeros(text.breaks + 1, TEXT) for name in names if name not in columns}
        for name in names:
            cells = [record.get(name, "") for record in chunk.values()]
            columns[name][len(lines) : len(lines) + len(chunk)] = cells
        lines += chunk
    if not columns:
        raise FedkinError(f"{origin} is empty. Give it a JSON object a line, or remove it.")
    columns = {name: cells[: len(lines)] for name, cells in columns.items()}
    return Table(origin, columns, np.array(lines), f"JSON Lines, {text.encoding}")


def _record(text: str, place: str) -> dict[str, str]:
    record = object_in(text, place, _DECODER)
    return {_text(name).strip(): _text(value) for name, value in record.items()}


def object_in(text: str, place: str, decoder: json.JSONDecoder) -> Json:
    """Parse one line, and refuse it unless it is a JSON object."""
    try:
        record = decoder.decode(text)
    except (json.JSONDecodeError, RecursionError) as error:
        cause = getattr(error, "msg", "it is nested too deeply")
        raise FedkinError(f"{place} is not JSON ({cause}). Correct the line.") from None
    if not isinstance(record, dict):
        raise FedkinError(f"{place} is not a JSON object. Write one object a line.")
    return record


def _text(value: object) -> str:
    text = value if isinstance(value, str) else "" if value is None else json.dumps(value)
    # JSON can spell half a surrogate pair, which is not text.
    return text if text.isascii() else text.encode(errors="replace").decode()

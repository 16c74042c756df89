"""Named columns of cells, kept as text until the sites have agreed what they mean."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NoReturn, Self

import numpy as np

from data.arrays import Array
from data.cells import TEXT, parse_numbers
from data.errors import FedkinError, listing, suggestion

#: The column in which a reader keeps the split that a data set comes with: `train` or `test`.
GIVEN_SPLIT = "(split)"


@dataclass(frozen=True)
class Table:
    origin: str
    """The file or set, for messages."""
    columns: dict[str, Array]
    """Text of shape (rows,), or numbers: vectors (rows, length) or images (rows, height, ...)."""
    lines: Array
    """Where each row stands in its origin, for messages."""
    _parsed: dict[str, tuple[Array, Array]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Array:
        self.require(name, "Add it to the file.")
        return self.columns[name]

    def cells(self, name: str) -> Array:
        """Return a column that must have one value a row."""
        if self[name].ndim > 1:
            raise FedkinError(
                f"The array {name!r} of {self.origin} has the shape {self[name].shape}, but is "
                "used as a plain column. Give it one value a row, or name another."
            )
        return self[name]

    def require(self, name: str, remedy: str) -> None:
        if name not in self.columns:
            raise FedkinError(
                f"{self.origin} has no column {name!r}; it has {listing(self.columns)}."
                f"{suggestion(name, self.columns)} {remedy}"
            )

    def refuse(self, name: str, where: Array, complaint: str) -> NoReturn:
        """Raise an error about the first cell of column `name` that `where` marks."""
        row = int(np.argmax(where))
        cell = self[name][row]
        raise FedkinError(
            f"{self.origin}, line {self.lines[row]}, column {name!r}: "
            f"{repr(cell[:60]) if cell else 'an empty cell'} {complaint}"
        )

    def parsed(self, name: str) -> tuple[Array, Array]:
        """Return `parse_numbers` of a column. It is slow, so tables taken from this inherit it."""
        if name not in self._parsed:
            self._parsed[name] = parse_numbers(self.cells(name))
        return self._parsed[name]

    def numbers(self, name: str, remedy: str = "") -> Array:
        """Return a column's numbers, with NaN where one is missing."""
        values, words = self.parsed(name)
        if words.any():
            remedy = remedy or "Correct it or, if it marks a missing value, add it to data.missing."
            self.refuse(name, words, f"is not a number. {remedy}")
        return values

    def take(self, rows: Array) -> Self:
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        part = replace(self, columns=columns, lines=self.lines[rows])
        part._parsed.update({k: (x[rows], words[rows]) for k, (x, words) in self._parsed.items()})
        return part

    def cleaned(self, missing: Sequence[str] = ()) -> Self:
        """Strip spaces, and empty the cells that hold one of the `missing` marks."""
        columns = {
            name: _blank(np.strings.strip(cells), [m.removeprefix(f"{name}:") for m in missing])
            for name, cells in self.columns.items()
            if cells.dtype == TEXT
        }
        return replace(self, columns=self.columns | columns)

    def digest(self) -> str:
        """Return a hash of the content, whatever the order of the columns."""
        digest = hashlib.sha256()
        for name, cells in sorted(self.columns.items()):
            digest.update(json.dumps(name).encode())
            text = cells.dtype == TEXT
            digest.update(json.dumps(cells.tolist()).encode() if text else cells.tobytes())
        return digest.hexdigest()


def _blank(cells: Array, marks: list[str]) -> Array:
    if not marks:
        return cells
    marked = np.array(marks, dtype=TEXT)
    missing = np.isin(cells, marked)
    numbers = parse_numbers(marked)[0]
    if not np.isnan(numbers).all():  # so that the mark 0 finds 0.0
        missing |= np.isin(parse_numbers(cells)[0], numbers)
    return np.where(missing, "", cells)

"""A file's rows as named columns."""

import hashlib
import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, NamedTuple, NoReturn, Self, TypeAlias

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing, suggestion
from data.encoders.encoder import Encoder
from data.pictures import pictures_in
from data.tables.cells import TEXT, parse_numbers, parse_times, per_value, spell
from data.tables.labels import loose_key, respelling

#: The column in which a reader keeps the split that a data set comes with: `train` or `test`.
GIVEN_SPLIT = "(split)"
#: Spreadsheets, Stata and R each count from another day, so a serial number is never converted.
SERIAL_NUMBERS = (
    "If dates were saved as serial numbers, give the column a date format and save the file again."
)


Readings: TypeAlias = tuple[str | None, str | None]


class Notation(NamedTuple):
    """A kind of cell that can be read in two `ways`, and the `setting` that says which."""

    setting: str
    ways: tuple[str, str]
    read: Callable[[str], Readings]


class Doubt(NamedTuple):
    """The cells of a column that can be read in two ways."""

    rows: Array
    notation: Notation


class Suspicion(NamedTuple):
    """A column that may be misread. Its `kind` names a check of `data.checks`."""

    kind: str
    values: tuple[str, ...] = ()


@dataclass(frozen=True)
class Table:
    """A file's rows as named columns, with what its reader has noted about them."""

    origin: str
    """The file or set, for messages."""
    columns: dict[str, Array]
    """Text or float64 of shape (rows,); vectors (rows, length); or images (rows, height, ...),
    which may be files: see `data.pictures`."""
    lines: Array
    """Where each row stands in its origin, for messages."""
    form: str = ""
    """How the file was read, for the user to check."""
    points: bool = True
    """Whether its format suggests that `1.234` has a decimal point."""
    typed: frozenset[str] = frozenset()
    """The loose keys of the columns that came as numbers or truth values, and not as text."""
    shown: dict[str, frozenset[int]] = field(default_factory=dict)
    """By loose key, the decimal marks in the text of columns that the reader made numbers of."""
    doubts: dict[str, Doubt] = field(default_factory=dict)
    faults: dict[str, str] = field(default_factory=dict)
    """The columns that stop a run if it uses them, each with the cause and a remedy."""
    suspicions: dict[str, Suspicion] = field(default_factory=dict)
    """Those that only the cells as they were written show, by column."""
    gaps: dict[int, int] = field(default_factory=dict)
    """The empty lines between rows, each with its number of cells."""
    levels: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """The columns that the file declares to be categories, with their levels in its order."""
    excluded: tuple[int, ...] = ()
    """The number of rows that each condition of `data.where` has taken out."""
    unselected: "Table | None" = None
    """The columns that `data.where` reads, with the rows that it excluded too, for the checks."""
    encoder: Encoder | None = None
    """The encoder that the table's holder has chosen. A schema only confirms its hash."""
    value_labels: dict[str, dict[str, str]] = field(default_factory=dict)
    """For a private run, as are the next three fields: by column, the label of each code."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """For each column that came as lists, their commonest shape."""
    ways: frozenset[str] = frozenset()
    """The ways to read numbers and dates that the settings name, such as `comma`."""
    sparse: bool = False
    """Whether it has a column only if some row does, as in JSON Lines."""
    _parsed: dict[str, tuple[Array, Array]] = field(default_factory=dict, init=False, repr=False)

    def __len__(self) -> int:
        return len(self.lines)

    def __getitem__(self, name: str) -> Array:
        """Return a column's text, or its vectors or images."""
        cells = self._column(name)
        numbers = cells.ndim == 1 and cells.dtype != TEXT
        return np.array([*map(spell, cells.tolist())], TEXT) if numbers else cells

    def cells(self, name: str) -> Array:
        """Return the text of a column that must have one value a row."""
        self._plain(name)
        return self[name]

    def labels(self, name: str) -> Array:
        """Return a column's text, with any `value_labels` in place of their codes."""
        labels = self.value_labels.get(name)
        return per_value(self[name], lambda x: labels.get(x, x), TEXT) if labels else self[name]

    def require(self, name: str, remedy: str) -> None:
        if name not in self.columns:
            raise FedkinError(
                f"{self.origin} has no column {name!r}; it has {listing(self.columns)}."
                f"{suggestion(name, self.columns)} {remedy}"
            )

    def refuse(self, name: str, where: Array, complaint: str, discreet: str = "") -> NoReturn:
        """Raise an error about the first cell of column `name` that `where` marks.

        A complaint that gives the cell away needs a `discreet` form.
        """
        row = int(np.argmax(where))
        cell = self.columns[name][row]
        cell = cell if isinstance(cell, str) else spell(float(cell))
        place = f"{self.origin}, line {self.lines[row]}, column {name!r}:"
        raise FedkinError(
            f"{place} {repr(cell[:60]) if cell else 'an empty cell'} {complaint}",
            f"{place} the cell {discreet or complaint}",
        )

    def parsed(self, name: str) -> tuple[Array, Array]:
        """Return `parse_numbers` of a column. It is slow, so tables taken from this inherit it."""
        if (cells := self._plain(name)).dtype != TEXT:
            return cells, np.isinf(cells)
        if name not in self._parsed:
            self._parsed[name] = parse_numbers(cells)
        return self._parsed[name]

    def numbers(self, name: str, remedy: str = "") -> Array:
        """Return a column's numbers, with NaN where one is missing."""
        return self._without_words(name, self.parsed(name), "a number", remedy)

    def has_dates(self, name: str) -> bool:
        """Whether a column has dates, and nothing else."""
        return bool(self.parsed(name)[1].any() and not parse_times(self[name])[1].any())

    def times(self, name: str, remedy: str = "") -> Array:
        """Return a column's dates in seconds, with NaN where one is missing."""
        parsed = parse_times(self.cells(name))
        if parsed[1].any() and not self.parsed(name)[1][parsed[1].argmax()]:
            remedy = f"If it marks a missing value, add it to data.missing. {SERIAL_NUMBERS}"
        return self._without_words(name, parsed, "a date", remedy)

    def take(self, rows: Array) -> Self:
        """Return the table of these rows."""
        if rows.dtype == bool and rows.all():
            return self
        columns = {name: cells[rows] for name, cells in self.columns.items()}
        doubts = {name: Doubt(mask[rows], way) for name, (mask, way) in self.doubts.items()}
        part = replace(self, columns=columns, lines=self.lines[rows], doubts=doubts)
        part._parsed.update({k: (x[rows], words[rows]) for k, (x, words) in self._parsed.items()})
        return part

    def renamed(self, wanted: Iterable[str]) -> Self:
        """Spell the columns as `wanted` does, where only case or spaces differ."""
        names = respelling(self.columns, wanted)
        if all(old == new for old, new in names.items()):
            return self
        keys = "columns", "doubts", "faults", "suspicions", "levels", "value_labels", "shapes"
        by_column: dict[str, Any] = {
            key: {names.get(name, name): x for name, x in getattr(self, key).items()}
            for key in keys
        }
        return replace(self, **by_column)

    @property
    def unsound(self) -> set[str]:
        """The columns that may stop a run."""
        return self.doubts.keys() | self.faults.keys()

    def unchecked(self) -> Self:
        """Return the table with no column that stops a run."""
        return replace(self, doubts={}, faults={})

    def with_blanks(self, names: Iterable[str]) -> Self:
        """Add an empty column for each of these that the table lacks."""
        blanks = dict.fromkeys(names, np.full(len(self), "", TEXT))
        return replace(self, columns=blanks | self.columns)

    def digest(self) -> str:
        """Return a hash of the content, whatever the order and case of the columns."""
        digest = hashlib.sha256()
        for name, key in _in_order(tuple(self.columns)):
            digest.update(key)
            text = (cells := self.columns[name]).dtype == TEXT
            said = cells.tolist() if text else [x.content for x in pictures_in(cells)]
            digest.update(json.dumps(said).encode() if text or said else cells.tobytes())
        return digest.hexdigest()

    def _column(self, name: str) -> Array:
        """Return a column as it is stored, or refuse it if it has a fault or an ambiguous cell."""
        self.require(name, "Add it to the file.")
        if fault := self.faults.get(name):
            raise FedkinError(
                f"The column {name!r} of {self.origin} {fault}, or leave it out with data.ignore."
            )
        if (doubt := self.doubts.get(name)) and doubt.rows.any():
            setting, ways, read = doubt.notation
            first, second = read(self.columns[name][doubt.rows.argmax()])
            self.refuse(
                name,
                doubt.rows,
                f"may be {first} or {second}, and the file does not show which. Set "
                f"data.{setting}={ways[0]} for the first, or data.{setting}={ways[1]}.",
                f"can be read in two ways. Set data.{setting}={ways[0]} or {ways[1]}.",
            )
        return self.columns[name]

    def _plain(self, name: str) -> Array:
        if (cells := self._column(name)).ndim > 1:
            raise FedkinError(
                f"The array {name!r} of {self.origin} has rows of the shape {cells.shape[1:]}, but "
                "is used as a plain column. Give it one value a row, or name another."
            )
        return cells

    def _without_words(
        self, name: str, parsed: tuple[Array, Array], kind: str, remedy: str
    ) -> Array:
        values, words = parsed
        if words.any():
            remedy = remedy or "Correct it or, if it marks a missing value, add it to data.missing."
            self.refuse(name, words, f"is not {kind}. {remedy}")
        return values


@lru_cache(maxsize=16)
def _in_order(names: tuple[str, ...]) -> list[tuple[str, bytes]]:
    """Return the names with their part in a digest, as format 1 has it. Most sites agree."""
    keyed = sorted((loose_key(name, any_width=False), name) for name in names)
    return [(name, json.dumps(key).encode()) for key, name in keyed]

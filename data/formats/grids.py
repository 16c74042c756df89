"""From the rows of a text file or a sheet to a table: where the header is, and what lies below."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import islice
from statistics import median_low
from typing import NamedTuple, TypeAlias

import numpy as np

from base.errors import FedkinError, listing
from data.cleaning.notation import NUMBERS
from data.reading import Reading
from data.tables.cells import NOT_AVAILABLE, TEXT
from data.tables.labels import loose_key
from data.tables.limits import check_shape
from data.tables.table import Table

#: A row that is not empty, and the line on which it starts.
Record: TypeAlias = tuple[int, list[str]]

#: So many rows show how a file is laid out.
HEAD = 100
#: Python strings are large, so they are packed into arrays about this many at a time.
_CHUNK = 20_000


class Header(NamedTuple):
    line: int
    names: list[str]
    """Up to the last that is not empty."""
    known: int
    """How many of them were expected."""
    fit: float
    """The share of the rows below that fit it."""

    @property
    def regular(self) -> bool:
        return self.fit >= 0.5


def filled(records: Iterable[Record]) -> Iterator[Record]:
    return (record for record in records if "".join(record[1]).strip())


def find_header(head: Sequence[Record], reading: Reading) -> Header | None:
    """Return the first row with the most expected names, of those as wide as the rows below."""
    expected, reaches = set(map(loose_key, reading.names)), [_reach(cells) for _, cells in head]
    best: Header | None = None
    for at, (line, cells) in enumerate(head):
        names, below = [_name(cell) for cell in cells[: reaches[at]]], head[at + 1 :]
        known = len(expected & set(map(loose_key, names)))
        if best and (known, True) <= (best.known, best.regular):
            continue  # with thousands of small files, weighing every row would take most of a run
        if reading.header:
            suits = line == int(reading.header)
        else:
            usual = median_low(reaches[at + 1 :] or [0])
            # A header with expected names may lack a name or two. The rows then say so.
            least = min(usual, 2) if known else usual
            wide = 2 * sum(map(bool, names)) >= usual and len(names) >= least
            suits = wide and (not at or known > 0 or not any(map(_is_number, names)))
        if suits:
            fitting = sum(_fits(cells, len(names)) for _, cells in below)
            header = Header(line, names, known, fitting / len(below) if below else 1)
            if not best or (known, header.regular) > (best.known, best.regular):
                best = header
            if best.regular and best.known == len(expected):
                break
    return best


def assemble(records: Iterable[Record], header: Header, most: int, origin: str) -> Table:
    """Return the rows below the header, of which there are at `most` so many.

    A column with no name, as a saved index is, is left out.
    """
    names, width = header.names, len(header.names)
    check_shape(most, width, origin)
    refuse_repeats(names, origin)
    if all(map(_is_number, names)) and not header.known and not "".join(names).isdecimal():
        raise no_header(origin)
    # Files that were put together repeat their header.
    top, second = header.line, names[1:2] or None
    rows = (x for x in records if x[0] > top and not (x[1][1:2] == second and _names(x[1], names)))
    # Joining parts at the end would hold the table twice.
    columns = {name: np.empty(most, TEXT) for name in names if name}
    lines: list[int] = []
    while chunk := list(islice(rows, _CHUNK // width + 1)):
        for line, cells in chunk:
            if len(cells) != width and not _fits(cells, width):
                raise FedkinError(
                    f"{origin}, line {line} has {max(_reach(cells), min(len(cells), width))} "
                    f"cells, but the header in line {header.line} names {width}. Correct the line "
                    "(a cell that holds the separator needs double quotes), or set data.header."
                )
        for name, column in zip(names, zip(*[x for _, x in chunk], strict=False), strict=False):
            if name:
                columns[name][len(lines) : len(lines) + len(chunk)] = column
        lines += [line for line, _ in chunk]
    table = Table(origin, {k: x[: len(lines)] for k, x in columns.items()}, np.array(lines, int))
    _refuse_units(table)
    return table


def refuse_repeats(names: Sequence[str], origin: str) -> None:
    counts: Mapping[str, int] = Counter(filter(None, names))
    if repeated := [name for name, count in counts.items() if count > 1]:
        raise FedkinError(f"{origin} has the column {listing(repeated)} twice. Rename one.")


def no_header(origin: str) -> FedkinError:
    return FedkinError(
        f"No line at the top of {origin} names all its columns. "
        "Add the names, or set data.header to their line's number."
    )


def _name(cell: str) -> str:
    return cell.replace("\ufeff", "").strip()


def _names(cells: list[str], names: list[str]) -> bool:
    return [*map(_name, cells[: len(names)])] == names


def _is_number(cell: str) -> bool:
    return any(NUMBERS.read(cell))


def _reach(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    return next((at for at in range(len(cells), 0, -1) if cells[at - 1].strip()), 0)


def _fits(cells: list[str], width: int) -> bool:
    return _reach(cells) <= width <= len(cells)


def _refuse_units(table: Table) -> None:
    """A second header has no number, and words at the top of the columns of numbers."""
    if len(table) < 3 or any(_is_number(x[0].strip()) for x in table.columns.values()):
        return
    heads = {name: np.strings.strip(x[:HEAD]).tolist() for name, x in table.columns.items()}
    numeric = [x for x, head in heads.items() if all(map(_is_number, filter(None, head[1:])))]
    worded = [x for x in numeric if any(heads[x][1:]) and heads[x][0].lower() not in NOT_AVAILABLE]
    if len(worded) > 1:
        table.refuse(worded[0], np.ones(1), "looks like a unit or a second header. Remove the row.")

"""From the rows of a text file or a sheet to a table: where the header is, and what lies below."""

from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from statistics import median_low
from typing import NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from data.checks.further_headers import refuse_further_headers
from data.reading import Reading
from data.tables.cells import TEXT
from data.tables.labels import loose_key
from data.tables.limits import check_shape
from data.tables.notation import is_number
from data.tables.table import Table

#: The line on which a row starts, and its cells.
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
    last: int
    """The line after which the rows begin."""
    row_names: bool
    """Whether each row has one more cell in front, as R writes."""

    @property
    def regular(self) -> bool:
        return self.fit >= 0.5


def filled(records: Iterable[Record]) -> Iterator[Record]:
    """Yield the rows that are not empty."""
    return (record for record in records if "".join(record[1]).strip())


def find_header(head: Sequence[Record], reading: Reading) -> Header | None:
    """Return the first row with the most expected names, of those as wide as the rows below."""
    expected, reaches = set(map(loose_key, reading.names)), [_reach(cells) for _, cells in head]
    first, _, last = reading.header.partition("-")
    best: Header | None = None
    for at, (line, cells) in enumerate(head):
        names, below = names_in(cells), head[at + 1 :]
        known = len(expected & set(map(loose_key, names)))
        if best and (known, True) <= (best.known, best.regular):
            continue  # with thousands of small files, weighing every row would take most of a run
        row_names = len(names) == len(cells) and _have_row_names(below, len(names), known)
        if first:
            suits = line == int(first)
        elif row_names and (known or (not at and len(names) > 1)):
            suits = True
        else:
            usual = median_low(reaches[at + 1 :] or [0])
            # A header with expected names may lack a name or two. The rows then say so.
            min_names = min(usual, 2) if known else usual
            wide = 2 * sum(map(bool, names)) >= usual and len(names) >= min_names
            suits = wide and (not at or known > 0 or not any(map(is_number, names)))
        if suits:
            fitting = sum(_fits(cells, len(names) + row_names) for _, cells in below)
            fit = fitting / len(below) if below else 1
            header = Header(line, names, known, fit, int(last or line), row_names)
            if not best or (known, header.regular) > (best.known, best.regular):
                best = header
            if best.regular and best.known == len(expected):
                break
    return best


def assemble(
    records: Iterable[Record], header: Header, max_rows: int, origin: str, reading: Reading
) -> Table:
    """Return the rows below the header, of which there are at most `max_rows`."""
    names, gaps = header.names, dict[int, int]()
    if all(map(is_number, names)) and not header.known and not "".join(names).isdecimal():
        raise no_header(origin)
    pairs, lines = columns_of(rows_below(records, header, gaps), header, max_rows, origin)
    named, faults = by_name(pairs)
    between_rows = {at: x for at, x in gaps.items() if len(lines) and header.last < at < lines[-1]}
    table = Table(origin, named, lines, faults=faults, gaps=between_rows)
    refuse_further_headers(table, header.line, reading)
    return table


def columns_of(
    rows: Iterator[Record], header: Header, max_rows: int, origin: str
) -> tuple[list[tuple[str, Array]], Array]:
    """Return the named columns and the rows' lines. One with no name, as an index, is left out."""
    places = ["", *header.names] if header.row_names else header.names
    check_shape(max_rows, width := len(places), origin)
    # Joining parts at the end would hold the table twice.
    columns = {at: np.empty(max_rows, TEXT) for at, name in enumerate(places) if name}
    lines: list[int] = []
    while chunk := list(islice(rows, _CHUNK // width + 1)):
        for line, cells in chunk:
            if len(cells) != width and not _fits(cells, width):
                raise FedkinError(
                    f"{origin}, line {line} has {max(_reach(cells), min(len(cells), width))} "
                    f"cells, but the header in line {header.line} names {len(header.names)}. "
                    "Correct the line (a cell that holds the separator needs quotes), or set "
                    "data.header."
                )
        for at, column in enumerate(islice(zip(*[x for _, x in chunk], strict=False), width)):
            if at in columns:
                columns[at][len(lines) : len(lines) + len(chunk)] = column
        lines += [line for line, _ in chunk]
    return [(places[at], x[: len(lines)]) for at, x in columns.items()], np.array(lines, int)


def rows_below(records: Iterable[Record], header: Header, gaps: dict[int, int]) -> Iterator[Record]:
    """Yield the rows below the header. Empty lines and repeats of the header go to `gaps`."""
    names, second = header.names, header.names[1:2] or None
    for line, cells in records:
        # Comparing one cell first is far quicker.
        repeat = cells[1:2] == second and [*map(_name, cells[: len(names)])] == names
        if line <= header.last or repeat or not "".join(cells).strip():
            gaps[line] = len(cells)
        else:
            yield line, cells


def by_name(columns: Iterable[tuple[str, Array]]) -> tuple[dict[str, Array], dict[str, str]]:
    """Return the columns and their faults. A name may repeat if only one has anything to say."""
    named: dict[str, Array] = {}
    faults = {}
    for name, cells in columns:
        if name not in named or _is_empty(named[name]):
            named[name] = cells
        elif not (_is_empty(cells) or np.array_equal(cells, named[name])):
            faults[name] = "is there twice, with different cells. Rename one"
    return named, faults


def no_header(origin: str) -> FedkinError:
    return FedkinError(
        f"No line at the top of {origin} names all its columns. "
        "Add the names, or set data.header to their line's number."
    )


def names_in(cells: list[str]) -> list[str]:
    """Return a header's names, up to the last that is not empty."""
    return [_name(cell) for cell in cells[: _reach(cells)]]


def _name(cell: str) -> str:
    return cell.replace("\ufeff", "").strip()


def _reach(cells: list[str]) -> int:
    """Count the cells up to the last that is not empty."""
    reach = len(cells)
    while reach and not cells[reach - 1].strip():
        reach -= 1
    return reach


def _fits(cells: list[str], width: int) -> bool:
    return _reach(cells) <= width <= len(cells)


def _is_empty(cells: Array) -> bool:
    if cells.dtype == TEXT:
        return not any(map(str.strip, cells))
    return cells.dtype.kind == "f" and bool(np.isnan(cells).all())


def _have_row_names(rows: Sequence[Record], width: int, known: int) -> bool:
    """Say whether each row has a cell in front that the header lacks, as R writes them."""
    if len(rows) < 3 or any(len(cells) != width + 1 for _, cells in rows):
        return False
    # Otherwise the line may be a title, and the first of these the header.
    if not (rows[0][1][0].isdecimal() or (known and any(map(is_number, rows[0][1])))):
        return False
    return len({x[0] for _, x in rows}) == len(rows) and any(x[-1].strip() for _, x in rows)

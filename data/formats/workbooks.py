"""Spreadsheets' own files."""

import io
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import IO, TYPE_CHECKING, Any, TypeAlias
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile, is_zipfile

from base.errors import FedkinError, listing, suggestion
from data.checks.dates import DATE_CELLS, MONTHS, may_be_swapped
from data.formats import ods_xml, sheet_xml
from data.formats.grids import (
    HEAD,
    Header,
    Record,
    assemble,
    filled,
    find_header,
    names_in,
    no_header,
)
from data.reading import Reading
from data.tables.cells import spell
from data.tables.labels import finder
from data.tables.limits import check_bytes
from data.tables.notation import is_number, unambiguous
from data.tables.table import Suspicion, Table

if TYPE_CHECKING:
    from python_calamine import CalamineWorkbook

Grid: TypeAlias = list[list[Any]]
Range: TypeAlias = tuple[sheet_xml.Place, sheet_xml.Place]

_COMMA = re.compile(r"[-\d. ]*\d,\d+")


def read_workbook(file: IO[bytes], origin: str, reading: Reading) -> Table:
    with opened(file, origin) as (book, archive):
        sheet, header, grid = read_sheet(book, archive, origin, reading, _header)
        faults = _formulas_without_values(archive, sheet, header)
        first_year = sheet_xml.first_year(archive, file)
        suspicions = _mend_dates(grid[header.last :], header.names, reading, first_year)
    table = assemble(_records(grid), header, len(grid), origin, reading)
    form = f"sheet {sheet!r}"
    if header.line > 1:
        form += f", header in line {header.line}"
    return replace(table, form=form, faults=table.faults | faults, suspicions=suspicions)


@contextmanager
def opened(file: IO[bytes], origin: str) -> Iterator[tuple["CalamineWorkbook", ZipFile]]:
    """Open a workbook with calamine, and also as an archive for what calamine does not tell."""
    from python_calamine import CalamineError, CalamineWorkbook

    # An xls file is no archive, and so has no XML to ask.
    with ZipFile(file) if is_zipfile(file) else ZipFile(io.BytesIO(), "w") as archive:
        check_bytes(sum(member.file_size for member in archive.infolist()), origin)
        try:
            with CalamineWorkbook.from_filelike(ods_xml.compact(archive, file)) as book:
                yield book, archive
        except BaseException as error:
            # A date far out of range overflows, or makes the library's Rust code panic.
            broken = isinstance(error, CalamineError | OverflowError | ParseError)
            if not broken and type(error).__name__ != "PanicException":
                raise
            if "Cell limit" in str(error):
                raise FedkinError(
                    f"A sheet of {origin} spans more than the limit of 100 million cells. Clear "
                    "any stray cell far from the table (Ctrl+End finds it), or save it as CSV."
                ) from None
            raise FedkinError(
                f"{origin} is not a workbook that can be opened ({error}). "
                "Save it again as xlsx, with no password."
            ) from None


def read_sheet(
    book: "CalamineWorkbook",
    archive: ZipFile,
    origin: str,
    reading: Reading,
    header_in: Callable[[Grid, list[Range], Reading], Header | None],
) -> tuple[str, Header, Grid]:
    """Return the name, header and cells of the one sheet whose header has the most expected names.

    `header_in` looks for a sheet's header, given its first rows and its merged ranges.
    """
    found, merits = {}, dict[str, tuple[int, bool]]()
    # A sheet with a stray far cell takes much memory, so it is opened only if no other will do.
    sparse = {x: sheet_xml.is_sparse(archive, x) for x in _candidates(book, origin, reading)}
    for name in sorted(sparse, key=sparse.__getitem__):
        if sparse[name] and any(known or not reading.names for known, _ in merits.values()):
            break
        sheet = book.get_sheet_by_name(name)
        top = sheet.to_python(skip_empty_area=False, nrows=(sheet.start or (0, 0))[0] + 10 * HEAD)
        merged = sheet.merged_cell_ranges or [*ods_xml.merged(archive, name)]
        if header := header_in(top, merged, reading):
            found[name], merits[name] = (
                (sheet, header, merged),
                (header.known, len(header.names) > 1),
            )
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if not best:
        raise no_header(origin)
    if len(best) > 1:
        raise FedkinError(
            f"The rows of {origin} may be on any of the sheets {listing(best)}. "
            "Name one with data.sheet=NAME."
        )
    sheet, header, merged = found[best[0]]
    grid: Grid = sheet.to_python(skip_empty_area=False)
    if any(isinstance(cell, time) for row in grid for cell in row):
        # calamine takes a duration of -3:00 for 21 o'clock.
        for (at, column), days in sheet_xml.negative_numbers(archive, sheet.name):
            if isinstance(grid[at][column], time):
                grid[at][column] = timedelta(days)
    for (first, left), (last, right) in merged:
        if header.last <= first < len(grid) and left < len(grid[first]):
            # Text is copied only downwards, because text across columns is a heading or a note.
            value = grid[first][left]
            end = left + 1 if isinstance(value, str) else min(right + 1, len(grid[first]))
            for row in grid[first : last + 1]:
                row[left:end] = [value] * (end - left)
    return sheet.name, header, grid


def _candidates(book: "CalamineWorkbook", origin: str, reading: Reading) -> list[str]:
    """Return the sheet that the settings name, or else all visible ones."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [x for x in book.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    if not reading.sheet:
        return [x.name for x in sheets if x.visible == SheetVisibleEnum.Visible]
    names = [x.name for x in sheets]
    if (at := finder(names)(reading.sheet)) < 0:
        raise FedkinError(
            f"{origin} has no sheet {reading.sheet!r}, only {listing(names)}."
            f"{suggestion(reading.sheet, names)} Correct data.sheet, or write SITE:SHEET in it."
        )
    return [names[at]]


def _header(top: Grid, merged: list[Range], reading: Reading) -> Header | None:
    """Find a sheet's header, which takes two rows if some of its names are merged over both.

    The other names then lie in the lower row, under a heading.
    """
    rows = _records(top)
    header = find_header([*filled(rows)][:HEAD], reading)
    if not header or reading.header:
        return header
    for (first, left), (last, _) in merged:
        if first < header.line <= first + 2 == last + 1 < len(top) and left < len(top[0]):
            upper, lower, below = (cells for _, cells in rows[first : first + 3])
            # A note beside the table has nothing below it.
            if upper[left].strip() and below[left].strip() and not any(map(is_number, lower)):
                names = names_in([low.strip() or up for up, low in zip(upper, lower, strict=True)])
                return header._replace(line=last + 1, last=last + 1, names=names)
    return header


def _formulas_without_values(archive: ZipFile, sheet: str, header: Header) -> dict[str, str]:
    """Return, as `Table.faults`, the columns with a formula that is broken or not calculated.

    calamine gives those as empty cells. An xls file has no XML, so there they count as missing.
    """
    places = *sheet_xml.without_values(archive, sheet), *ods_xml.without_values(archive, sheet)
    return {
        header.names[column]: f"has a formula with no value, in line {row + 1}. Open the workbook "
        "in a spreadsheet, mend any broken formula and save it"
        for row, column in reversed(places)  # so that a column's first one is named
        if row >= header.last and column < len(header.names) and header.names[column]
    }


def _mend_dates(
    rows: Grid, names: list[str], reading: Reading, first_year: int
) -> dict[str, Suspicion]:
    """Convert date cells that are durations or swapped, in place. Return the columns in doubt."""
    suspicions = {}
    for at, name in enumerate(names):
        if not (dated := [row for row in rows if isinstance(row[at], date)]):
            continue
        if _are_durations(cells := [row[at] for row in rows], first_year):
            for row in dated:
                row[at] = elapsed(row[at])
        elif reading.date_cells == "swapped" and may_be_swapped(cells):
            for row in dated:
                row[at] = swapped(row[at])
        elif not reading.date_cells and may_be_swapped(cells):
            suspicions[name] = DATE_CELLS.found()
    return suspicions


def _are_durations(cells: list[Any], first_year: int) -> bool:
    """Say whether date cells are durations. Under `h:mm`, over a day falls in the first year."""
    timed = any(isinstance(cell, time | timedelta | datetime) for cell in cells)
    return timed and all(cell.year <= first_year for cell in cells if isinstance(cell, date))


def elapsed(day: date) -> timedelta:
    """Return the duration that a date cell stands for. Spreadsheets count a 29 February 1900."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
    if moment.year == 1904:
        return moment - datetime(1904, 1, 1)
    return moment - datetime(1899, 12, 31 if moment < datetime(1900, 3, 1) else 30)


def swapped(day: date) -> date:
    """Exchange the day and the month, if that gives a date."""
    return day.replace(month=day.day, day=day.month) if day.day <= MONTHS else day


def _records(grid: Grid) -> list[Record]:
    """Spell each row's cells as text, and number the rows from 1."""
    commas = any(isinstance(x, str) and _COMMA.fullmatch(x) for row in grid for x in row if x)

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        # Beside the text `1,5`, the number 1.234 must not be taken for a thousand.
        return unambiguous(spell(cell)) if commas else spell(cell)

    return [(line, [*map(text, row)]) for line, row in enumerate(grid, start=1)]

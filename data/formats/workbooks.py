"""Spreadsheets' own files."""

import io
import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from datetime import date, datetime, time, timedelta
from typing import IO, TYPE_CHECKING, Any, TypeAlias
from xml.etree.ElementTree import ParseError
from zipfile import ZipFile, is_zipfile

from base.errors import FedkinError, listing, suggestion
from data.checks.dates import DATE_CELLS, MONTHS, may_be_swapped
from data.checks.layout import ONLY_SHEET
from data.formats import formulas, ods_xml, sheet_xml
from data.formats.grids import HEAD, Header, Record, assemble, filled, find_header, no_header
from data.reading import Reading
from data.tables.cells import spell
from data.tables.labels import finder
from data.tables.limits import check_bytes
from data.tables.notation import is_number
from data.tables.table import Table

if TYPE_CHECKING:
    from python_calamine import CalamineSheet, CalamineWorkbook

Grid: TypeAlias = list[list[Any]]
Range: TypeAlias = tuple[sheet_xml.Place, sheet_xml.Place]

_COMMA = re.compile(r"[-\d. ]*\d,\d+")


def read_workbook(file: IO[bytes], origin: str, reading: Reading) -> Table:
    with opened(file, origin) as (book, archive):
        sheet, header, merged = _sheet(book, archive, origin, reading)
        table = _table(sheet, header, merged, origin, reading)
        return replace(table, faults=table.faults | formulas.faults_in(archive, sheet.name, header))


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


def sheets_to_read(book: "CalamineWorkbook", reading: Reading) -> list[str]:
    """Return the sheet that the settings name, or else those that may hold the rows."""
    from python_calamine import SheetTypeEnum, SheetVisibleEnum

    sheets = [x for x in book.sheets_metadata if x.typ == SheetTypeEnum.WorkSheet]
    if not reading.sheet:
        return [x.name for x in sheets if x.visible == SheetVisibleEnum.Visible]
    names = [x.name for x in sheets]
    return [names[at]] if (at := finder(names)(reading.sheet)) >= 0 else names


def merged_in(sheet: "CalamineSheet", archive: ZipFile) -> list[Range]:
    return sheet.merged_cell_ranges or [*ods_xml.merged(archive, sheet.name)]


def best_sheet(merits: dict[str, tuple[int, bool]], origin: str) -> str:
    """Name the one sheet whose header suits best, or refuse.

    `merits` says of each sheet's header how many expected names it has, and whether it has more
    than one name.
    """
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    if not best:
        raise no_header(origin)
    if len(best) > 1:
        raise FedkinError(
            f"The rows of {origin} may be on any of the sheets {listing(best)}. "
            "Name one with data.sheet=NAME."
        )
    return best[0]


def _sheet(
    book: "CalamineWorkbook", archive: ZipFile, origin: str, reading: Reading
) -> tuple["CalamineSheet", Header, list[Range]]:
    """Choose the sheet to read, and return it with its header and its merged ranges."""
    names = sheets_to_read(book, reading)
    found, empty = dict[str, tuple["CalamineSheet", Header, list[Range]]](), True
    # A sheet with a stray far cell takes much memory, so it is opened only if no other will do.
    sparse = {name: sheet_xml.is_sparse(archive, name) for name in names}
    for name in sorted(names, key=sparse.__getitem__):
        if sparse[name] and any(
            header.known or not reading.names for _, header, _ in found.values()
        ):
            break
        sheet = book.get_sheet_by_name(name)
        top = (sheet.start or (0, 0))[0] + 10 * HEAD
        head = [*filled(_records(sheet.to_python(skip_empty_area=False, nrows=top)))][:HEAD]
        empty &= not head
        if header := find_header(head, reading):
            merged = merged_in(sheet, archive)
            header = header if reading.header else _with_lower_row(header, dict(head), merged)
            found[name] = sheet, header, merged
    merits = {name: (x.known, len(x.names) > 1) for name, (_, x, _) in found.items()}
    best = [name for name, merit in merits.items() if merit == max(merits.values())]
    # A setting for all sites may have been meant for another's workbook.
    if _lacks(names, reading) and (len(best) != 1 or suggestion(reading.sheet, names)):
        raise FedkinError(
            f"{origin} has no sheet {reading.sheet!r}, only {listing(names)}."
            f"{suggestion(reading.sheet, names)} Correct data.sheet, or write SITE:SHEET in it."
        )
    if empty:
        raise FedkinError(f"{origin} is empty. Give it a header and rows, or remove it.")
    return found[best_sheet(merits, origin)]


def _lacks(names: list[str], reading: Reading) -> bool:
    """Say whether the settings name a sheet that is not among these."""
    return bool(reading.sheet) and finder(names)(reading.sheet) < 0


def _with_lower_row(header: Header, rows: dict[int, list[str]], merged: list[Range]) -> Header:
    """Join a header of two rows, in which some names are merged over both.

    The other names lie in the lower row, under a heading. Any other header is returned as it is.
    """

    def cell(row: int, column: int) -> str:
        return "".join(rows.get(row + 1, [])[column : column + 1]).strip()

    # A note beside the table has nothing below it.
    tall = [
        (top, left)
        for (top, left), (bottom, _) in merged
        if top < header.line <= top + 2 == bottom + 1 and cell(top, left) and cell(top + 2, left)
    ]
    if not tall or any(map(is_number, lower := rows.get((top := tall[0][0]) + 2, []))):
        return header
    names = dict(enumerate(header.names)) | {left: cell(top, left) for _, left in tall}
    names |= {at: name.strip() for at, name in enumerate(lower) if name.strip()}
    joined = [names.get(at, "") for at in range(max(names) + 1)]
    return header._replace(line=top + 2, last=top + 2, names=joined)


def _table(
    sheet: "CalamineSheet", header: Header, merged: list[Range], origin: str, reading: Reading
) -> Table:
    """Read a sheet's rows, after mending its merged cells, durations and swapped dates."""
    grid: Grid = sheet.to_python(skip_empty_area=False)
    suspicions = {}
    unmerge(grid, (x for x in merged if x[0][0] >= header.last))
    if _lacks([sheet.name], reading):
        suspicions[""] = ONLY_SHEET.found(reading.sheet)
    rows = grid[header.last :]
    for at, name in enumerate(header.names):
        if not (dated := [row for row in rows if isinstance(row[at], date)]):
            continue
        if _are_durations([row[at] for row in rows]):
            for row in dated:
                row[at] = elapsed(row[at])
        elif not may_be_swapped([row[at] for row in rows]):
            continue
        elif not reading.date_cells:
            suspicions[name] = DATE_CELLS.found()
        elif reading.date_cells == "swapped":
            for row in dated:
                row[at] = swapped(row[at])
    table = assemble(_records(grid), header, len(grid), origin, reading)
    form = f"sheet {sheet.name!r}"
    if header.line > 1:
        form += f", header in line {header.line}"
    return replace(table, form=form, suspicions=suspicions)


def unmerge(grid: Grid, ranges: Iterable[Range]) -> None:
    """Copy each merged range's value from its first cell to the others, in place.

    Text is copied only downwards, because text across columns is a heading or a note.
    """
    for (top, left), (bottom, right) in ranges:
        if top < len(grid) and left < len(grid[top]):
            value = grid[top][left]
            end = left + 1 if isinstance(value, str) else min(right + 1, len(grid[top]))
            for row in grid[top : bottom + 1]:
                row[left:end] = [value] * (end - left)


def _are_durations(cells: list[Any]) -> bool:
    """Say whether date cells are durations: under `h:mm`, one of over a day falls in 1900."""
    timed = any(isinstance(cell, time | datetime) for cell in cells)
    return timed and all(cell.year <= 1900 for cell in cells if isinstance(cell, date))


def elapsed(day: date) -> timedelta:
    """Return the duration that a date cell stands for. Spreadsheets count a 29 February 1900."""
    moment = day if isinstance(day, datetime) else datetime.combine(day, time())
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
        number = spell(cell)
        return f"{number}0" if commas and number[-4:-3] == "." else number

    def texts(row: list[Any]) -> list[str]:
        return row if row.count("") == len(row) else [*map(text, row)]

    return [(line, texts(row)) for line, row in enumerate(grid, start=1)]

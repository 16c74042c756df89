"""Spreadsheets' own files."""

import re
from dataclasses import replace
from typing import IO, Any
from zipfile import ZipFile, is_zipfile

from base.errors import FedkinError, listing
from data.formats.grids import HEAD, Record, assemble, filled, find_header, no_header
from data.reading import Reading
from data.tables.cells import spell
from data.tables.limits import check_bytes
from data.tables.table import Table

_COMMA = re.compile(r"[-\d. ]*\d,\d+")


def read_workbook(file: IO[bytes], origin: str, reading: Reading) -> Table:
    sheets = _sheets(file, origin)
    if not sheets:
        raise FedkinError(f"{origin} is empty. Give it a header and rows, or remove it.")
    if reading.sheet in sheets:
        sheets = {reading.sheet: sheets[reading.sheet]}
    found = {name: find_header(records[:HEAD], reading) for name, records in sheets.items()}
    if not (headers := {name: header for name, header in found.items() if header}):
        raise no_header(origin)
    best = max((header.known, len(header.names) > 1) for header in headers.values())
    name, *others = [k for k, x in headers.items() if (x.known, len(x.names) > 1) == best]
    if others:
        raise FedkinError(
            f"The rows of {origin} may be on any of the sheets {listing([name, *others])}. "
            "Name one with data.sheet=NAME."
        )
    table = assemble(sheets[name], headers[name], len(sheets[name]), origin)
    line = headers[name].line
    return replace(table, form=f"sheet {name!r}" + f", header in line {line}" * (line > 1))


def _sheets(file: IO[bytes], origin: str) -> dict[str, list[Record]]:
    """Return the visible sheets that hold anything."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    if is_zipfile(file):
        with ZipFile(file) as archive:
            check_bytes(sum(member.file_size for member in archive.infolist()), origin)
    file.seek(0)
    try:
        with CalamineWorkbook.from_filelike(file) as book:
            names = [x.name for x in book.sheets_metadata if x.visible == SheetVisibleEnum.Visible]
            grids = {x: book.get_sheet_by_name(x).to_python(skip_empty_area=False) for x in names}
    except CalamineError as error:
        raise FedkinError(
            f"{origin} is not a workbook that can be opened ({error}). "
            "Save it again as xlsx, with no password."
        ) from None
    sheets = {name: _records(grids.pop(name)) for name in names}
    return {name: records for name, records in sheets.items() if records}


def _records(grid: list[list[Any]]) -> list[Record]:
    commas = any(isinstance(x, str) and _COMMA.fullmatch(x) for row in grid for x in row)

    def text(cell: Any) -> str:
        if not isinstance(cell, float):
            return str(cell)
        # Beside the text `1,5`, the number 1.234 must not be taken for a thousand.
        return spell(cell) + "0" * (commas and spell(cell)[-4:-3] == ".")

    return list(filled((line, [*map(text, row)]) for line, row in enumerate(grid, start=1)))

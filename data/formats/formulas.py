"""A workbook's formulas that have no value. calamine gives them as empty cells."""

import io
from contextlib import suppress
from dataclasses import replace
from typing import IO
from zipfile import ZipFile

from data.checks.layout import EMPTY_FORMULAS
from data.formats import ods_xml, sheet_xml
from data.formats.grids import Header
from data.formats.sheet_xml import BROKEN, Place
from data.tables.table import Table


def with_faults(
    table: Table, sheet: str, header: Header, archive: ZipFile, file: IO[bytes]
) -> Table:
    def lines(places: list[Place]) -> dict[str, int]:
        inside = (x for x in places[::-1] if x[0] >= header.last and x[1] < len(header.names))
        return {header.names[column]: row + 1 for row, column in inside if header.names[column]}

    broken, empty = ([], []) if archive.namelist() else _in_xls(file, sheet)
    broken += [*sheet_xml.without_values(archive, sheet), *ods_xml.without_values(archive, sheet)]
    faults = {
        name: f"has a formula with no value, in line {line}. Open the workbook in a "
        "spreadsheet, mend any broken formula and save it"
        for name, line in lines(broken).items()
    }
    suspicions = dict.fromkeys(lines(empty), EMPTY_FORMULAS.found())
    return replace(table, faults=table.faults | faults, suspicions=suspicions | table.suspicions)


def _in_xls(file: IO[bytes], name: str) -> tuple[list[Place], list[Place]]:
    """Return the broken formulas, and those that give no text, as uncalculated ones do."""
    import xlrd

    file.seek(0)
    broken, empty = list[Place](), list[Place]()
    with suppress(xlrd.XLRDError, xlrd.compdoc.CompDocError):  # calamine is more forgiving
        book = xlrd.open_workbook(file_contents=file.read(), on_demand=True, logfile=io.StringIO())
        for row, cells in enumerate(book.sheet_by_name(name)):
            for column, cell in enumerate(cells):
                if cell.ctype == xlrd.XL_CELL_TEXT and not cell.value:
                    empty.append((row, column))
                elif cell.ctype == xlrd.XL_CELL_ERROR:
                    broken += [(row, column)] * (xlrd.error_text_from_code[cell.value] in BROKEN)
    return broken, empty

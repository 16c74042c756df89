"""What calamine does not tell of an ods workbook, from the XML inside it."""

import io
import re
from collections.abc import Iterator
from typing import IO
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from data.formats.sheet_xml import BROKEN, Place, attribute

_CONTENT = "content.xml"
_MANY_EMPTY_ROWS = re.compile(
    rb'(?<=number-rows-repeated=")\d{5,}(?="[^>]*>(?:\s*<table:table-cell(?![^>]*value)[^>]*/>)+\s*</table:table-row>)'
)


def compact(archive: ZipFile, file: IO[bytes]) -> IO[bytes]:
    """Close any gap of 10,000 rows. calamine fills in all sheets, up to their farthest cells."""
    content, gaps = _MANY_EMPTY_ROWS.subn(b"1", _content(archive))
    if gaps:
        with ZipFile(file := io.BytesIO(), "w") as copy:
            for name in archive.namelist():
                copy.writestr(name, content if name == _CONTENT else archive.read(name))
    file.seek(0)
    return file


def merged(archive: ZipFile, sheet: str) -> Iterator[tuple[Place, Place]]:
    """Yield the first and the last cell of each merged range."""
    for (row, column), cell in _cells(archive, sheet, b"-spanned"):
        down, across = (_count(cell, f"{x}-spanned") - 1 for x in ("rows", "columns"))
        if down or across:
            yield (row, column), (row + down, column + across)


def without_values(archive: ZipFile, sheet: str) -> Iterator[Place]:
    """Yield the formulas that are broken or were never calculated."""
    for place, cell in _cells(archive, sheet, b":formula="):
        shown = "".join(cell.itertext()).strip()
        unknown = not len(cell) and not attribute(cell, "value-type")
        if attribute(cell, "formula") and (unknown or shown in BROKEN or shown[:4] == "Err:"):
            yield place


def _cells(archive: ZipFile, sheet: str, sign: bytes) -> Iterator[tuple[Place, Element]]:
    """Yield a sheet's cells, unless the file lacks the bytes `sign`, since parsing is slow."""
    content = _content(archive)
    for table in fromstring(content).iterfind(".//{*}table") if sign in content else ():
        row = 0
        for cells in table.iterfind(".//{*}table-row") if attribute(table, "name") == sheet else ():
            column = 0
            for cell in cells:
                yield (row, column), cell
                column += _count(cell, "columns-repeated")
            row += _count(cells, "rows-repeated")


def _content(archive: ZipFile) -> bytes:
    return archive.read(_CONTENT) if _CONTENT in archive.namelist() else b""


def _count(element: Element, what: str) -> int:
    return int(attribute(element, f"number-{what}") or 1)

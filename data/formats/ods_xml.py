"""What calamine does not tell of an ods workbook, from the XML inside it."""

from collections.abc import Iterator
from xml.etree.ElementTree import Element, fromstring
from zipfile import ZipFile

from data.formats.sheet_xml import BROKEN, Place, attribute

_CONTENT = "content.xml"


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
    content = archive.read(_CONTENT) if _CONTENT in archive.namelist() else b""
    for table in fromstring(content).iterfind(".//{*}table") if sign in content else ():
        row = 0
        for cells in table.iterfind(".//{*}table-row") if attribute(table, "name") == sheet else ():
            column = 0
            for cell in cells:
                yield (row, column), cell
                column += _count(cell, "columns-repeated")
            row += _count(cells, "rows-repeated")


def _count(element: Element, what: str) -> int:
    return int(attribute(element, f"number-{what}") or 1)

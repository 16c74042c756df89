"""What calamine does not tell of an xlsx workbook, from the XML inside it."""

import re
from collections.abc import Iterator
from pathlib import PurePosixPath
from typing import IO, TypeAlias
from xml.etree.ElementTree import Element, fromstring, iterparse
from zipfile import ZipFile

#: A row and a column, from 0.
Place: TypeAlias = tuple[int, int]

_BOOK, _LINKS = "xl/workbook.xml", "xl/_rels/workbook.xml.rels"
_EXTENT = re.compile(rb'dimension ref="(?:\w+:)?(\w+)"')
_FORMULA = re.compile(rb"<(\w+:)?f[ >/]")
_NEGATIVE = re.compile(rb' r="([A-Z]+\d+)"[^<>]*>(?:<f\b[^<]*(?:</f>)?)?<v>(-[\d.eE+-]+)<')
#: The setting of the date system: in xlsx, and in the first such record of an xls file.
_DATE_SYSTEM = re.compile(rb'date1904="(.)|\x22\x00\x02\x00([\x00\x01])\x00')
BROKEN = "#REF!", "#NAME?"
#: calamine takes 32 bytes for each cell up to the farthest one, filled or not.
_MANY_CELLS = 1_000_000


def is_sparse(archive: ZipFile, sheet: str) -> bool:
    """Say whether a stray far cell makes the sheet far larger than what it holds."""
    if not (part := _part(archive, sheet)):
        return False
    with archive.open(part) as file:
        extent = _EXTENT.search(file.read(4096))
    row, column = _place(extent[1].decode()) if extent else (0, 0)
    return (row + 1) * (column + 1) > max(archive.getinfo(part).file_size, _MANY_CELLS)


def without_values(archive: ZipFile, sheet: str) -> Iterator[Place]:
    """Yield the formulas that are broken or were never calculated."""
    if not (part := _part(archive, sheet)) or not _FORMULA.search(archive.read(part)):
        return
    # Some libraries store a 0, and ask the spreadsheet to calculate.
    unfinished = re.search(rb'fullCalcOnLoad="(1|true)"', archive.read(_BOOK))
    with archive.open(part) as file:
        for row in (x for _, x in iterparse(file) if x.tag.endswith("}row")):
            for cell in row.iterfind("{*}c[@r]"):
                value = cell.findtext("{*}v") or ""
                lacking = (not value and cell.get("t") != "str") or (unfinished and value == "0")
                if cell.find("{*}f") is not None and (lacking or value in BROKEN):
                    yield _place(cell.attrib["r"])
            row.clear()


def first_year(archive: ZipFile, file: IO[bytes]) -> int:
    """Return the year from which the workbook counts its days: 1900, or 1904 as on old Macs."""
    file.seek(0)
    members = archive.namelist()
    book = archive.read(_BOOK) if _BOOK in members else b"" if members else file.read()
    said = _DATE_SYSTEM.search(book)
    return 1904 if said and (said[1] or said[2]) in b"1t\1" else 1900


def negative_numbers(archive: ZipFile, sheet: str) -> Iterator[tuple[Place, float]]:
    """Yield the cells that store a negative number, however they show it."""
    for cell, number in _NEGATIVE.findall(archive.read(x) if (x := _part(archive, sheet)) else b""):
        yield _place(cell.decode()), float(number)


def _part(archive: ZipFile, sheet: str) -> str | None:
    """Return the name of the archive's member that holds a sheet, if it is an xlsx file."""
    if not {_BOOK, _LINKS} <= set(members := archive.namelist()):
        return None
    links = {x.get("Id"): x.get("Target", "") for x in fromstring(archive.read(_LINKS))}
    sheets = fromstring(archive.read(_BOOK)).iterfind(".//{*}sheet")
    targets = (links.get(attribute(x, "id"), "") for x in sheets if x.get("name") == sheet)
    part = str(PurePosixPath("xl", next(targets, ""))).lstrip("/")
    return part if part in members else None


def attribute(element: Element, name: str) -> str:
    return next((x for key, x in element.items() if key.endswith(f"}}{name}")), "")


def _place(reference: str) -> Place:
    """Convert a reference such as `B3` to a row and a column."""
    letters, column = reference.rstrip("0123456789"), 0
    for letter in letters:
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(reference[len(letters) :] or 1) - 1, column - 1

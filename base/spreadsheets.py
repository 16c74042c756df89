"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import re
from collections.abc import Iterable, Sequence
from itertools import chain
from typing import TextIO

# A spreadsheet runs a cell that starts like this, unless it is a number or a lone sign.
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?%?\s*")
# Where lists are parted by semicolons or tabs, what follows one may become a cell.
_INNER_FORMULA = re.compile(r"([;\t]\s*\"?)(?=[=+\-@].*[(|!])", re.DOTALL)


def write_csv(header: Sequence[str], rows: Iterable[Iterable[object]], file: TextIO) -> None:
    """Write CSV in which no cell would be run as a formula. None is an empty cell."""
    writer = csv.writer(file, lineterminator="\n")
    # Python quotes a carriage return only if it is part of the line terminator.
    quoting = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in chain([header], rows):
        cells = ["" if cell is None else _as_text(str(cell)) for cell in row]
        (quoting if any("\r" in cell for cell in cells) else writer).writerow(cells)


def _as_text(cell: str) -> str:
    """Put an apostrophe before anything that a spreadsheet would run as a formula."""
    cell = _INNER_FORMULA.sub(r"\1'", cell)
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell

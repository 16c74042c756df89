"""Writing CSV that is safe to open in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from itertools import chain
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from base.errors import FedkinError
from base.files import write_whole
from data.pictures import pictures_in
from data.tables.cells import spell
from data.tables.table import Table
from fedkin.saved.predicting import Predictions

# A spreadsheet runs a cell that starts like this, unless it is a number or a lone sign.
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-]?[\d.,]+([eE][+-]?\d+)?%?\s*")
# Where lists are parted by semicolons or tabs, what follows one may become a cell.
_INNER_FORMULA = re.compile(r"([;\t]\s*\"?)(?=[=+\-@].*[(|!])", re.DOTALL)


@contextmanager
def opened(out: str | PathLike[str] | TextIO) -> Iterator[TextIO]:
    """Yield a text file for CSV output: `out` itself, or a new file at that path.

    A new file gets a byte-order mark, without which Excel garbles accents.
    """
    if not isinstance(out, str | PathLike):
        yield out
        return
    if Path(out).suffix.lower() not in (".csv", ".txt", ""):
        raise FedkinError(f"The output is CSV, which {out} does not say. End its name in .csv.")
    if Path(out).exists():
        raise FedkinError(f"{out} already exists, and nothing is overwritten. Choose another name.")
    yield (text := io.StringIO(newline=""))
    write_whole(Path(out), text.getvalue().encode("utf-8-sig"))


def write_predictions(table: Table, predictions: Predictions, file: TextIO) -> None:
    """Write the table's columns as CSV, followed by those of the predictions."""
    added = {"prediction": predictions.values}
    added |= {f"probability_{label}": x for label, x in predictions.probabilities.items()}
    added |= {f"survival_{spell(time)}": x for time, x in predictions.survival.items()}
    table = replace(table, faults={})
    files = [x.name for cells in table.columns.values() for x in pictures_in(cells)]
    columns: dict[str, list[Any]] = {"file": files} if files else {}
    for name, cells in table.columns.items():
        spare = name  # a column of the user's keeps its cells, under another name
        while spare in added or (spare != name and spare in table.columns):
            spare = f"previous_{spare}"
        if cells.ndim == 1:
            columns[spare] = table[name].tolist()
    # Only NaN differs from itself, and it becomes an empty cell.
    columns |= {
        name: [x if x == x else None for x in values.tolist()] for name, values in added.items()
    }
    rows: Iterable[Iterable[object]] = zip(*columns.values(), strict=True)
    if table.gaps:  # so that the predictions can be pasted beside the input
        empty = {
            line: [None] * (len(columns) if cells else 0) for line, cells in table.gaps.items()
        }
        lines = dict(zip(table.lines.tolist(), rows, strict=True)) | empty
        rows = (lines[line] for line in sorted(lines))
    write_csv(list(columns), rows, file)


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

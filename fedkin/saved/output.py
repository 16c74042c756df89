"""Writing predictions and other tables to a new CSV file."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TextIO

from base.errors import FedkinError
from base.files import write_whole
from base.spreadsheets import write_csv
from data.pictures import pictures_in
from data.tables.cells import spell
from data.tables.table import Table
from fedkin.saved.predicting import Predictions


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

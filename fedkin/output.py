"""What the command line prints: predictions as CSV, and the table of settings."""

import csv
import json
import re
from typing import TextIO

from data.arrays import Array
from data.table import Table
from strategies.settings import accepted, defaults, definitions

PREDICTION = "prediction"

# A spreadsheet runs a cell that starts like this, unless it is a number or a lone sign.
_FORMULA = re.compile(r"\s*[=+\-@].", re.DOTALL)
_NUMBER = re.compile(r"\s*[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?\s*")


def write_predictions(table: Table, predictions: Array, file: TextIO) -> None:
    plain = (name for name, cells in table.columns.items() if cells.ndim == 1)
    columns = {name: table[name].tolist() for name in plain}
    if PREDICTION in columns:  # keep the user's own, under another name
        spare = PREDICTION
        while spare in columns:
            spare = f"previous_{spare}"
        columns = {spare if name == PREDICTION else name: cells for name, cells in columns.items()}
    columns[PREDICTION] = [str(value) for value in predictions.tolist()]
    writer = csv.writer(file, lineterminator="\n")
    # Python quotes a carriage return only if it is part of the line terminator.
    careful = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    for row in (columns, *zip(*columns.values(), strict=True)):
        (careful if any("\r" in cell for cell in row) else writer).writerow(map(_as_text, row))


def _as_text(cell: str) -> str:
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBER.fullmatch(cell) else cell


def settings_table() -> str:
    """Return every setting as Markdown, which docs/settings.md repeats."""
    lines = ["| Setting | Default | Takes | Meaning |", "|---|---|---|---|"]
    for key, field in definitions().items():
        default = json.dumps(defaults()[key]).strip('"')
        meaning = " ".join((field.description or "").split())
        lines.append(f"| `{key}` | {default and f'`{default}`'} | {accepted(field)} | {meaning} |")
    return "\n".join(lines)

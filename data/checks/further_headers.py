"""Rows of units, questions or ids below the names, as a survey's export has."""

from itertools import takewhile

import numpy as np

from base.section import as_typed
from data.reading import Reading
from data.tables.cells import NOT_AVAILABLE
from data.tables.notation import is_number
from data.tables.table import Table

#: A survey's export has its questions, their ids, and at most one more row.
_MOST = 3
#: What Qualtrics and SurveyMonkey write there.
_SIGNS = '{"ImportId"', "Open-Ended Response"
#: So many rows below show what a column holds, and with so many its words are known to repeat.
_BELOW, _ANSWERS = 100, 20


def refuse_further_headers(table: Table, line: int, reading: Reading) -> None:
    """Refuse a table whose first rows are further headers, and name the setting that skips them.

    Such a row has no number, and none of the answers that the rows below it give.
    """
    rows = zip(*(x[:_MOST] for x in table.columns.values()), strict=True)
    top = [*takewhile(_may_be_header, rows)]
    if not top:
        return
    headers, odd = len(top), []
    for name, column in table.columns.items():
        cells = np.strings.strip(column[:_BELOW]).tolist()
        below = [*filter(_is_filled, cells[len(top) :])]
        # Two kinds of column can tell: those of numbers, and those of a few answers that repeat.
        numeric = len(below) > 1 and all(map(is_number, below))
        repeating = len(below) >= max(_ANSWERS, 4 * len(set(below)))
        if repeating:  # the headers end at the first row that holds one of the answers
            headers = next((at for at in range(headers) if cells[at] in below), headers)
        # Whoever has named the header's line may have a first row of rare words.
        if _is_filled(cells[0]) and (numeric or (repeating and not reading.header)):
            odd.append(name)
    if _is_signed(top[0]):
        headers = max(headers, 1)
    if headers and odd and (len(odd) > 1 or any(map(_is_signed, top))):
        site = "".join(f"{name}:" for name in reading.sites[:1])
        skipping = as_typed("data.header", f"{site}{line}-{table.lines[headers] - 1}")
        table.refuse(
            odd[0],
            np.ones(1),
            f"looks like a unit or a second header. Set {skipping} (or, if it is a row of rare "
            f"answers, {as_typed('data.header', f'{site}{line}')})",
        )


def _may_be_header(row: tuple[str, ...]) -> bool:
    return _is_signed(row) or not any(is_number(cell.strip()) for cell in row)


def _is_signed(row: tuple[str, ...]) -> bool:
    """Say whether a row has what a survey tool writes in its further headers."""
    return any(cell.startswith(_SIGNS) for cell in row)


def _is_filled(cell: str) -> bool:
    return cell.lower() not in NOT_AVAILABLE

"""Rows of units, questions or ids below the names, as a survey's export has."""

from collections.abc import Iterable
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
    heads = {k: np.strings.strip(x[:_BELOW]).tolist() for k, x in table.columns.items()}
    below = {k: [*filter(_is_filled, cells[len(top) :])] for k, cells in heads.items()}
    # Two kinds of column can tell: those of numbers, and those of a few answers that repeat.
    numeric = [k for k, x in below.items() if len(x) > 1 and all(map(is_number, x))]
    answers = {k: set(x) for k, x in below.items() if len(x) >= max(_ANSWERS, 4 * len(set(x)))}
    # The headers end at the first row that holds one of those answers.
    ordinary = (at for at in range(len(top)) if any(heads[k][at] in x for k, x in answers.items()))
    extra = 1 if len(top) == 1 and _is_signed(top[0]) else next(ordinary, len(top))
    # Whoever has named the header's line may have a first row of rare words.
    telling = dict.fromkeys([*numeric, *(() if reading.header else answers)])
    odd = [name for name in telling if _is_filled(heads[name][0])]
    if extra and odd and (len(odd) > 1 or any(map(_is_signed, top))):
        site = "".join(f"{name}:" for name in reading.sites[:1])
        skipping = as_typed("data.header", f"{site}{line}-{table.lines[extra] - 1}")
        complaint = f"looks like a unit or a second header. Set {skipping}"
        if not numeric:
            complaint += f", or if it is a row, {as_typed('data.header', f'{site}{line}')}"
        table.refuse(odd[0], np.ones(1), complaint)


def _may_be_header(row: tuple[str, ...]) -> bool:
    return _is_signed(row) or not any(is_number(cell.strip()) for cell in row)


def _is_signed(row: Iterable[str]) -> bool:
    """Say whether a row has what a survey tool writes in its further headers."""
    return any(cell.startswith(_SIGNS) for cell in row)


def _is_filled(cell: str) -> bool:
    return cell.lower() not in NOT_AVAILABLE

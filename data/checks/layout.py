"""Columns whose values stand on rows of their own, apart from the person's other values."""

import numpy as np

from base.arrays import Array
from base.section import as_typed
from data.checks.check import FEW_VALUES, Check
from data.tables.cells import TEXT

OTHER_ROWS = Check(
    "other rows",
    "At {sites}, {name!r} has its values on rows that lack the outcome or most other columns, as "
    "with REDCap's repeating forms. Name the column of ids in data.person and set {remedy}, or "
    "put each person's values on one row.",
    lambda name, _: as_typed("data.fill", name),
)


def on_other_rows(columns: dict[str, Array], target: str) -> list[str]:
    """Name the columns that hardly share a row with the target, or else with the fullest one."""
    if not columns or (target in columns and _filled(columns[target]).all()):
        return []
    filled = {name: _filled(cells) for name, cells in columns.items()}
    main_rows = filled[target] if target in filled else max(filled.values(), key=np.sum)
    return [
        name
        for name, rows in filled.items()
        if min(rows.sum(), main_rows.sum()) >= FEW_VALUES
        and 5 * main_rows[rows].mean() < main_rows.mean()
    ]


def _filled(cells: Array) -> Array:
    return np.asarray(cells != "") if cells.dtype == TEXT else ~np.isnan(cells)

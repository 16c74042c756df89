"""What the text in a cell means: a number, a time, a label, or nothing."""

import math
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import numpy as np

from data.arrays import Array

TEXT = np.dtypes.StringDType()

#: Missing among numbers. Among words they are words: "NA" may be North America.
NOT_AVAILABLE = frozenset({"", "na", "n/a", "#n/a", "nan", "null", "none"})


def per_value(cells: Array, meaning: Callable[[str], Any], dtype: Any) -> Array:
    """Apply `meaning` to every cell, once for each distinct one."""
    texts = cells.tolist()
    meanings = {text: meaning(text) for text in set(texts)}
    return np.array([meanings[text] for text in texts], dtype=dtype)


def parse_numbers(cells: Array) -> tuple[Array, Array]:
    """Return each cell's number, NaN if it has none, and a mask of the cells that hold words."""
    try:
        values = np.where(cells == "", "nan", cells).astype(np.float64)
    except ValueError:
        values = per_value(cells, _number, np.float64)
    # Python reads "1_2" as twelve; no spreadsheet means that.
    words = np.isinf(values) | (np.strings.find(cells, "_") >= 0)
    return np.where(words, np.nan, values), words


def _number(cell: str) -> float:
    try:
        return float(cell)
    except ValueError:
        return math.nan if cell.lower() in NOT_AVAILABLE else math.inf


def has_codes(cells: Array) -> bool:
    """Whether a cell is digits with a leading zero, as an id or a postcode is."""
    padded = np.strings.startswith(cells, "0") & (np.strings.str_len(cells) > 1)
    return bool(np.strings.isdigit(cells[padded]).any())


def parse_time(cell: str) -> float:
    """Return an ISO date or time in seconds, and NaN for anything else. No zone means UTC."""
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return math.nan
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def label_key(cell: str) -> str:
    """Return what identifies a label: programs that save 1 as 1.0 do not make a new class."""
    return re.sub(r"^(-?\d+)\.0+$", r"\1", cell)


def distinct_labels(spellings: list[str]) -> list[str]:
    """Return one spelling of each label, in a fixed order."""
    return sorted({label_key(cell): cell for cell in sorted(spellings, reverse=True)}.values())


def label_codes(cells: Array, labels: tuple[str, ...]) -> Array:
    """Return each cell's position among `labels`, or -1."""
    positions = {label_key(label): position for position, label in enumerate(labels)}
    return per_value(cells, lambda cell: positions.get(label_key(cell), -1), np.int64)

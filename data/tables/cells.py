"""What the text in a cell means: a number, a time, or nothing."""

import math
from collections import Counter
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from string import ascii_lowercase
from typing import Annotated, Any

import numpy as np
from pydantic import FailFast, TypeAdapter

from base.arrays import Array

TEXT = np.dtypes.StringDType()

#: Missing wherever they stand: programs write these, and nobody names a category so.
NOTHING = ("N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "<NA>", "NaT", "\\N", "?")
#: Missing among numbers or dates, in any case. Among words they are words: "NA" may be a region.
NOT_AVAILABLE = frozenset(
    {"", "na", "n.a.", "none", "nil", "missing", "."}
    | {"-", "--", "---", "\N{EN DASH}", "\N{EM DASH}"}
    | {"#div/0!", "#value!", "#num!", "#null!"}
    | {f".{letter}" for letter in f"{ascii_lowercase}_"}  # Stata's and SAS's reasons
    | {mark.lower() for mark in NOTHING}
)
#: How R writes a missing level. A predictor learns it as a level of its own.
R_MISSING = "NA"
#: In seconds.
DAY = 86_400
#: Whole numbers from here on lose digits as floats.
LONGEST = 1e15
#: In a long column of few values, comparing is quicker than making a Python string of each cell.
_MANY_CELLS, _FEW_VALUES = 2000, 6
#: It reads numbers as `float` does, several times as fast.
_FLOATS: TypeAdapter[list[float]] = TypeAdapter(Annotated[list[float], FailFast()])


def per_value(cells: Array, meaning: Callable[[str], Any], dtype: Any) -> Array:
    """Apply `meaning` to every cell, once for each distinct one."""
    if masks := _few_values(cells):
        places = sum(at * mask for at, mask in enumerate(masks.values()))
        return np.asarray(np.array([*map(meaning, masks)], dtype=dtype)[places])
    texts = cells.tolist()
    meanings = {text: meaning(text) for text in set(texts)}
    return np.array([meanings[text] for text in texts], dtype=dtype)


def tally(cells: Array) -> Counter[str]:
    """Count the cells that hold each text."""
    masks = _few_values(cells)
    return Counter({k: int(np.count_nonzero(x)) for k, x in masks.items()} or cells.tolist())


def _few_values(cells: Array) -> dict[str, Array]:
    """Return a mask for each text of a long column that has few. For any other, return nothing."""
    if len(cells) <= _MANY_CELLS:
        return {}
    few = dict.fromkeys(cells[:1000].tolist())
    if len(few) > _FEW_VALUES or "\0" in "".join(few):  # NumPy compares those loosely
        return {}
    masks = {text: cells == text for text in few}
    return masks if sum(map(np.count_nonzero, masks.values())) == len(cells) else {}


def is_missing(cells: Array) -> Array:
    """Mark the cleaned cells that R and pandas would take as missing among words."""
    return np.isin(cells, ["", R_MISSING])


def not_available(cells: Array) -> Array:
    """Mark the cells that count as missing among numbers or dates."""
    return per_value(cells, lambda cell: cell.lower() in NOT_AVAILABLE, bool)


def parse_numbers(cells: Array) -> tuple[Array, Array]:
    """Return each cell's number, NaN if it has none, and a mask of the cells that hold words."""
    if 2 * len(set(first := cells[:1000].tolist())) < len(first):
        values = per_value(cells, _number, np.float64)
    else:
        values = _numbers(cells.tolist())
    words = np.isinf(values)
    return np.where(words, np.nan, values), words


def _numbers(texts: list[str]) -> Array:
    if "_" not in "".join(texts):
        with suppress(ValueError):  # most columns hold nothing else
            return np.array(_FLOATS.validate_python(texts), np.float64)
    return np.fromiter(map(_number, texts), np.float64, len(texts))


def _number(cell: str) -> float:
    try:
        # Python reads "1_2" as twelve; no spreadsheet means that.
        return float(cell.replace("_", "?"))
    except ValueError:
        return math.nan if cell.lower() in NOT_AVAILABLE else math.inf


def spell(number: float) -> str:
    """Return the shortest text that gives the number back."""
    return "" if math.isnan(number) else repr(number).removesuffix(".0")


def packed(cells: Array, values: Array | None = None) -> Array:
    """Return the numbers, which take a fraction of the memory, if they say all that the text does.

    Any `values` are those of a column without words.
    """
    if values is None:
        values, words = parse_numbers(cells)
        if words.any():
            return cells
    known = abs(values[~np.isnan(values)])
    sound = len(known) and known.max() < LONGEST and not has_codes(cells[values % 1 == 0])
    return values if sound else cells


def has_codes(cells: Array) -> bool:
    return bool(are_codes(cells).any())


def are_codes(cells: Array) -> Array:
    """Mark the cells of digits with a leading zero, as an id or a postcode has."""
    padded = np.strings.startswith(cells, "0") & np.strings.isdigit(cells)
    return padded & (np.strings.str_len(cells) > 1)


def parse_times(cells: Array) -> tuple[Array, Array]:
    """Return each ISO date's seconds since 1970, and a mask of the words. No zone means UTC."""
    values = per_value(cells, _seconds, np.float64)
    return np.where(np.isinf(values), np.nan, values), np.isinf(values)


def _seconds(cell: str) -> float:
    try:
        moment = datetime.fromisoformat(cell)
    except ValueError:
        return math.nan if cell.lower() in NOT_AVAILABLE else math.inf
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()

"""A laboratory's results with limits such as `<5` or words such as `BLQ` among the numbers."""

import re
from collections.abc import Sequence

from base.section import as_typed
from data.checks.check import FEW_VALUES, Check, as_category
from data.tables.labels import narrow
from data.tables.notation import is_number
from data.tables.table import Suspicion

_LIMIT = re.compile(
    r"([<>≤≥]|less than|greater than|below|above).+|[BA]?(LO[DQ]|[DQ]L)|N\.?D\.?", re.I
)
#: A laboratory has no more words than this for a result that is no number.
_FEW_WORDS = 4


def _remedy(name: str, values: Sequence[str]) -> str:
    recoding = as_typed("data.recode", *(f"{name}:{word}=NUMBER" for word in values or ["<5"]))
    return f"{recoding}, or confirm it with {as_category(name)}"


DETECTION_LIMIT = Check(
    "detection limit",
    "{name!r} holds numbers and limits or words at {sites}, so each value is a category. Give each "
    "of those a number (by custom, half of a lower limit) with {remedy}",
    _remedy,
    of_numbers=True,
)


def among(words: set[str], numbers: set[str]) -> Suspicion | None:
    """Judge a column that is mostly words, by its distinct cells."""
    # In such a column, numbers with a decimal comma are still as they were written.
    numbers = numbers | set(filter(is_number, words))
    limits = {word for word in words if _LIMIT.fullmatch(narrow(word))}
    others = words - numbers - limits
    min_numbers = max(len(others), 1) if limits else FEW_VALUES
    if len(numbers) > min_numbers and len(others) <= _FEW_WORDS:
        return DETECTION_LIMIT.found(*sorted(limits | others)[: 2 * _FEW_WORDS])
    return None

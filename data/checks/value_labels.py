"""Columns of Stata, SPSS and SAS whose value labels may mislead, or are missing."""

import re
from typing import Any

import numpy as np

from data.checks.check import Check, as_category
from data.checks.missing_codes import MISSING_CODE, codes_among
from data.tables.table import Suspicion

PARTLY_LABELLED = Check(
    "partly labelled",
    "Only some values of {name!r} have labels at {sites}, so it is read as numbers. Name those "
    "that mark a missing value in data.missing, or if all are codes, set {remedy}",
    as_category,
    of_numbers=True,
)
NO_CATALOGUE = Check(
    "no catalogue",
    "{name!r} has a format of its own at {sites}, and no catalogue has its labels, so it is read "
    "as amounts. Put the .sas7bcat file beside the data, or set {remedy}",
    as_category,
    of_numbers=True,
)

#: SAS's own formats for amounts, with any width.
_OF_AMOUNTS = re.compile(
    r"(?i)(|[DEFZ]|(BEST|COMMA|DOLLAR|EURO|NEGPAREN|NL|NUMX|PERCENT|PVALUE)\w*)[\d.]*"
)
_MOST_CODES = 50


def check_labelled(
    cells: list[Any], distinct: set[Any], labels: dict[Any, str]
) -> Suspicion | None:
    """Check a column in which some of the `distinct` values have labels."""
    numbers = np.array([x for x in cells if isinstance(x, int | float) and x == x], float)
    missing = codes_among(numbers)
    if not distinct <= labels.keys():
        # The column stays numeric. A labelled missing code is left to the check on such codes.
        return PARTLY_LABELLED.found() if distinct & (labels.keys() - {*missing}) else None
    # The labels take the place of the codes, so no later check could see a missing code.
    return MISSING_CODE.found(*(labels[code] for code in missing)) if missing else None


def lacks_catalogue(sas_format: str, distinct: set[float]) -> bool:
    """Whether a column without labels has a user's format and only a few distinct integers."""
    few = len(distinct) <= _MOST_CODES and not any(value % 1 for value in distinct)
    return few and not _OF_AMOUNTS.fullmatch(sas_format)

"""Running the checks that a site can make on its own table, and wording what they find."""

import re

import numpy as np

from base.errors import listing
from data.checks import codes, dates, detection_limits, layout, missing_codes, value_labels
from data.checks.check import CHECKS
from data.checks.missing_codes import HIDDEN_MISSING_CODE, MISSING_CODE
from data.reading import Reading
from data.tables.cells import TEXT, tally
from data.tables.table import Suspicion, Table

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d(T.*)?")


def suspects(table: Table, names: list[str], reading: Reading) -> dict[str, Suspicion]:
    """Return what is suspect about these columns of a cleaned table, at most one thing each."""
    unsound = table.unsound
    plain = {k: x for k in names if (x := table.columns[k]).ndim == 1 and k not in unsound}
    found = dict.fromkeys(layout.on_other_rows(plain, reading.target), layout.OTHER_ROWS.found())
    for name in names:
        # What the reader has found comes first, unless it is a code that has since been corrected.
        suspicion = table.suspicions.get(name)
        if name in plain and (suspicion is None or _is_corrected(suspicion, table, name)):
            suspicion = _in_column(table, name)
        if suspicion:
            found[name] = suspicion
    if found.get(reading.target) == codes.CODES.found():
        found[reading.target] = codes.OUTCOME_OF_CODES.found()
    return {name: x for name, x in sorted(found.items()) if _matters(x, name, reading)}


def worded(name: str, suspicion: Suspicion, sites: str) -> str:
    """Write the warning for a column, given the listing of the sites at which it is suspect."""
    check, values = CHECKS[suspicion.kind], suspicion.values
    remedy = check.remedy and check.remedy(name, values)
    return check.wording.format(name=name, sites=sites, values=listing(values), remedy=remedy)


def discreet(suspicion: Suspicion) -> Suspicion:
    """Leave the values out. What looks like a code or a limit may be one person's real value."""
    check = CHECKS[suspicion.kind]
    return (HIDDEN_MISSING_CODE if check is MISSING_CODE else check).found()


def _is_corrected(suspicion: Suspicion, table: Table, name: str) -> bool:
    return suspicion.kind == MISSING_CODE.kind and not np.isin(suspicion.values, table[name]).any()


def _matters(suspicion: Suspicion, name: str, reading: Reading) -> bool:
    """Say whether a finding has any bearing on a column in this role."""
    check = CHECKS[suspicion.kind]
    if name == reading.target:
        return check is not value_labels.NO_CATALOGUE
    return not (check.of_numbers and name in reading.labels)


def _in_column(table: Table, name: str) -> Suspicion | None:
    """Run the checks that suit what a column holds: numbers, dates or words."""
    values, is_word = table.parsed(name)
    values = values[~np.isnan(values)]
    if not is_word.any():
        if values.max(initial=0) >= 10 and codes.is_named_like_codes(name):
            return codes.CODES.found()
        return missing_codes.among_numbers(values)
    cells = table.columns[name]
    if cells.dtype != TEXT:  # it has infinite numbers, which stop the run
        return None
    words = set(tally(cells[is_word]))
    if _ISO_DATE.fullmatch(latest := max(words)):
        return missing_codes.among_dates(words) or dates.in_the_future(latest)
    if is_word.sum() < len(values):  # a word among numbers stops the run too
        return None
    numbers = {cell for cell in cells[~is_word].tolist() if cell[-1:].isdecimal()}
    return missing_codes.among_words(numbers) or detection_limits.among(words, numbers)

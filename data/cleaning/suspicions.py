"""Columns that may be misread, as one site can tell from its own table.

Every threshold is a rule of thumb. benchmarks/inputs counts their false alarms on real tables.
"""

import re
from datetime import date, timedelta
from functools import lru_cache

import numpy as np

from base.arrays import Array
from data.cleaning import missing_codes
from data.cleaning.missing_codes import TELLING
from data.cleaning.notation import is_number
from data.reading import Reading
from data.tables.cells import TEXT
from data.tables.labels import narrow
from data.tables.table import Suspicion, Table

#: Those that `data.categories` settles.
_AS_NUMBERS = "codes", "detection limit", "missing code", "no catalogue", "partly labelled"
_LIMIT = re.compile(
    r"([<>≤≥]|less than|greater than|below|above).+|[BA]?(LO[DQ]|[DQ]L)|N\.?D\.?", re.I
)
#: A laboratory has no more words than this for a result that is no number.
_FEW_WORDS = 4
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
#: Words in a column's name: those of systems of codes; those that suggest codes; and those that
#: may go with the latter, as `age` in `age_at_dx` may not.
_SYSTEMS = {"icd", "dgns", "cpt", "drg", "zip", "zipcode", "postcode"}
_OF_CODES = {"dx", "diag", "diagnose", "diagnosis", "diagnoses", "code"}
_OF_WHICH = {"primary", "principal", "main", "secondary", "admitting", "discharge", "proc", "cd"}
_DAY = re.compile(r"\d{4}-\d\d-\d\d(T.*)?")


def suspects(table: Table, names: list[str], reading: Reading) -> dict[str, Suspicion]:
    """Return what is suspect about these columns of a cleaned table."""
    unsound, found = table.unsound, {k: x for k, x in table.suspicions.items() if k in (*names, "")}
    plain = {k: x for k in names if (x := table.columns[k]).ndim == 1 and k not in unsound}
    for name, (kind, labels) in [*found.items()]:
        if kind == "missing code" and name in plain and not np.isin(labels, table[name]).any():
            del found[name]  # it has been corrected since
    for name in plain.keys() - found.keys():
        if suspicion := _in_column(table, name):
            found[name] = suspicion
    found = dict.fromkeys(_on_other_rows(plain, reading.target), Suspicion("other rows")) | found
    if found.get(reading.target) == Suspicion("codes"):
        found[reading.target] = Suspicion("outcome of codes")
    categories = set(reading.labels) - {reading.target}
    return {
        k: x
        for k, x in sorted(found.items())
        if not (k in categories and x.kind in _AS_NUMBERS)
        and x.kind != ("no catalogue" if k == reading.target else "reversed labels")
    }


def _in_column(table: Table, name: str) -> Suspicion | None:
    values, words = table.parsed(name)
    values = values[~np.isnan(values)]
    if not words.any():
        coded = values.max(initial=0) >= 10 and (_named_like_codes(name) or _like_icd9(values))
        return Suspicion("codes") if coded else _missing(*missing_codes.among_numbers(values))
    if (column := table.columns[name]).dtype != TEXT:
        return None
    cells = set(column[words].tolist())
    if _DAY.fullmatch(last := max(cells)):
        future = Suspicion("future date") if last > str(date.today() + timedelta(2)) else None
        return _missing(*missing_codes.among_dates(cells)) or future
    if words.sum() < len(values):  # the run stops, and names the cell
        return None
    numbers = {x for x in column[~words].tolist() if x[-1:].isdecimal()}
    if numbers and all(map(missing_codes.is_code, numbers)):
        return _missing(*sorted(numbers))
    # Beside so many words, numbers with a decimal comma are still as they were written.
    numbers |= set(filter(is_number, cells))
    limits = {x for x in cells if _LIMIT.fullmatch(narrow(x))}
    others = cells - numbers - limits
    if len(numbers) > (max(len(others), 1) if limits else TELLING) and len(others) <= _FEW_WORDS:
        return Suspicion("detection limit", tuple(sorted(limits | others)[: 2 * _FEW_WORDS]))
    return None


def _missing(*codes: str) -> Suspicion | None:
    return Suspicion("missing code", codes) if codes else None


@lru_cache(maxsize=4096)
def _named_like_codes(name: str) -> bool:
    words = {word.lower() for word in _WORD.findall(name)}
    return bool(words & _SYSTEMS or (words & _OF_CODES and words <= _OF_CODES | _OF_WHICH))


def _like_icd9(values: Array) -> bool:
    """A few values, such as 428.0 and 250.01, lie all over the hundreds, and each in many rows."""
    head = values[:1000]
    if not (head.min() > 0 and 400 < head.max() < 1000 and len(head) > 4 * TELLING):
        return False
    distinct = np.unique(head)
    dotted = (
        len({*(distinct % 1).round(2).tolist()} - {0, 0.5}) > 1
        and (distinct == distinct.round(2)).all()
    )
    return bool(dotted and TELLING * len(distinct) < len(head) and np.ptp(distinct) > 150)


def _on_other_rows(columns: dict[str, Array], target: str) -> list[str]:
    """Name the columns that hardly share a row with the target, or else with the fullest one."""

    def known(cells: Array) -> Array:
        return np.asarray(cells != "") if cells.dtype == TEXT else ~np.isnan(cells)

    anchor = known(columns[target]) if target in columns else None
    if anchor is not None and anchor.all():
        return []
    filled = {name: known(cells) for name, cells in columns.items()}
    anchor = max(filled.values(), key=np.sum, default=None) if anchor is None else anchor
    if anchor is None or anchor.sum() < TELLING:
        return []
    return [
        name
        for name, rows in filled.items()
        if rows.sum() >= TELLING and 5 * anchor[rows].mean() < anchor.mean()
    ]

"""Columns that may be misread, as one site can tell from its own table, and what to do about each.

Every threshold is a rule of thumb. benchmarks/inputs counts their false alarms on real tables.
"""

import re
from datetime import date, timedelta
from itertools import product

import numpy as np

from base.arrays import Array
from data.cleaning.notation import NUMBERS
from data.reading import Reading
from data.tables.cells import TEXT, spell
from data.tables.table import Suspicion, Table

WORDING = {
    "missing code": (
        "{name!r} holds {value} at {sites}, far from its other values. If that marks a missing "
        "value, say so: data.missing={name}:{value}"
    ),
    "hidden missing code": (
        "{name!r} holds a value such as -99 or 999 at {sites}, far from its others. If that marks "
        "a missing value, say so: data.missing={name}:VALUE. `fedkin deploy check` shows it there."
    ),
    "detection limit": (
        "{name!r} holds numbers and limits such as <5 at {sites}, so each value is a category. "
        "Give each limit a number, as in data.recode={name}:<5=2.5, or confirm it with "
        "data.categories={name}"
    ),
    "future date": (
        "{name!r} has dates in the future at {sites}. If their years were written with two "
        "digits, move them back a century with data.latest-year={name}:{year}. If one marks a "
        "missing value, add it to data.missing."
    ),
    "other rows": (
        "At {sites}, {name!r} has values only on rows that lack the outcome or most other "
        "columns, as with REDCap's repeating forms. Name the column of ids in data.person and "
        "set data.fill={name}, or put each person's values on one row."
    ),
    "codes": (
        "{name!r} looks like codes at {sites}, such as 038.9, and is read as amounts. If it holds "
        "codes, say so: data.categories={name}"
    ),
    "partly labelled": (
        "Only some values of {name!r} have labels at {sites}, so it is read as numbers. Name those "
        "that mark a missing value in data.missing, or if all are codes, set data.categories={name}"
    ),
    "date cells": (
        "At {sites}, {name!r} has both date cells and dates as text, as when a spreadsheet has "
        "swapped day and month wherever it could. Swap them back with "
        "data.date-cells={site}:swapped, or confirm them with data.date-cells={site}:stored"
    ),
    "only sheet": (
        "The workbook of {sites} has no sheet {value!r}, so the only one that fits is read. To "
        "name a sheet for one site, write data.sheet=SITE:{value}"
    ),
}
#: Those that `data.categories` settles.
_AS_NUMBERS = "codes", "detection limit", "missing code", "partly labelled"
_MISSING_CODE = re.compile(r"-[1-9]|-?(9+|9+[78]|77+|88+)(\.9+)?|-([1-6])\3+|([1-6])\4\4+")
_LIMIT = re.compile(r"([<>≤≥]=?|less than|greater than)\s*\S+|[BA]?(LO[DQ]|[DQ]L)|N\.?D\.?", re.I)
_CODE_NAME = re.compile(
    r"(?i)(.*[ _.-])?(icd|dx|diag|diagnosis|cpt|drg|zip|postcode)[ _.-]?\d*([ _.-]?(cm|code))?"
)
_DAY = re.compile(r"\d{4}-\d\d-\d\d(T.*)?")
#: Fewer values show nothing.
_TELLING = 8


def suspects(table: Table, names: list[str], reading: Reading) -> dict[str, Suspicion]:
    """Return what is suspect about these columns of a cleaned table."""
    unsound, found = table.unsound, {k: x for k, x in table.suspicions.items() if k in (*names, "")}
    plain = {k: x for k in names if (x := table.columns[k]).ndim == 1 and k not in unsound}
    for name in plain.keys() - found.keys():
        if suspicion := _in_column(table, name):
            found[name] = suspicion
    found = dict.fromkeys(_on_other_rows(plain, reading.target), Suspicion("other rows")) | found
    categories = set(reading.labels) - {reading.target}
    return {
        k: x for k, x in sorted(found.items()) if not (k in categories and x.kind in _AS_NUMBERS)
    }


def worded(name: str, suspicion: Suspicion, sites: str, site: str) -> str:
    kind, value = suspicion
    return WORDING[kind].format(
        name=name, value=value, sites=sites, site=site, year=date.today().year
    )


def discreet(suspicion: Suspicion) -> Suspicion:
    """What looks like a missing code may be one person's real value."""
    return Suspicion("hidden missing code") if suspicion.kind == "missing code" else suspicion


def _in_column(table: Table, name: str) -> Suspicion | None:
    values, words = table.parsed(name)
    if not words.any():
        values = values[~np.isnan(values)]
        if _CODE_NAME.fullmatch(name) and len(values) and values.max() >= 100:
            return Suspicion("codes")
        return Suspicion("missing code", code) if (code := _missing_code(values)) else None
    cells = set(table.columns[name][words].tolist()) if table.columns[name].dtype == TEXT else {""}
    if _DAY.fullmatch(last := max(cells)):
        return Suspicion("future date") if last > str(date.today() + timedelta(2)) else None
    if not (limits := {x for x in cells if _LIMIT.fullmatch(x)}):
        return None
    numbers = {*values[~np.isnan(values)].tolist(), *(x for x in cells if any(NUMBERS.read(x)))}
    mostly = len(numbers) > max(len(cells - limits - numbers), 1)
    return Suspicion("detection limit") if mostly and 2 * words.sum() >= len(words) else None


def _missing_code(values: Array) -> str:
    if len(values) < _TELLING or not any(map(_is_code, (values.min(), values.max()))):
        return ""
    distinct, counts = np.unique(values, return_counts=True)
    # Codes come in families, as 97, 98 and 99 do.
    for way, codes in product((1, -1), (1, 2, 3)):
        ordered, held = distinct[::way], counts[::way]
        others, rows = ordered[codes:], held[:codes].sum()
        if len(others) < 2 or not all(map(_is_code, ordered[:codes])):
            continue
        gap, step = abs(others[0] - ordered[codes - 1]), np.median(abs(np.diff(others)))
        # A single 9 or -1 is too little to go by.
        telling = len(values) - rows >= _TELLING - 1 and (rows > 1 or not -9 < ordered[0] <= 9)
        far = gap >= np.ptp(others) and gap > 2 * step
        heaped = rows >= 3 and rows > 2 * held[codes : codes + 5].max()
        negative = ordered[0] < 0 <= others.min()
        if telling and (far or (gap > 4 * step and (heaped or negative))):
            return spell(float(ordered[0]))
    return ""


def _is_code(value: float) -> bool:
    return bool(_MISSING_CODE.fullmatch(spell(float(value))))


def _on_other_rows(columns: dict[str, Array], target: str) -> list[str]:
    """Name the columns that never share a row with the target, or else with the fullest one."""

    def known(cells: Array) -> Array:
        return np.asarray(cells != "") if cells.dtype == TEXT else ~np.isnan(cells)

    anchor = known(columns[target]) if target in columns else None
    if anchor is not None and anchor.all():
        return []
    filled = {name: known(cells) for name, cells in columns.items()}
    anchor = max(filled.values(), key=np.sum, default=None) if anchor is None else anchor
    if anchor is None or anchor.sum() < _TELLING:
        return []
    return [k for k, x in filled.items() if x.sum() >= _TELLING and not (x & anchor).any()]

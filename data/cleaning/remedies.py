"""What a user is told about a column that may be misread. Each setting can be pasted as it is."""

import re
from collections.abc import Iterable
from datetime import date

from base.errors import listing
from base.section import as_typed
from data.cleaning.notation import NUMBERS
from data.tables.cells import spell
from data.tables.labels import narrow, side_of
from data.tables.table import Suspicion

WORDING = {
    "missing code": (
        "{name!r} holds {values} at {sites}, unlike its other values. If that marks a missing "
        "value, say so: {missing}"
    ),
    "hidden missing code": (
        "{name!r} holds a value such as -99 or 999 at {sites}, unlike its other values. `fedkin "
        "deploy check` shows it there. If it marks a missing value, say so: {missing}"
    ),
    "detection limit": (
        "{name!r} holds numbers and limits or words at {sites}, so each value is a category. "
        "Give each of those a number, as in {recode}, or confirm it with {categories}"
    ),
    "future date": (
        "{name!r} has dates in the future at {sites}. If one marks a missing value, add it to "
        "data.missing. If their years were written with two digits, name the last year that is "
        "possible, as in {latest_year}"
    ),
    "other rows": (
        "At {sites}, {name!r} has its values on rows that lack the outcome or most other "
        "columns, as with REDCap's repeating forms. Name the column of ids in data.person and "
        "set {fill}, or put each person's values on one row."
    ),
    "codes": (
        "{name!r} looks like codes at {sites}, such as 038.9, and is read as amounts. If it holds "
        "codes, say so: {categories}"
    ),
    "outcome of codes": (
        "{name!r} looks like codes at {sites}, such as 038.9. If they are classes, set "
        "task=classification, and otherwise task=regression"
    ),
    "partly labelled": (
        "Only some values of {name!r} have labels at {sites}, so it is read as numbers. Name those "
        "that mark a missing value in data.missing, or if all are codes, set {categories}"
    ),
    "no catalogue": (
        "{name!r} has a format of its own at {sites}, and no catalogue has its labels, so it is "
        "read as amounts. Put the .sas7bcat file beside the data, or set {categories}"
    ),
    "reversed labels": (
        "{name!r} is read as its labels at {sites}, and their alphabetical order reverses that of "
        "its codes 0 and 1. For the odds of a 1, set {positive}"
    ),
    "date cells": (
        "At {sites}, {name!r} has both date cells and dates as text, as when a spreadsheet has "
        "swapped day and month wherever it could. Swap them back with data.date-cells=swapped, "
        "or confirm them with data.date-cells=stored"
    ),
    "empty formulas": (
        "At {sites}, {name!r} has formulas whose value is empty, and so missing. If they were "
        "never calculated, open the workbook in a spreadsheet and save it."
    ),
    "only sheet": (
        "The workbook of {sites} has no sheet {values}, so the only one that fits is read. To "
        "name a sheet for one site, write data.sheet=SITE:SHEET"
    ),
    "skipped rows": (
        "At {sites}, data.header passes over a line that looks like a row. If only some files "
        "have further headers, name their sites, as in data.header=SITE:1-3"
    ),
}
_BOUND = re.compile(
    r"(?i)(?:(?P<below>[<≤]|less than|below)|[>≥]|greater than|above)=?\s*([\d.,]+)"
)


def worded(name: str, suspicion: Suspicion, sites: str) -> str:
    kind, values = suspicion
    return WORDING[kind].format(
        name=name,
        sites=sites,
        values=listing(values),
        missing=as_typed("data.missing", *(f"{name}:{x}" for x in values or ["VALUE"])),
        recode=recoding(name, values or ["<5"]),
        latest_year=as_typed("data.latest-year", f"{name}:{date.today().year}"),
        fill=as_typed("data.fill", name),
        categories=as_typed("data.categories", name),
        positive=as_typed("data.positive", *values or ["LABEL"]),
    )


def discreet(suspicion: Suspicion) -> Suspicion:
    """What looks like a missing code or a limit may be one person's real value."""
    if suspicion.kind == "only sheet":  # the run named it
        return suspicion
    return Suspicion("hidden " * (suspicion.kind == "missing code") + suspicion.kind)


def recoding(name: str, words: Iterable[str]) -> str:
    """By custom, a value below a limit of detection is half the limit."""

    def number(word: str) -> str:
        if (side := side_of(word)) >= 0:
            return str(side)
        bound = _BOUND.match(narrow(word))
        limit = next(filter(None, NUMBERS.read(bound[2])), "") if bound else ""
        return spell(float(limit) / (2 if bound["below"] else 1)) if bound and limit else "NUMBER"

    return as_typed("data.recode", *(f"{name}:{word}={number(word)}" for word in words))

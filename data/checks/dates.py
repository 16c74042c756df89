"""Dates that may have the wrong century, or their day and month exchanged."""

from datetime import date, timedelta
from typing import Any

import numpy as np

from base.arrays import Array
from base.section import as_typed
from data.checks.check import Check
from data.reading import Reading
from data.tables.notation import DATES, SHORT_DATE, year_first
from data.tables.table import Suspicion

MONTHS = 12

FUTURE_DATE = Check(
    "future date",
    "{name!r} has dates in the future at {sites}. If one marks a missing value, add it to "
    "data.missing. If their years were written with two digits, name the last year that is "
    "possible, as in {remedy}",
    lambda name, _: as_typed("data.latest-year", f"{name}:{date.today().year}"),
)
DATE_CELLS = Check(
    "date cells",
    "At {sites}, {name!r} has both date cells and dates as text, as when a spreadsheet has "
    "swapped day and month wherever it could. Swap them back with data.date-cells=swapped, "
    "or confirm them with data.date-cells=stored",
)


def in_the_future(latest: str) -> Suspicion | None:
    """Judge a column's latest date, in ISO's notation. Two days allow for any time zone."""
    return FUTURE_DATE.found() if latest > str(date.today() + timedelta(2)) else None


def may_be_year_first(cells: Array, setting: str) -> bool:
    """Say whether dates such as `24-10-12` are year first, or could be for all that `setting` says.

    With slashes or dots the year comes last by custom, unless that leaves a cell without a reading,
    or the last number has more values than the first, as days have.
    """
    dates = [*filter(None, map(SHORT_DATE.match, np.unique(cells, sorted=False).tolist()))]
    if not dates or any(year_first(x.string) == x.string for x in dates):
        return False
    if any(map(str.isalpha, dates[0][0])):  # as in 24-Oct-12, which Excel and SAS write day first
        return setting == "year-first"
    if setting in DATES.ways and all(
        DATES.read(x.string)[DATES.ways.index(setting)] for x in dates
    ):
        return False
    firsts, lasts = ({x[at] for x in dates} for at in (1, 2))
    return (
        setting == "year-first"
        or "-" in dates[0][0]
        or len(lasts) > len(firsts)
        or max(firsts) > "31"
    )


def short_years(reading: Reading) -> str:
    """Word the fault of a column that `may_be_year_first`."""
    site = "".join(f"{name}:" for name in reading.sites[:1])
    settings = (as_typed("data.dates", f"{site}{x}-first") for x in ("year", "day", "month"))
    return (
        f"has dates like 24-10-12, whose year may come first or last. Set {' or '.join(settings)}"
    )


def may_be_swapped(cells: list[Any]) -> bool:
    """Say whether a spreadsheet may have exchanged day and month in a column's date cells.

    One that expects the other order converts the days up to 12, and leaves the later ones as text.
    Somebody may have retyped a few of those.
    """
    days = [cell.day for cell in cells if isinstance(cell, date)]
    if 5 * sum(day > MONTHS for day in days) > len(days):
        return False
    readings = (DATES.read(cell.strip()) for cell in cells if isinstance(cell, str))
    return any(first != second for first, second in readings)

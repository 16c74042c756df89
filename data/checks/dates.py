"""Dates that may have the wrong century, or their day and month exchanged."""

from datetime import date, timedelta
from typing import Any

from base.section import as_typed
from data.checks.check import Check
from data.tables.notation import DATES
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

"""Numbers and dates as people write them. Each has two notations, and a cell may fit both.

A notation gives a cell's two readings in the form that Python parses, or None where one fails.
"""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from functools import lru_cache

from data.tables.cells import DAY, spell
from data.tables.labels import narrow
from data.tables.table import Notation, Readings

_GAPS = "' \N{RIGHT SINGLE QUOTATION MARK}\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}"
_AMOUNT = re.compile(
    r"(?P<debit>\()?(?P<sign>[-+]?)(?:[$€£¥]\s*(?P<late>-?))?"
    rf"(?P<digits>[.,]?\d(?:[\d.,{_GAPS}]*\d)?\.?)(?P<power>[eE][-+]?\d{{1,3}})?"
    r"(?P<last>-?)\s*(?P<unit>[%$€£¥]?)(?(debit)\))"
)
TRUTHS = {"true": "1", "false": "0"}
_THREE_DECIMALS = re.compile(r"^[-+]?[1-9]\d{0,2}\.\d{3}(?=$|[eE])")
_DIGITS = [
    re.compile(rf"(\d*|[1-9]\d{{0,2}}(?:[{group}{_GAPS}]\d{{3}})+)(?:[{mark}](\d*))?")
    for mark, group in (".,", ",.")
]


def _read_number(cell: str) -> Readings:
    """Read an amount with a decimal point, and with a decimal comma.

    Thousands may be grouped, as in `1,234.5`, `1.234,5`, `1 234,5` or `1'234.5`. A currency sign is
    dropped, `(3)` and `3-` are -3, and `12%` is 0.12.
    """
    if not (amount := _AMOUNT.fullmatch(narrow(cell).replace("\N{MINUS SIGN}", "-"))):
        return None, None
    sign = "-" if amount["debit"] or amount["late"] or amount["last"] else amount["sign"]

    def plain(pattern: re.Pattern[str]) -> str | None:
        if not (digits := pattern.fullmatch(amount["digits"])):
            return None
        whole, fraction = re.sub(r"\D", "", digits[1]), f".{digits[2]}" if digits[2] else ""
        text = f"{sign}{whole}{fraction}{amount['power'] or ''}"
        return str(Decimal(text).scaleb(-2)) if amount["unit"] == "%" else text

    return plain(_DIGITS[0]), plain(_DIGITS[1])


def ways_shown(readings: Iterable[Readings]) -> frozenset[int]:
    """Return the ways for which there is evidence: a cell that can be read in no other."""
    return frozenset(1 - pair.index(None) for pair in readings if pair.count(None) == 1)


def is_number(cell: str) -> bool:
    return any(_read_number(cell))


def unambiguous(number: str) -> str:
    """Spell a number so that no decimal mark changes it. 1.234 may be 1234, unlike 1.2340."""
    return _THREE_DECIMALS.sub(r"\g<0>0", number)


_MOMENT = re.compile(
    r"(?:[A-Za-z]{3,9}, )?(?P<day>\w{1,9}[-./ ]{1,2}\w{1,9}[-./, ]{1,2}\d{1,4}|\d\d?[A-Za-z]{3}\d+)"
    r"(?:[T,: ]+(?P<clock>\d\d?:\d\d[\d:.,+Z-]*)\s?(?P<half>[AaPp][Mm])?(?:UTC|GMT)?)?"
)
_NAMED_MONTHS = [
    day + year for day in ("%d %b ", "%d %B ", "%b %d ", "%B %d ", "%d%b") for year in ("%Y", "%y")
]
_HOURS_BEFORE = {"AM": 0, "PM": 12}
#: A date that may start with a two-digit year. The groups are its first and its last number.
SHORT_DATE = re.compile(
    r"(\d\d)(?:[-/](?:\d\d?|[A-Za-z]{3})[-/]|\.\d\d\.(?=\d\d))(\d\d?)(?![\d./-])"
)
_VERSION = re.compile(r"(\d\.\d+|\d+\.\d)\.\d\d")


def _read_date(cell: str) -> Readings:
    """Read a date with any time: with the day first, and with the month first.

    Examples are `2026/01/31`, `31.01.2026`, `31/01/26`, `31 Jan 2026`, `January 31, 2026` and SAS's
    `31JAN2026:08:30:00`. A two-digit year must come last, and lies from 1969 to 2068.
    """
    if not (moment := _MOMENT.fullmatch(narrow(cell))):
        return None, None
    try:
        clock = _clock(moment["clock"] or "00:00", moment["half"])
    except ValueError:
        return None, None
    first, second = (
        datetime.combine(day, clock).isoformat().removesuffix("T00:00:00") if day else None
        for day in _days(moment["day"])
    )
    return first, second


def year_first(cell: str) -> str:
    """Put the century before a cell such as `24-10-12`, if that makes it a date."""
    whole = f"{19 if cell >= '69' else 20}{cell}"
    return whole if SHORT_DATE.match(cell) and _read_date(whole)[0] else cell


def _clock(text: str, half: str | None) -> time:
    clock = time.fromisoformat(text if text[2] == ":" else f"0{text}")
    return clock.replace(hour=clock.hour % 12 + _HOURS_BEFORE[half.upper()]) if half else clock


@lru_cache(maxsize=2**16)
def _days(text: str) -> tuple[date | None, date | None]:
    """Read a date without a time in both orders. A version such as 1.2.10 is no date."""

    def parsed(*formats: str) -> date | None:
        for one in formats:
            with suppress(ValueError):
                return datetime.strptime(re.sub("[-./, ]+", " ", text), one).date()
        return None

    if plain := parsed("%Y %m %d", "%Y %b %d", *_NAMED_MONTHS):
        return plain, plain
    if _VERSION.fullmatch(text):
        return None, None
    return parsed("%d %m %Y", "%d %m %y"), parsed("%m %d %Y", "%m %d %y")


# As Python, pandas and spreadsheets write one. Without its seconds, 1:40 may be a ratio.
_DURATION = re.compile(
    r"(?=.)(?:(?P<days>-?\d{1,9}) days?,? ?)?(?:(?P<sign>[-+]?)(?P<hours>\d{1,9}):"
    r"(?P<minutes>[0-5]\d):(?P<seconds>[0-5]\d(?:\.\d+)?)(?: ?(?P<half>[AP]M))?)?"
)
_ISO_DURATION = re.compile(
    r"(?P<sign>-?)P(?=T?\d)(?:(?P<days>\d{1,9})D)?(?:T(?:(?P<hours>\d{1,9})H)?"
    r"(?:(?P<minutes>\d{1,9})M)?(?:(?P<seconds>\d{1,12}(?:\.\d+)?)S)?)?"
)


def in_days(cell: str) -> str:
    """Return a duration or a time of day as a number of days, and any other cell as it is.

    `30:00:00`, `1 days 06:00:00` and `PT30H` are all 1.25, and `6:00:00 PM` is 0.75.
    """
    if not (match := _DURATION.fullmatch(cell) or _ISO_DURATION.fullmatch(cell)):
        return cell
    parts = match.groupdict("")
    days, hours, minutes, seconds = (
        float(parts[unit] or 0) for unit in ("days", "hours", "minutes", "seconds")
    )
    if half := parts.get("half"):
        hours = hours % 12 + _HOURS_BEFORE[half]
    sign = -1 if parts["sign"] == "-" else 1
    clock = (3600 * hours + 60 * minutes + seconds) / DAY
    # Python's sign is that of the hours alone.
    return spell(days + sign * clock if match.re is _DURATION else sign * (days + clock))


NUMBERS = Notation("decimal", ("point", "comma"), _read_number)
DATES = Notation("dates", ("day-first", "month-first"), _read_date)

"""Values that may stand for a missing one, such as -99 among ages or 1900-01-01 among dates."""

import re
from collections.abc import Collection, Iterator, Sequence

import numpy as np

from base.arrays import Array
from base.section import as_typed
from data.checks.check import FEW_VALUES, Check
from data.tables.cells import NOT_AVAILABLE, R_MISSING, spell
from data.tables.table import Suspicion


def as_missing(name: str, values: Sequence[str]) -> str:
    return as_typed("data.missing", *(f"{name}:{value}" for value in values or ["VALUE"]))


MISSING_CODE = Check(
    "missing code",
    "{name!r} holds {values} at {sites}, unlike its other values. If that marks a missing value, "
    "say so: {remedy}",
    as_missing,
    of_numbers=True,
)
#: The same finding from a node that keeps its values to itself.
HIDDEN_MISSING_CODE = Check(
    "hidden missing code",
    "{name!r} holds a value such as -99 or 999 at {sites}, unlike its other values. `fedkin deploy "
    "check` shows it there. If it marks a missing value, say so: {remedy}",
    as_missing,
)

#: What people type, and the ends of a machine's integers.
_CODE = re.compile(
    r"-[1-9]|-?(9+(\.9+)?|9+[5-8]|77+|88+)|-([1-6])\3+|([1-6])\4\4+|-9{3,}\.\d+"
    r"|-3276[78]|32767|65535|-?214748364[78]"
)
#: Those that are suspect among the other values too, if many rows hold them.
_PLAINEST = np.array([-9999, -999, -99, 99, 99.9, 999, 999.9, 9999, 99999])
#: Codes come in families, as 996 to 999 do.
_FAMILY = 5
#: The first and last days of programs' calendars.
_NO_DAY = re.compile(
    r"(0001|1753|1800|19(00|01|04|60|70))-01-01|1899-12-3[01]|[29]999.*|2099-12-31"
)


def among_numbers(values: Array) -> Suspicion | None:
    codes = codes_among(values)
    return MISSING_CODE.found(*map(spell, codes)) if codes else None


def among_dates(cells: Collection[str]) -> Suspicion | None:
    """Find a calendar's first or last day, over ten years from the other dates."""
    days = sorted({cell[:10] for cell in cells if _NO_DAY.match(cell)})
    years = [int(x[:4]) for x in cells if x[:4].isdecimal() and not _NO_DAY.match(x)]
    codes = [
        day for day in days if years and not min(years) - 10 <= int(day[:4]) <= max(years) + 10
    ]
    return MISSING_CODE.found(*codes) if codes else None


def among_words(numbers: Collection[str]) -> Suspicion | None:
    """Suspect the `numbers` in a column of words, if all of them are usual codes."""
    if numbers and all(map(_CODE.fullmatch, numbers)):
        return MISSING_CODE.found(*sorted(numbers))
    return None


def among_levels(name: str, levels: Sequence[str]) -> Iterator[str]:
    """Warn of a level such as `NA`, which would have been missing in a column of numbers."""
    for level in levels:
        if level.lower() in NOT_AVAILABLE:
            where = " in a predictor, and as missing in effects" if level == R_MISSING else ""
            yield (
                f"{level!r} in {name!r} counts as a value of its own{where}. If it marks a missing "
                f"one, say so: {as_missing(name, [level])}"
            )


def codes_among(values: Array) -> list[float]:
    """Return the usual codes that stand apart from a column's other numbers."""
    if len(values) < FEW_VALUES:
        return []
    low, high = values.min(), values.max()
    inside = _PLAINEST[(low < _PLAINEST) & (high > _PLAINEST)]
    heaps = [x for x in inside.tolist() if np.count_nonzero(values == x) >= _FAMILY]
    # Most columns end here, without being sorted.
    if not (heaps or _is_code(low) or _is_code(high) or (low == 0 and high > FEW_VALUES)):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    found = [x for x in heaps if counts[distinct == x] > 3 * counts[distinct != x].max()]
    # A code at one end makes the others look spread out, and so hides one at the other end.
    for direction in 1, -1, 1:
        kept = ~np.isin(distinct, found)
        found += _at_the_end(distinct[kept][::direction], counts[kept][::direction])
    if not found:
        # Two codes may hide each other, so try each end without the opposite one.
        ends = _at_the_end(distinct[:-1], counts[:-1]) + _at_the_end(distinct[:0:-1], counts[:0:-1])
        found = ends if len(ends) > 1 else []
    if _zero_is_code(values[~np.isin(values, found)]):
        found.append(0.0)
    return sorted(found)


def _is_code(value: float) -> bool:
    return bool(_CODE.fullmatch(spell(float(value))))


def _at_the_end(ordered: Array, counts: Array) -> list[float]:
    """Return the longest run of the first values that are codes, and stand apart from the rest."""
    for length in range(min(_FAMILY, len(ordered) - 2), 0, -1):
        codes, others = np.split(ordered, [length])
        code_rows, other_rows = np.split(counts, [length])
        # Beside a 9, a survey's 7 and 8 are codes too.
        family = all(_is_code(x) or (codes[0] == 9 and x >= 7) for x in codes)
        # A single 9, -1 or 88 is too little to go by, unlike a single -9, 99 or 777.
        blatant = codes[0] <= -9 or re.match("99|[78]..", spell(float(codes[0])))
        rows, rest = code_rows.sum(), other_rows.sum()
        if rest < FEW_VALUES - 1 or not family or not (rows > 1 or blatant):
            continue
        gap, step = abs(others[0] - codes[-1]), np.median(abs(np.diff(others)))
        far = gap >= np.ptp(others) and gap > 2 * step
        heaped = code_rows[-1] > 2 * other_rows[:5].max()
        negative = codes[-1] < 0 <= others.min()
        # A rating scale ends abruptly, where a count tails off.
        scale = np.ptp(others) == len(others) - 1 <= 10 and 10 * other_rows[0] >= rest
        beside = gap > 1 or (negative and len(others) == 2 and 2 * rows < other_rows.min())
        if far or (gap > 4 * step and (heaped or negative)) or (scale and beside and rows > 2):
            return [*codes.tolist()]
    return []


def _zero_is_code(values: Array) -> bool:
    """Say whether there are zeros and all other values lie far above them, as with cholesterol."""
    others = values[values != 0]
    enough = len(values) - len(others) > 2 and len(np.unique(others)) > 2 * FEW_VALUES
    if not enough or others.min() <= 0:
        return False
    relative = others / others.max()  # whose squares cannot overflow
    return bool(5 * relative.min() > relative.mean() > 3.5 * relative.std())

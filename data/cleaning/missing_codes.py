"""Values that may stand for a missing one, such as -99 among ages. All are rules of thumb."""

import re
from collections.abc import Collection, Iterator

import numpy as np

from base.arrays import Array
from data.tables.cells import spell

#: Fewer values show nothing.
TELLING = 8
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


def among_numbers(values: Array) -> list[str]:
    if len(values) < TELLING:
        return []
    low, high = float(values.min()), float(values.max())
    inside = _PLAINEST[(low < _PLAINEST) & (high > _PLAINEST)]
    heaps = [x for x in inside.tolist() if np.count_nonzero(values == x) >= _FAMILY]
    if not (heaps or _is_code(low) or _is_code(high) or (low == 0 and high > TELLING)):
        return []
    distinct, counts = np.unique(values, return_counts=True)
    found = [x for x in heaps if counts[distinct == x] > 3 * counts[distinct != x].max()]
    # A code at one end makes the others look spread out, and so hides one at the other.
    for way in 1, -1, 1:
        kept = ~np.isin(distinct, found)
        found += _at_the_end(distinct[kept][::way], counts[kept][::way])
    if not found and len(ends := _both_ends(distinct, counts)) > 1:
        found = ends
    return [*map(spell, sorted(found + _zero(values[~np.isin(values, found)])))]


def among_dates(cells: Collection[str]) -> Iterator[str]:
    """The `cells` are in ISO's form."""
    years = [int(x[:4]) for x in cells if x[:4].isdecimal() and not _NO_DAY.match(x)]
    for day in sorted({x[:10] for x in cells if _NO_DAY.match(x)}) if years else ():
        if not min(years) - 10 <= int(day[:4]) <= max(years) + 10:
            yield day


def is_code(cell: str) -> bool:
    return bool(_CODE.fullmatch(cell))


def _is_code(value: float) -> bool:
    return is_code(spell(float(value)))


def _at_the_end(ordered: Array, held: Array) -> list[float]:
    """Return the longest run of the first values that are codes, and stand apart from the rest."""
    for codes in range(min(_FAMILY, len(ordered) - 2), 0, -1):
        others, rows, rest = ordered[codes:], held[:codes].sum(), held[codes:].sum()
        family = (_is_code(x) or (ordered[0] == 9 and x >= 7) for x in ordered[:codes])
        if rest < TELLING - 1 or not all(family):
            continue
        gap, step = abs(others[0] - ordered[codes - 1]), np.median(abs(np.diff(others)))
        far = gap >= np.ptp(others) and gap > 2 * step
        heaped = held[codes - 1] > 2 * held[codes : codes + 5].max()
        negative = ordered[codes - 1] < 0 <= others.min()
        # A scale ends abruptly, where a count tails off.
        scale = np.ptp(others) == len(others) - 1 <= 10 and 10 * held[codes] >= rest
        beside = gap > 1 or (negative and len(others) == 2 and 2 * rows < held[codes:].min())
        # A single 9, -1 or 88 is too little to go by.
        if (rows > 1 or ordered[0] <= -9 or re.match("99|[78]..", spell(float(ordered[0])))) and (
            far or (gap > 4 * step and (heaped or negative)) or (scale and beside and rows > 2)
        ):
            return [*ordered[:codes].tolist()]
    return []


def _both_ends(distinct: Array, counts: Array) -> list[float]:
    return _at_the_end(distinct[:-1], counts[:-1]) + _at_the_end(distinct[:0:-1], counts[:0:-1])


def _zero(values: Array) -> list[float]:
    """0 is a real amount, unless all others lie far above it, as with cholesterol."""
    others = values[values != 0]
    telling = len(values) - len(others) > 2 and len(np.unique(others)) > 2 * TELLING
    if not telling or others.min() <= 0:
        return []
    relative = others / others.max()  # whose squares cannot overflow
    return [0.0] * bool(5 * relative.min() > relative.mean() > 3.5 * relative.std())

"""Columns that change what a row means, but that no setting names. The run cannot go on then."""

import re
from collections import Counter

import numpy as np

from base.errors import FedkinError
from base.section import as_typed
from data.checks.check import FEW_VALUES, Check
from data.settings import DataSettings
from data.tables.table import Suspicion, Table

ENTRY = Check(
    "entry",
    "{name!r} looks like the time at which a row begins to be at risk, at {sites}, and without it "
    "every row would be at risk from time 0. If it is, set {remedy}",
    lambda name, _: (
        f"{as_typed('data.entry', name)}. If not, name it in data.features or data.ignore."
    ),
    stops=True,
)
FREQUENCY = Check(
    "frequency",
    "The file looks like a table of counts at {sites}, in which a row stands for {name!r} people. "
    "If it is, set {remedy}",
    lambda name, _: (
        f"{as_typed('data.frequency', name)}. If not, name it in data.features or data.ignore."
    ),
    stops=True,
)

_START = re.compile(r"(?i)start|entry|enter|begin|^from$|(?<=t)[01]$|(?<=time)[_.]?[01]$")
#: What else such a name may hold, beside a part of the time's own name. `bmi_at_entry` is no time.
_UNITS = re.compile(
    r"(?i)time|day|week|month|year|study|interval|(?<![a-z])(at|t|fu)(?![a-z])|[\W_]"
)
_FREQUENCY = re.compile(
    r"(?i)(.*[\W_])?(n|num(ber)?|freq(uency)?|counts?|total|cases|people|persons|patients)([\W_].*)?"
)
_CENSORING = re.compile(
    r"(?i)(.*[\W_]|is)?(cens|alive|survived|(event)?free|lost)([\W_].*|fl(ag)?|\d)?"
    r"|.*(cnsr|cens[ou]r|zensi).*"
)
#: Columns that repeat a table's counts as percentages.
_SHARE = re.compile(r"(?i)percent|pct|%|(?<![a-z])(prop(ortion)?|share|cum(ulative)?)(?![a-z])")
#: In a table of counts, no other column has more values, unless each has a few rows.
_MOST_LEVELS = 20
#: Up to this share of the times of entry may be typing errors or missing codes. Rule of thumb.
_ODD = 0.05


def unnamed(table: Table, settings: DataSettings) -> dict[str, Suspicion]:
    """Find the times of entry and the frequencies among the columns that no setting names."""
    named = {*settings.reading("").names, *table.unsound}
    plain = [name for name, cells in table.columns.items() if cells.ndim == 1]
    found = {}
    for name in (name for name in plain if name not in named and len(table) >= FEW_VALUES / 2):
        if settings.time and not settings.entry and _is_entry(table, name, settings.time):
            found[name] = ENTRY.found()
        elif (
            not settings.frequency
            and _FREQUENCY.fullmatch(name)
            and _counts_rows(table, name, plain)
        ):
            found[name] = FREQUENCY.found()
    return found


def refuse_censoring_flag(settings: DataSettings) -> None:
    """Stop if the name of a survival target leaves open whether 1 is the event."""
    if settings.time and not settings.positive and _CENSORING.fullmatch(settings.target):
        raise FedkinError(
            f"{settings.target!r} is named like a censoring flag, so a 1 may mean that there was "
            "no event. Say which value is the event: data.positive=0 or data.positive=1."
        )


def _is_entry(table: Table, name: str, time: str) -> bool:
    """Say whether a column precedes the rows' times, and is named so or goes on where rows end."""
    starts, stops = table.parsed(name)[0], table.parsed(time)[0]
    odd = (starts > stops) | (starts < 0)
    late = starts[(starts > 0) & ~odd].tolist()
    if not late or odd.mean() > _ODD:
        return False
    rest = _UNITS.sub("", _START.sub("", name)).lower().removesuffix("s")
    paired = name.lower().endswith("in") and time.lower() == f"{name[:-2].lower()}out"
    if paired or (_START.search(name) and rest in time.lower()):
        return True
    # Among a few distinct times, any small number would seem to be where some row ends.
    varied = len(set(stops.tolist())) > _MOST_LEVELS and len(late) >= FEW_VALUES
    return bool(varied and 0 in starts and not Counter(late) - Counter(stops.tolist()))


def _counts_rows(table: Table, name: str, plain: list[str]) -> bool:
    """Say whether a column holds counts, beside few levels whose combinations have a row each."""
    counts = table.parsed(name)[0]
    others = [table.unchecked()[x].tolist() for x in plain if x != name and not _SHARE.search(x)]
    if not (others and ((counts >= 0) & (counts % 1 == 0)).all() and counts.max() > 1):
        return False
    levels = [len(set(cells)) for cells in others]
    combinations = len(set(zip(*others, strict=True)))
    # A few rows of many columns are distinct anyway. A table has most of the possible combinations.
    full = 4 * len(table) >= np.prod(levels, dtype=float)
    few = max(levels) <= max(_MOST_LEVELS, len(table) / 3)
    return few and combinations == len(table) and bool(full)

"""Warnings where one site may write a column in another way than the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from base.errors import listing
from data.schema.moments import Moments
from data.schema.profiles import Profile
from data.settings import DataSettings
from data.tables.labels import finder, loose_key

#: How many times the other sites' spread is suspect. Rule of thumb.
_SUSPECT = {"number": 10, "date": 3}
_CAUSES = {"number": "its unit or decimal mark", "date": "the order of its day, month and year"}
#: Among more levels, each site may well have its own. Rule of thumb.
_FEW_LEVELS = 20


def on_spread(name: str, kind: str, sites: dict[str, Moments]) -> Iterator[str]:
    spreads = {site: x.deviation for site, x in sites.items() if x.deviation}
    if len(spreads) < 2:
        return
    usual, limit = np.sort([*spreads.values()])[(len(spreads) - 1) // 2], _SUSPECT[kind]
    # A short period is nothing unusual.
    least = usual / limit if kind == "number" else 0
    odd = [site for site, sd in spreads.items() if not least <= sd <= limit * usual]
    if 0 < len(odd) <= 2:
        yield (
            f"{name!r} varies {spreads[odd[0]] / usual:.2g} times as much at {odd[0]!r} as "
            f"elsewhere. Check {_CAUSES[kind]} there, and look for a mark of a missing value."
        )


def on_spellings(name: str, levels: Sequence[str], sites: dict[str, list[str]]) -> Iterator[str]:
    if twins := _twins(levels):
        yield f"{name!r} has both {listing(twins)}, which count as different. If not, correct one."
    elif len(levels) <= _FEW_LEVELS:
        position = finder(levels)
        held = {site: set(map(position, named)) for site, named in sites.items() if len(named) > 1}
        holders = Counter(level for codes in held.values() for level in codes)
        for site, codes in held.items():
            alone = [levels[at] for at in sorted(codes) if holders[at] == 1]
            absent = sorted(holders.keys() - codes)
            lacked = [levels[at] for at in absent if holders[at] == len(held) - 1]
            if alone and lacked:
                yield (
                    f"In {name!r}, only {site!r} has {listing(alone, 4)}, and it lacks the others' "
                    f"{listing(lacked, 4)}. If these mean the same, write them alike."
                )
                return


def on_names(profiles: dict[str, Profile], settings: DataSettings) -> Iterator[str]:
    if twins := _twins(profiles):
        yield f"{listing(twins)} count as different sites. If they are one, write its name alike."
    looks: defaultdict[str, dict[str, str]] = defaultdict(dict)
    for site, profile in profiles.items():
        for name, look in profile.looks.items():
            looks[name].setdefault(look, site)
    for name, seen in looks.items():
        if {"code", "number"} <= seen.keys() and name not in settings.categories:
            yield (
                f"{name!r} has leading zeros at {seen['code']!r}, so it holds codes, also at "
                f"{seen['number']!r}. If it holds quantities, remove the zeros."
            )
    known = {*map(loose_key, (*looks, *settings.reading("").names))}
    for mark in () if settings.features else settings.missing:
        column = mark.replace("=", ":").rpartition(":")[0]
        if any(map(str.isalpha, column)) and (":" not in mark or loose_key(column) not in known):
            yield f"data.missing has {mark!r}, which names no column. Write COLUMN:MARK for one."


def _twins(names: Iterable[str]) -> list[str]:
    """Return the first names that differ only in case, spaces or leading zeros."""
    alike = defaultdict(list)
    for name in names:
        alike[loose_key(name).lstrip("0")].append(name)
    return next((twins for twins in alike.values() if len(twins) > 1), [])

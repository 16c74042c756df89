"""Warnings where one site may write a column in another way than the rest."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np
import regex

from base.errors import listing, suggestion
from base.section import as_typed
from data.cleaning.remedies import WORDING, worded
from data.corrections import Corrections, ways_to_read
from data.formats.registry import stem
from data.reading import FileSettings
from data.schema.moments import Moments
from data.schema.other_units import other_unit
from data.schema.profiles import Profile
from data.settings import DataSettings
from data.tables.labels import finder, loose_key, side_of
from data.tables.table import Suspicion
from strategies.settings import Settings

#: How many times the other sites' spread is suspect. Rule of thumb.
_SUSPECT = {"number": 6, "date": 3}
_CAUSES = {
    "number": "its unit (data.units converts it) or decimal mark",
    "date": "the order of its day, month and year",
}
#: The marks that make no level another. `AB-` is not `AB`, nor 1.5 15, but E11.9 is E119.
_PUNCTUATION = regex.compile(
    r"(?:^-|(?<!\pL{4})-$|[%#]|(?<=^\PL*\d)[-.,:/](?=\d))(*SKIP)(*F)|[\pP\s]"
)
_DASH = regex.compile(r"[\p{Pd}\N{MINUS SIGN}]")
#: Among more levels, each site may well have its own. Rule of thumb.
_FEW_LEVELS = 20


def on_suspicions(profiles: dict[str, Profile], settings: Settings) -> Iterator[str]:
    holders = defaultdict[tuple[str, str], dict[str, tuple[str, ...]]](dict)
    for site, profile in profiles.items():
        for name, (kind, values) in profile.suspicions.items():
            holders[name, kind][site] = values
    settled = {
        "outcome of codes": settings.task != "auto" or settings.data.positive,
        "reversed labels": settings.task == "clustering" or settings.data.positive,
    }
    for (name, kind), sites in holders.items():
        if kind in WORDING and not settled.get(kind):
            values = tuple(dict.fromkeys(x for own in sites.values() for x in own))
            yield worded(name, Suspicion(kind, values), listing(sites, 4))


def with_missing_codes(profiles: dict[str, Profile]) -> set[str]:
    """Name the columns whose means and spreads say nothing of their units."""
    suspicions = (x for profile in profiles.values() for x in profile.suspicions.items())
    return {name for name, (kind, _) in suspicions if kind.endswith("missing code")}


def on_units(name: str, sites: dict[str, Moments]) -> Iterator[str]:
    if unit := other_unit(sites):
        yield (
            f"{name!r} has a mean of {unit.mean:.3g} at {listing(unit.sites, 4)}, and of "
            f"{unit.usual:.3g} elsewhere. If it has another unit there, convert it with "
            + as_typed("data.units", *(f"{site}:{name}:xFACTOR" for site in unit.sites[:8]))
        )


def on_spread(name: str, kind: str, sites: dict[str, Moments]) -> Iterator[str]:
    if kind == "number" and (found := [*on_units(name, sites)]):
        yield from found
        return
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
    position = finder(levels)
    held = {site: set(map(position, named)) for site, named in sites.items()}
    holders = Counter(level for codes in held.values() for level in codes)
    if groups := _twins(sorted(levels, key=lambda x: (-holders[position(x)], len(x)))):
        usual = {twin: first for first, *others in groups[:4] for twin in others}
        at = listing((site for site, codes in held.items() if position(groups[0][-1]) in codes), 4)
        yield (
            f"{name!r} has both {listing(groups[0])}{at and f' (the last at {at})'}, which count "
            "as different. If they are not, set "
            + as_typed("data.recode", *(f"{name}:{old}={new}" for old, new in usual.items()))
        )
    elif len(levels) <= _FEW_LEVELS:
        held = {site: codes for site, codes in held.items() if len(codes) > 1}
        holders = Counter(level for codes in held.values() for level in codes)
        for site, codes in held.items():
            alone = [levels[at] for at in sorted(codes) if holders[at] == 1]
            absent = sorted(holders.keys() - codes)
            lacked = [levels[at] for at in absent if holders[at] == len(held) - 1]
            if alone and lacked:
                changes = (f"{site}:{name}:{x}={_meant(x, lacked)}" for x in alone[:8])
                yield (
                    f"In {name!r}, only {site!r} has {listing(alone, 4)}, and it lacks the others' "
                    f"{listing(lacked, 4)}. If these mean the same, say so with "
                    + as_typed("data.recode", *changes)
                )
                return


def on_names(profiles: dict[str, Profile], settings: DataSettings) -> Iterator[str]:
    for first, *others in _twins(sorted(profiles, key=len))[:1]:
        changes = (f"{settings.site_column}:{name}={first}" for name in others)
        remedy = f"set {as_typed('data.recode', *changes)}" * bool(settings.site_column)
        yield (
            f"{listing([first, *others])} count as different sites. If they are one, "
            + (remedy or "write its name alike.")
        )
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


def on_settings(profiles: dict[str, Profile], settings: DataSettings) -> Iterator[str]:
    """A setting for a misspelt site or column would do nothing."""
    for key, field in FileSettings.model_fields.items():
        for site in (x.rpartition(":")[0] for x in getattr(settings, key)):
            # It may as well name a file of edges.
            if finder([*profiles])(site) < 0 and (meant := suggestion(site, profiles)):
                yield f"data.{field.alias} names {site!r}, which is no site.{meant}"
    columns = {name for profile in profiles.values() for name in profile.looks}
    known = {*map(loose_key, (*columns, *settings.reading("").names))}
    sites = {"", *map(loose_key, (*profiles, stem(Path(settings.path))))}
    for key, field in Corrections.model_fields.items():
        for text in getattr(settings, key):
            entries = [*ways_to_read(f"{text}:" if key == "fill" else text)]
            # A mark of a missing value needs no column, and the sites describe only data.features.
            bare = not any(map(str.isalpha, text.replace("=", ":").rpartition(":")[0]))
            named = any(x.site in sites and x.column in known for x in entries)
            if not (named or (key == "missing" and (bare or settings.features))):
                yield (
                    f"data.{field.alias} has {text!r}, which names no column that is used, or no "
                    "site. Correct it: the column comes first, or after the site, as in COLUMN:..."
                )


def _meant(level: str, others: list[str]) -> str:
    """`F` is `female`, and `Y` is `yes`."""
    key, side = loose_key(level), side_of(level)
    alike = [x for x in others if loose_key(x).startswith(key) or key.startswith(loose_key(x))]
    alike = alike or [x for x in others if side_of(x) == side >= 0]
    return alike[0] if len(alike) == 1 and not key[:1].isdecimal() else "NEW"


def _twins(names: Iterable[str]) -> list[list[str]]:
    """Group the names that differ only in case, spaces, punctuation or leading zeros."""
    alike = defaultdict(list)
    for name in names:
        bare = _PUNCTUATION.sub("", _DASH.sub("-", loose_key(name)))
        alike[bare.lstrip("0") or name].append(name)
    return [twins for twins in alike.values() if len(twins) > 1]

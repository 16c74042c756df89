"""Warnings where one site may write a column in another way than the rest."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import numpy as np

from base.errors import listing
from data.cleaning.suspicions import WORDING, worded
from data.corrections import Corrections, ways_to_read
from data.formats.registry import stem
from data.schema.moments import Moments
from data.schema.profiles import Profile
from data.settings import DataSettings
from data.tables.labels import finder, loose_key

#: How many times the other sites' spread is suspect. Rule of thumb.
_SUSPECT = {"number": 10, "date": 3}
_CAUSES = {"number": "its unit or decimal mark", "date": "the order of its day, month and year"}
#: Pounds are 2.2 times kilograms. An amount's deviation is at most so many times its mean.
_LEAST_FACTOR, _SKEWED = 1.9, 5
#: The marks that make no level another. `A-` is not `A`, nor 1.5 15.
_PUNCTUATION = re.compile(r"""(?<!\d)[.,:/ ]|[.,:/ ](?!\d)|[;!?'"()_\u2019\u3002]|(?<=\D)-(?=\D)""")
#: Among more levels, each site may well have its own. Rule of thumb.
_FEW_LEVELS = 20


def on_suspicions(profiles: dict[str, Profile]) -> Iterator[str]:
    holders = defaultdict(list)
    for site, profile in profiles.items():
        for name, suspicion in profile.suspicions.items():
            holders[name, suspicion].append(site)
    for (name, suspicion), sites in holders.items():
        if suspicion.kind in WORDING:
            yield worded(name, suspicion, listing(sites, 4), sites[0])


def on_units(name: str, sites: dict[str, Moments]) -> Iterator[str]:
    """Another unit parts the sites in two, and changes the mean and the spread by one factor."""
    known = {site: x for site, x in sites.items() if x.deviation}
    if len(known) < 2 or any(x.mean < x.deviation / _SKEWED for x in known.values()):
        return
    order = sorted(known, key=lambda site: known[site].mean)
    means, spreads = np.log([(known[x].mean, known[x].deviation) for x in order]).T
    errors = [known[x].deviation / known[x].mean / np.sqrt(known[x].rows) for x in order]
    cut = np.diff(means).argmax() + 1
    gap, factor, wider = (
        means[cut] - means[cut - 1],
        np.median(means[cut:]) - np.median(means[:cut]),
        np.median(spreads[cut:]) - np.median(spreads[:cut]),
    )
    apart = gap > max(
        np.ptp(means[:cut]), np.ptp(means[cut:]), 4 * np.hypot(*errors[cut - 1 :][:2])
    )
    if apart and factor > np.log(_LEAST_FACTOR) and abs(wider - factor) < 0.7 * factor:
        low = 2 * cut <= len(order)
        odd, ratio = (order[:cut], np.exp(-factor)) if low else (order[cut:], np.exp(factor))
        yield (
            f"{name!r} is about {ratio:.3g} times as large at {listing(odd, 4)} as elsewhere, in "
            "its mean and roughly in its spread. If it has another unit there, convert it by the "
            f"exact factor, as in data.units={odd[0]}:{name}:{'x' if low else '/'}"
            f"{np.exp(factor):.3g}"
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
    if twins := _twins(levels):
        at = listing((site for site, named in sites.items() if twins[-1] in named), 4)
        yield (
            f"{name!r} has both {listing(twins)}{at and f' (the last at {at})'}, which count as "
            f"different. If they are not, set data.recode={name}:{twins[-1]}={twins[0]}"
        )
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
                    f"{listing(lacked, 4)}. If these mean the same, say so with data.recode="
                    f"{site}:{name}:OLD=NEW"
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


def _twins(names: Iterable[str]) -> list[str]:
    """Return the first names that differ only in case, spaces, punctuation or leading zeros."""
    alike = defaultdict(list)
    for name in names:
        alike[_PUNCTUATION.sub("", loose_key(name)).lstrip("0") or name].append(name)
    return next((twins for twins in alike.values() if len(twins) > 1), [])

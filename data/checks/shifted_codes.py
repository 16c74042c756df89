"""Codes that start at 1 at some sites and at 0 at others, such as 1/2 and 0/1 for sex."""

from collections import defaultdict
from collections.abc import Mapping

import numpy as np

from base.errors import FedkinError, listing
from base.section import as_typed
from data.checks.check import FEW_ROWS
from data.schema.profiles import Profile
from data.settings import DataSettings
from data.tables.labels import loose_key
from data.tables.table import Table

_HIGHEST = 5


def ranges(table: Table, names: list[str], least: int) -> dict[str, tuple[int, int]]:
    """Return the lowest and highest code of each column that holds only a few whole numbers.

    A column is left out unless at `least` so many rows have each of the two.
    """
    found = {}
    for name in names if len(table) >= FEW_ROWS else ():
        if table.columns[name].ndim > 1 or name in table.unsound:
            continue
        values, words = table.parsed(name)
        values = values[~np.isnan(values)]
        if words.any() or ((values < 0) | (values > _HIGHEST) | (values != values.round())).any():
            continue
        codes = np.flatnonzero(counts := np.bincount(values.astype(int))).tolist()
        if len(codes) > 1 and min(counts[codes[0]], counts[codes[-1]]) >= least:
            found[name] = codes[0], codes[-1]
    return found


def refuse(profiles: Mapping[str, Profile], data: DataSettings) -> None:
    """Stop if a column runs from 0 to k at some sites, and from 1 to k + 1 at all others."""
    sites: dict[str, dict[tuple[int, int], list[str]]] = defaultdict(lambda: defaultdict(list))
    for site, profile in profiles.items():
        for name, ends in profile.codes.items():
            sites[loose_key(name)][ends].append(site)
    excused = {*map(loose_key, (data.time, data.exposure, data.weight))}
    excused |= {entry.column for entry in data.entries("recode") if entry.rule == "1=1"}
    for name in sites.keys() - excused:
        match sorted(sites[name].items()):
            case [((0, highest), usual), ((1, shifted), odd)] if shifted == highest + 1:
                codes = range(1, shifted + 1)
                entries = (f"{site}:{name}:{code}={code - 1}" for site in odd for code in codes)
                raise FedkinError(
                    f"{name!r} runs from 1 to {shifted} at {listing(odd, 4)}, and from 0 to "
                    f"{highest} at {listing(usual, 4)}. Make the codes mean the same, as with "
                    f"{as_typed('data.recode', *entries)} if they are in the same order. If they "
                    f"mean the same already, say so with {as_typed('data.recode', f'{name}:1=1')}"
                )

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
#: In place of a range, for a target that has other numbers than codes.
_NO_CODES = -1, -1
#: Among a target's codes up to 2, this share may be stray values, such as 9. Rule of thumb.
_STRAY = 0.1


def ranges(
    table: Table, names: list[str], least: int, target: str = ""
) -> dict[str, tuple[int, int]]:
    """Return the lowest and highest code of each column that holds only a few whole numbers.

    Both codes must occur in `least` rows or more. A `target` with codes up to 2 is included even at
    a small site, and even if it has only one code.
    """
    found, large = {}, len(table) >= FEW_ROWS
    for name in (x for x in names if large or x == target):
        if table.columns[name].ndim > 1 or name in table.unsound:
            continue
        values, words = table.parsed(name)
        values = values[~np.isnan(values)]
        others = (values < 0) | (values > _HIGHEST) | (values != values.round())
        if name == target and others.any():
            if others.mean() <= _STRAY and values[~others].max() <= 2:
                values, others = values[~others], others[~others]
            elif others.sum() >= least:
                found[name] = _NO_CODES
        if others.any() or words.any() or not len(values):
            continue
        low, high = np.flatnonzero(counts := np.bincount(values.astype(int)))[[0, -1]].tolist()
        telling = (large and low < high) or (name == target and high <= 2)
        if telling and min(counts[low], counts[high]) >= least:
            found[name] = low, high
    return found


def refuse(profiles: Mapping[str, Profile], data: DataSettings) -> None:
    """Stop if some sites' codes lack the others' 0, and go beyond their highest."""
    columns = defaultdict[str, dict[str, tuple[int, int]]](dict)
    for site, profile in profiles.items():
        for name, ends in profile.codes.items():
            columns[loose_key(name)][site] = ends
    excused = {*map(loose_key, (data.time, data.exposure, data.weight))}
    excused |= {entry.column for entry in data.entries("recode") if entry.rule == "1=1"}
    for name in sorted(columns.keys() - excused):
        sites = columns[name]
        # Under label skew, or among counts, a site's values may start anywhere.
        if any(low not in (0, 1) and (low, high) != (2, 2) for low, high in sites.values()):
            continue
        usual = {site: high for site, (low, high) in sites.items() if low == 0}
        highest = max(usual.values(), default=0)
        odd = {site: high for site, (low, high) in sites.items() if low and high > highest}
        if highest and odd:
            shifted = max(odd.values())
            entries = (f"{x}:{name}:{code + 1}={code}" for x in odd for code in range(shifted))
            raise FedkinError(
                f"{name!r} runs from 1 to {shifted} at {listing(odd, 4)}, and from 0 to "
                f"{highest} at {listing(usual, 4)}. Make the codes mean the same, as with "
                f"{as_typed('data.recode', *entries)} if they are in the same order. If they "
                f"mean the same already, say so with {as_typed('data.recode', f'{name}:1=1')}"
            )

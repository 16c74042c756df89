"""A site's first description of its table, and the choice of feature columns from all of them."""

from collections.abc import Collection

import numpy as np
from pydantic import BaseModel

from data.cells import TEXT, has_codes
from data.errors import FedkinError, suggestion
from data.settings import DataSettings
from data.splits import read_times, timeline
from data.table import GIVEN_SPLIT, Table


class Profile(BaseModel, frozen=True):
    rows: int
    digest: str
    looks: dict[str, str]
    """What each possible feature looks like at this site: a kind of feature, or `code`."""
    timeline: list[tuple[float, int]]


def profile(table: Table, settings: DataSettings) -> Profile:
    if not len(table):
        raise FedkinError(f"{table.origin} has a header but no rows. Add rows, or remove the file.")
    for key, names in (settings.roles | {"data.text": (settings.text_column,)}).items():
        for name in filter(None, names):
            table.require(name, f"Correct {key}, or add the column.")
            table.cells(name)
    if settings.features and not table.columns.keys() & set(settings.features):
        table.require(settings.features[0], "Correct data.features, or add the column.")
    taken = {name for names in settings.roles.values() for name in names} | {settings.site_column}
    wanted = set(settings.features) or table.columns.keys() - taken - {GIVEN_SPLIT}
    chosen = wanted & table.columns.keys()
    return Profile(
        rows=len(table),
        digest=table.digest(),
        looks={name: _look(table, name) for name in sorted({*chosen, settings.text_column} - {""})},
        timeline=timeline(read_times(table, settings.order_by)) if settings.order_by else [],
    )


def _look(table: Table, name: str) -> str:
    cells = table[name]
    if cells.dtype != TEXT:
        return "vector" if cells.ndim == 2 else "image"
    if has_codes(cells):
        return "code"
    values, words = table.parsed(name)
    return "number" if (~np.isnan(values)).sum() > words.sum() else "category"


def agree_kinds(profiles: dict[str, Profile], settings: DataSettings) -> dict[str, str]:
    """Return each feature's kind, in name order, so that no site's column order matters."""
    names = sorted({name for profile in profiles.values() for name in profile.looks})
    _refuse_unknown(names, settings)
    return {
        name: _kind(name, {p.looks[name] for p in profiles.values() if name in p.looks}, settings)
        for name in names
        if name not in settings.ignore
    }


def absent_columns(profiles: dict[str, Profile], names: Collection[str]) -> dict[str, list[str]]:
    """Return, for each site that lacks some of these columns, which ones."""
    absent = {site: [x for x in names if x not in p.looks] for site, p in profiles.items()}
    return {site: lacked for site, lacked in absent.items() if lacked}


def _refuse_unknown(names: list[str], settings: DataSettings) -> None:
    if settings.features:  # the sites have described these alone
        known, lists = names, {"data.features": settings.features}
    else:
        known = [*names, settings.site_column, *(x for xs in settings.roles.values() for x in xs)]
        lists = {"data.ignore": settings.ignore, "data.categories": settings.categories}
    for key, named in lists.items():
        for name in named:
            if name not in known:
                raise FedkinError(
                    f"{key} names the column {name!r}, which no site has."
                    f"{suggestion(name, names)} Correct it, or take it out."
                )


def _kind(name: str, looks: set[str], settings: DataSettings) -> str:
    if name == settings.text_column:
        return "text"
    if arrays := looks & {"image", "vector"}:
        return min(arrays)
    if name in settings.categories or "code" in looks:
        return "category"
    # If any site has numbers, one that has words is told so, with the line.
    return "number" if "number" in looks else "category"

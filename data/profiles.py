"""A site's first description of its table, and the choice of feature columns from all of them."""

import numpy as np
from pydantic import BaseModel

from data.cells import TEXT, has_codes, parse_numbers
from data.errors import FedkinError, at_site, listing, suggestion
from data.settings import DataSettings
from data.splits import read_times, timeline
from data.table import Table


class Profile(BaseModel, frozen=True):
    rows: int
    digest: str
    looks: dict[str, str]
    """What each possible feature looks like at this site: a kind of feature, or `code`."""
    timeline: list[tuple[float, int]]


def profile(table: Table, settings: DataSettings) -> Profile:
    if not len(table):
        raise FedkinError(f"{table.origin} has a header but no rows. Add rows, or remove the file.")
    wanted = {"data.features": settings.features, "data.text": (settings.text,)}
    for key, names in (settings.roles | wanted).items():
        for name in filter(None, names):
            table.require(name, f"Correct {key}, or add the column.")
    taken = {name for names in settings.roles.values() for name in names} | {settings.site_column}
    chosen = settings.features or [name for name in table.columns if name not in taken]
    return Profile(
        rows=len(table),
        digest=table.digest(),
        looks={name: _look(table, name) for name in sorted({*chosen, settings.text} - {""})},
        timeline=timeline(read_times(table, settings.order_by)) if settings.order_by else [],
    )


def _look(table: Table, name: str) -> str:
    cells = table[name]
    if cells.dtype != TEXT:
        return "image"
    if has_codes(cells):
        return "code"
    values, words = parse_numbers(cells)
    return "number" if (~np.isnan(values)).sum() > words.sum() else "category"


def agree_kinds(profiles: dict[str, Profile], settings: DataSettings) -> dict[str, str]:
    """Return each feature's kind, in name order, so that no site's column order matters."""
    names = sorted({name for profile in profiles.values() for name in profile.looks})
    _refuse_unknown(names, settings)
    kinds = {}
    for name in (name for name in names if name not in settings.ignore):
        holders = [site for site, profile in profiles.items() if name in profile.looks]
        if len(holders) < len(profiles):
            lacking = next(site for site in profiles if name not in profiles[site].looks)
            with at_site(lacking):
                raise FedkinError(
                    f"its file has no column {name!r}, unlike {listing(holders, 3)}. "
                    "Add or rename the column, or leave it out with data.ignore."
                )
        kinds[name] = _kind(name, {profile.looks[name] for profile in profiles.values()}, settings)
    return kinds


def _refuse_unknown(names: list[str], settings: DataSettings) -> None:
    if settings.features:  # the sites have described these alone
        return
    known = [*names, settings.site_column, *(x for xs in settings.roles.values() for x in xs)]
    for key, named in (("data.ignore", settings.ignore), ("data.categories", settings.categories)):
        for name in named:
            if name not in known:
                raise FedkinError(
                    f"{key} names the column {name!r}, which no site has."
                    f"{suggestion(name, names)} Correct it, or take it out."
                )


def _kind(name: str, looks: set[str], settings: DataSettings) -> str:
    if name == settings.text:
        return "text"
    if "image" in looks:
        return "image"
    if name in settings.categories or "code" in looks:
        return "category"
    # If any site has numbers, one that has words is told so, with the line.
    return "number" if "number" in looks else "category"

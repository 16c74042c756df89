"""A site's first description of its table, and the choice of feature columns from all of them."""

from collections.abc import Collection

import numpy as np
from pydantic import BaseModel, Field

from base.errors import FedkinError, suggestion
from data.cleaning.suspicions import suspects
from data.schema.ids import ids_in, named_like_id
from data.schema.splits import read_times, timeline
from data.settings import DataSettings
from data.tables.cells import TEXT, has_codes, parse_times
from data.tables.labels import agree_labels, respelling
from data.tables.table import GIVEN_SPLIT, Suspicion, Table

#: Fewer rows may count up by chance. Rule of thumb.
_COUNTED = 20


class Profile(BaseModel, frozen=True):
    rows: int
    """0 if the site keeps it to itself."""
    digest: str
    form: str
    looks: dict[str, str]
    """What each possible feature looks like at this site: a kind of feature, `empty`, a `code`
    such as 007, whole numbers named like an `id`, or a `counter` of the rows."""
    timeline: list[tuple[float, int]]
    place: tuple[float, float] | None
    ids: dict[str, bool] = Field(default_factory=dict)
    """The columns that are plainly ids, and whether these repeat."""
    shapes: dict[str, tuple[int, ...]] = Field(default_factory=dict)
    """In a private run, which tells nothing else: the shape of a cell in each column."""
    encoder: str = ""
    """The hash of the files of `data.encoder`."""
    revision: str = ""
    """Their commit, if they are from the Hugging Face Hub."""
    suspicions: dict[str, Suspicion] = Field(default_factory=dict)


def header_of(table: Table, wanted: list[str], settings: DataSettings) -> Profile:
    """Say which of the columns the table has. Nothing here depends on its rows."""
    named = [*wanted, *(x for names in settings.roles.values() for x in names)]
    table = table.renamed(named).with_blanks(named if table.sparse else ())
    for key, names in settings.roles.items():
        for name in (name for name in names if name and name not in table.columns):
            raise FedkinError(
                f"its file has no column {name!r}. Correct {key}, or add the column. If the names "
                "are not in the first line, a private run needs the `header` setting."
            )
    found = [name for name in wanted if name in table.columns]
    shapes = {name: table.shapes.get(name, table.columns[name].shape[1:]) for name in found}
    return Profile(rows=0, digest="", form="", looks={}, timeline=[], place=None, shapes=shapes)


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
    chosen = sorted({*(wanted & table.columns.keys()), settings.text_column} - {""})
    unread, time = {*settings.ignore, settings.text_column}, settings.order_by
    outcomes = settings.target, settings.time, settings.exposure, settings.weight
    used = [x for x in (*chosen, *outcomes) if x and x not in unread and not named_like_id(x)]
    located = table.encoder.located if table.encoder else None
    return Profile(
        rows=len(table),
        digest=table.digest(),
        form=table.form,
        looks={name: "text" if name in unread else _look(table, name) for name in chosen},
        timeline=timeline(read_times(table, time, settings.person)) if time else [],
        place=_place(table, settings.coordinates),
        ids=ids_in(table, table.columns.keys() - taken - {settings.text_column}),
        encoder=located.digest if located else "",
        revision=located.revision if located else "",
        suspicions=suspects(table, used, settings.reading("")) if settings.path else {},
    )


def _look(table: Table, name: str) -> str:
    cells = table.columns[name]
    if cells.ndim > 1:
        return "vector" if cells.ndim == 2 else "image"
    values, words = table.parsed(name)
    known = ~np.isnan(values)
    if cells.dtype == TEXT and has_codes(cells):
        return "code"
    if np.count_nonzero(known) > np.count_nonzero(words):
        if named_like_id(name) and not (values[known] % 1).any():
            return "id"
        return "counter" if len(values) >= _COUNTED and (np.diff(values) == 1).all() else "number"
    if not words.any():
        return "empty"
    if cells.dtype != TEXT:  # infinite, which the survey will say
        return "number"
    times, others = parse_times(cells)
    return "date" if (~np.isnan(times)).sum() > others.sum() else "category"


def _place(table: Table, names: tuple[str, ...]) -> tuple[float, float] | None:
    if not names:
        return None
    degrees = np.column_stack([table.parsed(name)[0] for name in names])
    known = degrees[~np.isnan(degrees).any(axis=1)]
    return tuple(np.median(known, axis=0).tolist()) if len(known) else None


def in_one_spelling(profiles: dict[str, Profile]) -> dict[str, Profile]:
    names = agree_labels(profile.looks for profile in profiles.values())
    agreed = set(names)

    def respelt(profile: Profile) -> Profile:
        if profile.looks.keys() == agreed:
            return profile
        spelt = respelling(profile.looks, names)
        looks, ids = (
            {spelt.get(k, k): v for k, v in x.items()} for x in (profile.looks, profile.ids)
        )
        return profile.model_copy(update={"looks": looks, "ids": ids})

    return {site: respelt(profile) for site, profile in profiles.items()}


def agree_kinds(profiles: dict[str, Profile], settings: DataSettings) -> dict[str, str]:
    """Return each feature's kind, in name order, so that no site's column order matters."""
    names = agree_labels(profile.looks for profile in profiles.values())
    _refuse_unknown(names, settings)
    used = [name for name in names if name not in settings.ignore]
    kinds = {name: _kind(name, list(profiles.values()), settings, len(used) == 1) for name in used}
    if not (settings.encoder and profiles):
        return kinds
    taken = "text" if settings.text_column else "image"
    if taken not in kinds.values():
        raise FedkinError(
            "data.encoder has nothing to encode. Name a column of text in data.text, give images, "
            "or unset it."
        )
    return {name: "embedding" if kind == taken else kind for name, kind in kinds.items()}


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


def _kind(name: str, profiles: list[Profile], settings: DataSettings, alone: bool) -> str:
    looks = {profile.looks[name] for profile in profiles if name in profile.looks}
    if name == settings.text_column:
        return "text"
    if arrays := looks & {"image", "vector"}:
        return min(arrays)
    if name in settings.categories or "code" in looks:
        return "category"
    counts = {p.looks.get(name) for p in profiles if not 0 < p.rows < _COUNTED} - {None} == {
        "counter"
    }
    if (counts or "id" in looks) and not (settings.features or alone):
        return "category"  # which is left out if it proves to be an id
    # If any site has dates or numbers, one that has words is told so, with the line.
    if "date" in looks:
        return "date"
    return "number" if looks & {"number", "id", "counter"} else "category"

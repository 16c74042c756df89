"""Describing a site's table for the roll call."""

import numpy as np

from base.errors import FedkinError
from data.checks import criteria, roles, shifted_codes
from data.checks.one_site import suspects
from data.schema.ids import counts_time, ids_in, named_like_id
from data.schema.profiles import FEWEST_COUNTED, Profile
from data.schema.splits import read_times, timeline
from data.settings import DataSettings
from data.tables.cells import TEXT, has_codes, parse_times
from data.tables.table import GIVEN_SPLIT, Table


def header_of(table: Table, wanted: list[str], settings: DataSettings) -> Profile:
    """Say which of the columns the table has. Nothing here depends on its rows."""
    named = [*wanted, *(x for names in settings.roles.values() for x in names)]
    table = table.renamed(named).with_blanks(named if table.sparse else ())
    for key, names in settings.roles.items():
        for name in names:
            if name not in table.columns:
                raise FedkinError(
                    f"its file has no column {name!r}. Correct {key}, or add the column. If the "
                    "names are not in the first line, a private run needs the `header` setting."
                )
    found = [name for name in wanted if name in table.columns]
    shapes = {name: table.shapes.get(name, table.columns[name].shape[1:]) for name in found}
    return Profile(rows=0, digest="", form="", looks={}, timeline=[], place=None, shapes=shapes)


def profile(table: Table, settings: DataSettings, least: int = 1) -> Profile:
    """Describe a cleaned table, and refuse it if it lacks a column that the settings name."""
    if not len(table):
        raise FedkinError(f"{table.origin} has a header but no rows. Add rows, or remove the file.")
    for key, names in (settings.roles | {"data.text": (settings.text_column,)}).items():
        for name in filter(None, names):
            where = "data.formula" if name in settings.formula.partition("~")[0] else key
            table.require(name, f"Correct {where}, or add the column.")
            table.cells(name)
    if settings.features and not table.columns.keys() & set(settings.features):
        key = "data.formula" if settings.formula else "data.features"
        table.require(settings.features[0], f"Correct {key}, or add the column.")
    taken = {name for names in settings.roles.values() for name in names} | {settings.site_column}
    wanted = set(settings.features) or table.columns.keys() - taken - {GIVEN_SPLIT}
    chosen = sorted({*(wanted & table.columns.keys()), settings.text_column} - {""})
    unread, time = {*settings.ignore, settings.text_column}, settings.order_by
    outcomes = settings.target, settings.time, settings.exposure, settings.weight
    used = [x for x in (*chosen, *outcomes) if x and x not in unread and not named_like_id(x)]
    located = table.encoder.located if table.encoder else None
    suspicions, codes, reading = {}, {}, settings.reading("")
    if settings.path:
        suspicions = suspects(table, used, reading) | roles.unnamed(table, settings)
        codes = shifted_codes.ranges(table, used, least, settings.target)
    if (whole := table.unselected) is not None:
        tested = [name for name in whole.columns if not named_like_id(name)]
        suspicions |= criteria.unmatched(whole, settings.where, least)
        suspicions |= suspects(whole, tested, reading)
        codes |= shifted_codes.ranges(whole, tested, least)
    return Profile(
        rows=len(table),
        digest=table.digest(),
        form=table.form,
        looks={name: "text" if name in unread else _look(table, name) for name in chosen},
        timeline=timeline(read_times(table, time, settings.person), least) if time else [],
        dated=bool(table.parsed(time)[1].any()) if time else None,
        place=_place(table, settings.coordinates, least),
        ids=ids_in(table, table.columns.keys() - taken - {settings.text_column}),
        encoder=located.digest if located else "",
        revision=located.revision if located else "",
        suspicions=suspicions,
        codes=codes,
    )


def _look(table: Table, name: str) -> str:
    """Say what a column looks like at this site. See `Profile.looks`."""
    cells = table.columns[name]
    if cells.ndim > 1:
        return "vector" if cells.ndim == 2 else "image"
    values, words = table.parsed(name)
    known = ~np.isnan(values)
    if name in table.levels:  # labels are words like any others, and do not match a site's codes
        return "factor" if known.any() else "category"
    if cells.dtype == TEXT and has_codes(cells):
        return "code"
    if np.count_nonzero(known) > np.count_nonzero(words):
        if named_like_id(name) and not (values[known] % 1).any():
            return "id"
        steady = len(values) >= FEWEST_COUNTED and (np.diff(values) == 1).all()
        return "counter" if steady and not counts_time(name, values) else "number"
    if not words.any():
        return "empty"
    if cells.dtype != TEXT:  # infinite, which the survey will say
        return "number"
    times, others = parse_times(cells)
    return "date" if (~np.isnan(times)).sum() > others.sum() else "category"


def _place(table: Table, names: tuple[str, ...], least: int) -> tuple[float, float] | None:
    """Return the median latitude and longitude, if the settings name these columns.

    A median that fewer than `least` rows share may be a person's home, so it gives way to the mean.
    """
    if not names:
        return None
    degrees = np.column_stack([table.parsed(name)[0] for name in names])
    known = degrees[~np.isnan(degrees).any(axis=1)]
    if len(known) < least:
        return None
    median = np.median(known, axis=0)
    shared = least == 1 or (known == median).sum(axis=0).min() >= least
    return tuple((median if shared else known.mean(axis=0)).tolist())

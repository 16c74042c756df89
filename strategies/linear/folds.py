"""The folds of a site's summaries, none of which may single out a few rows."""

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Rows, Site

#: At the default split, the validation rows are one of four equal folds.
FOLDS = 4


def fold_numbers(site: Site) -> Array:
    """Return the fold of each of the site's `fitting` rows. Searches always train on the last."""

    def dealt() -> Array:
        folds = site.schema.split.fold_numbers(site.name, site.table, FOLDS)
        folds = folds[site.marked(Use.TRAIN, Use.VALIDATION)]
        if site.least == 1:
            return folds
        people = site.fitting.people
        firsts = np.unique(people, return_index=True)[1]
        return np.asarray(_without_thin_folds(folds[firsts], _kinds(site), site.least)[people])

    return site.remember("folds", dealt)


def in_folds(site: Site, chosen: Array) -> Rows:
    """Return the rows of the folds that `chosen` marks."""
    if chosen.all():
        return site.fitting
    return site.masked(site.fitting.take(chosen[fold_numbers(site)]))


def _kinds(site: Site) -> Array:
    """Mark all people, and those with either value of an input that has two.

    The outcome plays no part: folds without their rare events would mislead a search.
    """
    rows = site.fitting
    x = dense(rows.x[:, : site.schema.plain])
    lowest, highest = x == x.min(axis=0, initial=np.inf), x == x.max(axis=0, initial=-np.inf)
    two = (lowest | highest).all(axis=0)
    kinds = np.column_stack([np.ones(len(rows), bool), lowest[:, two], highest[:, two]])
    return np.asarray(rows.by_person(kinds) > 0)


def _without_thin_folds(folds: Array, kinds: Array, least: int) -> Array:
    """Move people to the last fold until each fold has none of a kind, or enough.

    The Hessian's row for a level is the sum of the level's rows.
    """
    folds, last = folds.copy(), FOLDS - 1
    while True:
        counts = np.array([kinds[folds == fold].sum(axis=0) for fold in range(FOLDS)])
        thin = (counts > 0) & (counts < least)
        moving = (kinds & (thin[folds] | thin[last])).any(axis=1) & (folds != last)
        if not moving.any():
            return folds
        folds[moving] = last

"""The folds of a site's summaries."""

from base.arrays import Array
from data.schema.splits import Use
from data.sites import Rows, Site

#: At the default split, the validation rows are one of four equal folds.
FOLDS = 4


def fold_numbers(site: Site) -> Array:
    """Return the fold of each of the site's `fitting` rows."""

    def dealt() -> Array:
        folds = site.schema.split.fold_numbers(site.name, site.table, FOLDS)
        return folds[site.marked(Use.TRAIN, Use.VALIDATION)]

    return site.remember("folds", dealt)


def in_folds(site: Site, chosen: Array) -> Rows:
    """Return the rows of the folds that `chosen` marks."""
    if chosen.all():
        return site.fitting
    return site.masked(site.fitting.take(chosen[fold_numbers(site)]))

"""Telling columns of ids, and rows that may be one person's although no column says so.

A column is taken for an id if it is named like one and has many values, if most rows have a value
of their own, or if each value has a few rows at a single site. Whole numbers are judged in that way
only if they have such a name, or count the rows up by one.
"""

import re
from collections import Counter
from collections.abc import Collection
from functools import lru_cache, reduce
from operator import mul

import numpy as np

from base.arrays import Array
from base.seeds import stream
from data.schema.summaries import CategorySummary
from data.tables.cells import TEXT
from data.tables.table import Table

_PEOPLE = "patient|subject|participant|person|respondent|individual|customer|user"
_KIN = "child|pupil|student|member|client|employee|pat|pt|u?subj|p"
_THINGS = "record|case|row|sample"
_OTHERS = "study|visit|encounter|family|fam|household|hh|school|class|doctor|e|s|u|uu|gu"
_NUMBER = r"[ _.-]?(id|identifier|key|no\.?|nr\.?|num|number|code|#)"
#: REDCap's `record_id` is the participant's.
_OF_PERSON = re.compile(
    rf"(?i:({_PEOPLE})({_NUMBER})?|({_KIN}|id){_NUMBER}|(.*[ _.-])?(mrn|ssn)|record_id)"
)
_OF_ANY = re.compile(
    rf"(?i:(.*[ _.-])?(id|identifier|key)|id[ _.-].*|index|unnamed: \d+"
    rf"|({_THINGS})({_NUMBER})?|({_OTHERS})id)"
    r"|\.\.\.1|row[._]?names?|__index_level_\d+__|.*[a-z]I[dD]"
)
_OF_TIME = re.compile(
    r"(?i)(^|[\W_])(t|yr|wk|(year|quarter|month|week|day|date|hour|minute|time|age|period)s?|wave"
    r"|visit|season|cycle|dose|jahr|ann[eé]e|anno|a[nñ]o|jaar)($|[\W_\d])"
)
_YEARS = 1800, 2100
#: With more levels than this, a column may be an id; and with more rows to each, it is no person's.
#: Rules of thumb, as are all below.
_FEW_LEVELS, _FEW_ROWS = 20, 20
#: Ids are mostly at one site alone.
_SHARED = 0.1
#: The rows, neighbours and columns that are compared. Budgets.
_PROBES, NEIGHBOURS, _COLUMNS = 100, 2000, 16
#: A twin lies this much nearer than a row's nearest does by chance, and is apart by at least so
#: many standard deviations in each column.
_NEARER, _APART = 0.25, 1e-3


@lru_cache(maxsize=4096)
def named_like_id(name: str) -> bool:
    return bool(_OF_PERSON.fullmatch(name) or _OF_ANY.fullmatch(name))


def is_person(name: str) -> bool:
    """Say whether a column of ids is plainly of people, and not of visits or households."""
    return bool(_OF_PERSON.fullmatch(name)) or name.lower() == "id"


def counts_time(name: str, values: Array) -> bool:
    """Say whether numbers that go up by one are years, weeks or the like, and not row numbers."""
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name)
    return bool(_OF_TIME.search(words) or _YEARS[0] <= values[0] <= values[-1] <= _YEARS[1])


def ids_in(table: Table, names: set[str]) -> dict[str, bool]:
    """Return the columns whose names and cells show ids, and whether these repeat."""
    found = {}
    for name in sorted(x for x in names if named_like_id(x) and table.columns[x].ndim == 1):
        cells = table.columns[name]
        cells = cells[cells != ""] if cells.dtype == TEXT else cells[~np.isnan(cells)]
        if cells.dtype != TEXT and (cells % 1).any():
            continue
        values = set(cells.tolist())
        serial = len(values) > 2 and all(re.search(r"\d", str(value)) for value in values)
        if len(values) > _FEW_LEVELS or (serial and is_person(name)):
            found[name] = len(values) < len(cells)
    return found


def why_id(name: str, levels: int, sites: Collection[CategorySummary]) -> str:
    """Say what shows, over all sites, that a category is an id; if anything does."""
    filled = sum(site.filled for site in sites)
    # Sites may all number their rows from 1, so each is also judged alone.
    unique = [x.level_count == x.filled for x in sites if 2 * x.filled > _FEW_LEVELS]
    if levels > max(_FEW_LEVELS, filled / 2) or (unique and all(unique)):
        return "most rows have a value of their own, as in an id"
    if levels <= _FEW_LEVELS:
        return ""
    if named_like_id(name):
        return "it is an id"
    holders = Counter(level for site in sites for level in site.levels)
    shared = sum(count > 1 for count in holders.values())
    if len(sites) > 1 and shared <= _SHARED * levels and filled <= _FEW_ROWS * levels:
        return "each value has a few rows at one site, as an id does"
    return ""


def has_twins(numbers: Array) -> bool | None:
    """Say whether many rows nearly repeat another; None, if these columns cannot tell.

    Chance is measured with each column shuffled. The distance is the geometric mean over the
    columns, so that a person's constant ones show beside those that change between visits.
    """
    rng, numbers = stream(0, "twins"), numbers[:NEIGHBOURS, : 4 * _COLUMNS]
    columns = [x for x in numbers.T if len(np.unique(x[~np.isnan(x)])) > _FEW_LEVELS / 2]
    if len(columns) < 3 or len(numbers) < 2 * _FEW_ROWS:
        return None
    x = np.column_stack(columns)
    gaps = np.isnan(x)  # two missing cells are not alike
    x = np.where(gaps, rng.normal(size=x.shape), (x - np.nanmean(x, 0)) / np.nanstd(x, 0))
    # A column that follows from another, in whatever units, would make any rows look alike.
    alike = np.abs(np.corrcoef(x.argsort(0, kind="stable").argsort(0).T)) > 0.95
    x = x[:, np.flatnonzero(~np.tril(alike, -1).any(axis=1))[:_COLUMNS]]
    if x.shape[1] < 3:
        return None
    probes = rng.permutation(len(x))[:_PROBES]

    def nearest(x: Array) -> Array:
        products = reduce(mul, (abs(column[probes, None] - column) + _APART for column in x.T))
        np.put_along_axis(products, probes[:, None], np.inf, axis=1)
        return np.asarray(np.log(products.min(axis=1)) / x.shape[1])

    chance = nearest(rng.permuted(x, axis=0))
    return bool(np.mean(nearest(x) < np.median(chance) + np.log(_NEARER)) > 0.5)

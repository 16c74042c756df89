"""Counting people under secure sums, so that the minimum can be applied to the totals."""

import zlib
from collections.abc import Mapping

import numpy as np

from base.arrays import Array, dense
from data.schema.features import Kind
from data.schema.people import head_count
from data.schema.profiles import FEWEST_COUNTED
from data.schema.splits import Use
from data.settings import DataSettings
from data.sites import Site
from data.tables.cells import R_MISSING, TEXT, per_value
from data.tables.labels import loose_key
from data.tables.table import Table
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count
from strategies.shared.column_survey import labelled

BUCKETS = 1024
TABULAR = "category", "number", "date"


def buckets(cells: Array) -> Array:
    """Return each level's place in a table of counts. Many levels share one, so it names none."""
    return per_value(cells, lambda x: zlib.crc32(loose_key(x).encode()) % BUCKETS, np.int64)


def unused(table: Table, kinds: Mapping[str, str], data: DataSettings, complete: bool) -> Array:
    """Mark the rows that lack a target or, if they must be `complete`, any value."""
    table, lacking = table.with_blanks(kinds), np.zeros(len(table), bool)
    if data.target_column in table.columns:
        lacking = ~labelled(table, data)
    for name in (x for x, kind in kinds.items() if complete and kind in TABULAR):
        lacking |= is_blank(cells := table.columns[name])
        if cells.dtype == TEXT:
            lacking |= cells == R_MISSING
    return lacking


def is_blank(cells: Array) -> Array:
    return np.asarray((cells == "") if cells.dtype == TEXT else np.isnan(cells))


@declare(
    "summed.count_holders",
    Inputs(options={"kinds": dict[str, Kind], "tables": Count, "columns": Count}),
    sums=f"holders[tables, {BUCKETS}], filled[columns]",
)
def count_holders(job: Job, site: Site, given: Given) -> Part:
    """Find out, before the survey names anything, which values are common at all sites together.

    Reveals totals of people: who hold the levels or classes in each of 1,024 buckets; who have a
    value in each column; and whose rows cannot be used. A site leaves out a column that is nearly
    an id, since a guess at one of its values could be checked.
    """
    kinds, data = given["kinds"], job.settings.data
    fitted = job.schema.split.uses(site.name, site.table) != Use.TEST
    table, people = site.table.renamed(kinds).with_blanks(kinds).take(fitted), site.people[fitted]

    def held(name: str) -> Array:
        if name not in table.columns:
            return np.zeros(BUCKETS)
        known = (cells := table[name]) != ""
        pairs = np.unique(people[known] * BUCKETS + buckets(cells[known]))
        is_id = len(np.unique(cells)) > max(len(cells) / 2, FEWEST_COUNTED)
        return np.bincount(pairs % BUCKETS, minlength=BUCKETS) * (not is_id)

    names = [name for name, kind in kinds.items() if kind == "category"]
    rows = [kind in TABULAR and ~is_blank(table.columns[name]) for name, kind in kinds.items()]
    rows.append(unused(table, kinds, data, job.schema.split.complete))
    filled = np.array([head_count(people[x]) for x in rows])
    return Part(
        sums={"holders": np.array([*map(held, [*names, data.target_column])]), "filled": filled}
    )


@declare(
    "summed.count_groups",
    Inputs("centres[inputs]", options={"columns": Count}),
    sums="people[2], sides[2, 2, inputs], outcomes[2, classes], missing[2, columns]",
)
def count_groups(job: Job, site: Site, given: Given) -> Part:
    """Count the people behind the sums that a fit would send, before it sends any.

    Reveals totals of people, among the fitted rows and among those that only the effects or only
    the predictor use: in all; above and below each input's centre; in each class, or with an
    event; and who lack each column.
    """
    schema, everything = job.schema, (Use.TRAIN, Use.VALIDATION, Use.TEST)
    known, rows = site.marked(*everything), site.rows(*everything)
    fitted, missing = site.marked(Use.TRAIN, Use.VALIDATION)[known], site.missing[:, known].T
    x, y = (
        dense(rows.x) - given["centres"],
        rows.y.reshape(len(rows), -1 if len(rows) else 1)[:, :1],
    )
    classes = y == np.arange(job.model.classes) if job.model.classes else y > 0
    classes &= bool(job.model.classes or schema.events)

    def counted(marks: Array) -> Array:
        parts = fitted, fitted == missing.any(axis=1)
        return np.array([(rows.take(x).by_person(marks[x] * 1.0) > 0).sum(axis=0) for x in parts])

    sides = np.stack([x > 0, x < 0], axis=1)
    marks = {"people": np.ones(len(rows)), "sides": sides, "outcomes": classes, "missing": missing}
    return Part(sums={name: counted(own) for name, own in marks.items()})

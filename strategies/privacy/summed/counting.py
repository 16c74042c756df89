"""Counting people under secure sums, so that the minimum can be applied to the totals."""

import zlib
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from base.arrays import Array, dense
from data.schema.features import Kind
from data.schema.people import head_count
from data.schema.products import Product
from data.schema.profiles import FEWEST_COUNTED
from data.schema.splits import Use, moved
from data.settings import DataSettings
from data.sites import Site
from data.tables.cells import TEXT, is_missing, per_value
from data.tables.labels import loose_key
from data.tables.table import Table
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count
from strategies.settings import Settings
from strategies.shared.column_survey import labelled

BUCKETS = 1024
TABULAR = "category", "number", "date"


def buckets(cells: Array) -> Array:
    """Return each level's place in a table of counts. Many levels share one, so it names none."""
    return per_value(cells, lambda x: zlib.crc32(loose_key(x).encode()) % BUCKETS, np.int64)


def too_few(people: Array, least: int) -> Array:
    """Mark the counts that are below the minimum, but not 0."""
    return (people > 0) & (people < least)


def sends_only_updates(settings: Settings) -> bool:
    """Whether a run asks for models and gradients, and never for a Hessian."""
    plain = settings.model.name != "trees" and not settings.baselines
    return settings.strategy == "fedavg" and plain


def unused(table: Table, kinds: Mapping[str, str], data: DataSettings, complete: bool) -> Array:
    """Mark the rows that lack a target or, if they must be `complete`, any value."""
    table, lacking = table.with_blanks(kinds), np.zeros(len(table), bool)
    if data.target_column in table.columns:
        lacking = ~labelled(table, data)
    for name in (x for x, kind in kinds.items() if complete and kind in TABULAR):
        lacking |= is_lacking(table.columns[name])
    return lacking


def left_out(table: Table, kinds: Mapping[str, str], settings: Settings, complete: bool) -> Array:
    """Mark the rows that the survey would cover, and that a fit or Table 1 then leaves out."""
    if settings.strategy != "describe":
        return unused(table, kinds, settings.data, complete)
    if not (by := settings.data.by):
        return np.zeros(len(table), bool)
    return is_lacking(table.renamed([by]).with_blanks([by]).columns[by])


def for_the_survey(job: Job, site: Site, given: Given) -> Table:
    """Return the table without what the survey, less a later sum, would show of a few people.

    `given["enough"]` says in which of `count_left_out`'s totals there are enough people, or none.
    """
    kinds, (*columns, in_all) = given["kinds"], given["enough"]
    table = site.table.renamed(kinds)
    rows = left_out(table, kinds, job.settings, job.schema.split.complete)
    if not in_all:
        return moved(table, rows, Use.TEST)
    blanked = {}
    for name, enough in zip([*kinds, job.settings.data.target_column], columns, strict=True):
        if not enough and name in table.columns and (cells := table.columns[name]).ndim == 1:
            blanked[name] = np.where(rows, "" if cells.dtype == TEXT else np.nan, cells)
    return replace(table, columns=table.columns | blanked)


def is_lacking(cells: Array) -> Array:
    """Mark the cells that make a row incomplete."""
    return is_missing(cells) if cells.dtype == TEXT else is_blank(cells)


def is_blank(cells: Array) -> Array:
    return np.asarray((cells == "") if cells.dtype == TEXT else np.isnan(cells))


@declare(
    "summed.count_left_out",
    Inputs(options={"kinds": dict[str, Kind], "totals": Count}),
    sums="left_out[totals], apart[3, totals]",
)
def count_left_out(job: Job, site: Site, given: Given) -> Part:
    """Count, before the survey, the people by whom two sums of the run would differ.

    Reveals totals of people who have a value in each column, and in all. They are counted among the
    rows that the run cannot use; those that only the effects or only the predictor use; the test
    rows; and all that the predictor does not use.
    """
    kinds, settings, split = given["kinds"], job.settings, job.schema.split
    table, fitted = site.table.renamed(kinds), split.uses(site.name, site.table) != Use.TEST
    columns = map(table.with_blanks(kinds).columns.__getitem__, kinds)
    has_target = ~unused(table, {}, settings.data, False)
    marks = [*(x.ndim == 1 and ~is_blank(x) for x in columns), has_target, True]
    lost = fitted & left_out(table, kinds, settings, split.complete)
    # The two fits differ by the first set of rows, and the two surveys by one of the others.
    apart = (fitted & ~lost) == left_out(table, kinds, settings, True), ~fitted, ~fitted | lost
    counts = [[head_count(site.people[rows & x]) for x in marks] for rows in (lost, *apart)]
    return Part(sums={"left_out": np.array(counts[0]), "apart": np.array(counts[1:])})


@declare(
    "summed.count_holders",
    Inputs("enough[totals]", options={"kinds": dict[str, Kind], "tables": Count, "columns": Count}),
    sums=f"holders[tables, {BUCKETS}], filled[columns]",
)
def count_holders(job: Job, site: Site, given: Given) -> Part:
    """Find out, before the survey names anything, which values are common at all sites together.

    Reveals totals of people: who hold the levels or classes in each of 1,024 buckets, and who have
    a value in each column. A site leaves out a column that is nearly an id, since a guess at one of
    its values could be checked.
    """
    kinds, data, table = given["kinds"], job.settings.data, for_the_survey(job, site, given)
    fitted = job.schema.split.uses(site.name, table) != Use.TEST
    table, people = table.with_blanks(kinds).take(fitted), site.people[fitted]

    def held(name: str) -> Array:
        if name not in table.columns:
            return np.zeros(BUCKETS)
        known = (cells := table[name]) != ""
        is_id = len(np.unique(cells)) > max(len(cells) / 2, FEWEST_COUNTED)
        return _in_buckets(buckets(cells[known]), people[known]) * (not is_id)

    names = [name for name, kind in kinds.items() if kind == "category"]
    counted = {name for name, kind in kinds.items() if kind in TABULAR} | {data.text_column}
    rows = [name in counted and ~is_blank(table.columns[name]) for name in kinds]
    filled = np.array([head_count(people[x]) for x in rows], int)
    return Part(
        sums={"holders": np.array([*map(held, [*names, data.target_column])]), "filled": filled}
    )


@declare(
    "summed.count_groups",
    Inputs("centres[inputs], mean[1]", options={"columns": Count, "products": Count}),
    sums=f"""people[2], sides[2, 2, inputs], outcomes[2, classes], target_sides[2, 2], unusual[2],
    missing[2, columns], cells[2, products, {BUCKETS}], tested, unnamed[columns]""",
)
def count_groups(job: Job, site: Site, given: Given) -> Part:
    """Count the people behind the sums that a fit would send, before it sends any.

    Reveals totals of people, among the fitted rows and among those that only the effects or only
    the predictor use: in all; above and below each input's centre, and the target's mean; in each
    class, or with an event; whose target is not their site's commonest; who lack each column; and
    in each cell of a formula's terms. Also the people in the test rows, and for each column those
    whose rows are complete but hold a level that was too rare to be named.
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

    parts, people = (fitted, fitted == missing.any(axis=1)), site.people[known]

    def counted(marks: Array) -> Array:
        return np.array([(rows.take(x).by_person(marks[x] * 1.0) > 0).sum(axis=0) for x in parts])

    def unusual(part: Array) -> int:
        _, codes, counts = np.unique(y[part, 0], return_inverse=True, return_counts=True)
        return head_count(people[part][codes != counts.argmax()]) if part.any() else 0

    sides = np.stack([x > 0, x < 0], axis=1)
    marks = {"people": np.ones(len(rows)), "sides": sides, "outcomes": classes, "missing": missing}
    marks["target_sides"] = np.hstack([y > given["mean"], y < given["mean"]])
    sums = {name: counted(own) for name, own in marks.items()}
    table = schema.prepared(site.table.take(known), site.name)
    cells = [x.cells(table) % BUCKETS for x in schema.features if isinstance(x, Product)]
    in_cells = [_in_buckets(own[part], people[part]) for part in parts for own in cells]
    sums["cells"] = np.reshape(in_cells, (2, len(cells), BUCKETS))
    sums["unusual"] = np.array([*map(unusual, parts)])
    kinds = {column.name: column.kind for column in schema.columns}
    complete = ~unused(schema.prepared(site.table, site.name), kinds, job.settings.data, True)
    sums["unnamed"] = np.array([head_count(site.people[complete & x]) for x in site.missing])
    return Part(sums=sums | {"tested": np.array(head_count(people[~fitted]))})


def _in_buckets(places: Array, people: Array) -> Array:
    """Count the people in each bucket."""
    return np.bincount(np.unique(people * BUCKETS + places) % BUCKETS, minlength=BUCKETS)

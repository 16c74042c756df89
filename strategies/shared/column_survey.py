"""The steps before any fit: a site summarises its columns, so that all can agree on an encoding."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import groupby
from operator import itemgetter
from typing import Literal

import numpy as np

from base.arrays import Array, Json, dense
from data.pictures import pictures_in
from data.schema.columns import Date
from data.schema.embeddings import Embedding
from data.schema.events import amounts, follow_up
from data.schema.features import Kind, summarise_column
from data.schema.ids import NEIGHBOURS, has_twins
from data.schema.people import head_count
from data.schema.splits import Use
from data.schema.summaries import TextSummary, ValueCounts
from data.schema.survey import Survey
from data.schema.targets import Task, summarise_target
from data.schema.wild import bright_outlier, outliers
from data.schema.words import words
from data.settings import DataSettings
from data.sites import Site, in_bulk
from data.tables.stacked import Stacked
from data.tables.table import Table
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Count

#: The strategies that are run for their effects.
WITH_EFFECTS = "pooled", "mixed", "study"


@declare(
    "column_survey.summarise",
    Inputs(
        "common?[tables, buckets], filled?[filled], enough?[totals]",
        options={
            "kinds": dict[str, Kind],
            "task": Literal["auto"] | Task,
            "probed?": list[str],
            "rates?": Count,
            "size?": Count,
            "cells?": Count,
            "width?": Count,
        },
    ),
    note="""declined, rows, people, weight, excluded.*, twins, masked, outliers.*,
    columns.*.moments, columns.*.levels, columns.*.order, target.order,
    columns.*.rows, columns.*.filled, columns.*.distinct, columns.*.counts.*, columns.*.holders.*,
    columns.*.documents, columns.*.shape, columns.*.brightest, columns.*.files, target.labels,
    target.counts.*, target.typed, target.rows, target.positives, target.moments,
    target.fitted, target.withheld, target.events, target.exposure""",
    sums="sketch[rates, size] if size, table[cells, width] if cells",
)
@batch_step
def summarise(job: Job, sites: Sequence[Site], given: Given, each: Given) -> Iterator[Part]:
    """Reveals the number of fitted rows, or that they are too few; their people and total weight;
    the rows that each condition of `data.where` excluded; whether many nearly repeat another; and
    the columns that had rare values. For each number, date and vector entry, its moments over the
    training rows. For a category or a text, each level as written and in the file's order, or each
    word, with the number of rows and people that hold it. For a vector or an image, its shape, the
    brightest pixel, and whether it is from files. For a text that an encoder takes, no word. For
    the target, its classes, whether they came as numbers, and the counts of labelled rows, of each
    class's and of those whose class is not named; or its total events and exposure; or its moments
    over the training and over the fitted rows, and so over the validation rows. For effects, no row
    is held out. For prediction, the columns that have outliers, with their size to a power of 2.
    With secure sums, a table that holds all this takes the note's place, after a sketch of its
    size. Under a minimum, all its moments are then over the fitted rows.
    """
    surveys = in_bulk(sites, lambda some: surveys_of(job, some, given))
    return (Part(note=survey.as_note()) for survey in surveys)


def surveys_of(job: Job, sites: Sequence[Site], given: Given) -> list[Survey]:
    """Survey sites whose tables can be stacked, all at once."""
    data, task = job.settings.data, given["task"]
    uses = np.concatenate([job.schema.split.uses(site.name, site.table) for site in sites])
    whole, fitted = Stacked.of([site.table for site in sites]), uses != Use.TEST
    whole = replace(whole, table=whole.table.renamed(given["kinds"]))
    stack, training = whole.take(fitted), _in_moments(job, sites[0], uses)[fitted]
    kinds = {name: kind for name, kind in given["kinds"].items() if name in stack.table.columns}
    columns = {name: summarise_column(kind, stack, name, training) for name, kind in kinds.items()}
    surveys = [
        Survey(rows=rows, columns={name: summaries[at] for name, summaries in columns.items()})
        for at, rows in enumerate(stack.count().tolist())
    ]
    if task != "clustering":
        kept = labelled(stack.table, data)
        targets = summarise_target(stack.take(kept), data, training[kept], task, kinds)
        for survey, target in zip(surveys, targets, strict=True):
            survey.target = target
    if tames_wild_sites(job):
        _add_outliers(surveys, stack, kinds, data)
    probed = set(given.get("probed", ()))
    for site, survey, rows in zip(sites, surveys, whole.slices, strict=True):
        for summary in survey.columns.values():
            if isinstance(summary, TextSummary):
                summary.bound(data.vocabulary)
        if site.table.excluded:
            survey.excluded = {str(at): count for at, count in enumerate(site.table.excluded)}
        if data.person or data.weight or site.name in probed:
            table = site.table.renamed(kinds).take(fitted[rows])
            _add_people(survey, table, site.people[fitted[rows]], kinds, data)
            if site.name in probed:
                survey.twins = _twins(table, kinds)

    # A bad cell in a test row should stop the run now, not when it is scored.
    held_out = whole.take(~fitted)
    for name, kind in kinds.items():
        if kind in ("number", "date") or (kind == "image" and pictures_in(held_out.table[name])):
            summarise_column(kind, held_out, name, np.zeros(len(held_out.table), bool))
    if task in ("count", "survival"):
        summarise_target(held_out, data, training, task, kinds)
    if data.weight:
        amounts(held_out.table, data.weight, "a weight")
    return surveys


def _in_moments(job: Job, site: Site, uses: Array) -> Array:
    """Mark the rows that the moments are taken over: usually the training rows.

    Under secure sums, the minimum is checked on the training and validation rows together. The
    training rows alone could then be too few, so the moments take both.
    """
    counted = job.settings.privacy.secure and site.least > 1
    return np.asarray(uses != Use.TEST if counted else uses == Use.TRAIN)


def tames_wild_sites(job: Job) -> bool:
    """Say whether the run does. Effects, and the models that they describe, take all as it is."""
    settings = job.settings
    exact = job.schema.split.complete or settings.strategy in WITH_EFFECTS or settings.data.formula
    return not (exact or settings.privacy.secure)


def _add_outliers(surveys: list[Survey], stack: Stacked, kinds: Json, data: DataSettings) -> None:
    """Add the outliers among all fitted rows, since the moments leave the validation rows out."""
    table = stack.table
    if not data.transform and any(x.target.moments for x in surveys):
        kinds = kinds | {data.target_column: "target"}
    for name, kind in kinds.items():
        if kind == "image" and not pictures_in(table[name]):
            sizes = [bright_outlier(table[name][rows]) for rows in stack.slices]
        elif kind in ("number", "date", "vector", "target"):
            values = table[name] if kind == "vector" else table.parsed(name)[0]
            values = Date.read(table, name) if kind == "date" else values.astype(float)
            sizes = outliers(np.c_[values], stack.owners, stack.sites).tolist()
        else:
            continue
        for survey, size in zip(surveys, sizes, strict=True):
            if any(size):
                survey.outliers = survey.outliers | {name: size}


def _add_people(
    survey: Survey, table: Table, people: Array, kinds: Json, data: DataSettings
) -> None:
    """Add what `data.person` and `data.weight` ask for."""
    for name, summary in survey.columns.items():
        if data.person and isinstance(summary, ValueCounts) and summary.counts:
            holders = value_holders(values_of(table, name, kinds[name]), people)
            summary.holders = {value: holders[value] for value in summary.counts}
    if "target" in survey.model_fields_set:
        kept = labelled(table, data)
        if data.person:
            survey.people = head_count(people[kept])
        if data.weight:
            survey.weight = table.numbers(data.weight)[kept].sum()


def _twins(table: Table, kinds: Json) -> bool | None:
    numbers = [table.numbers(name) for name, kind in kinds.items() if kind == "number"]
    numbers += [table[name] for name, kind in kinds.items() if kind == "vector"]
    return has_twins(np.column_stack([x[:NEIGHBOURS] for x in numbers])) if numbers else None


@declare(
    "column_survey.embed",
    Inputs(options={"feature": Embedding, "width": Count}),
    sums="rows, total[width], squares[width]",
)
def embed(job: Job, site: Site, given: Given) -> Part:
    """The site encodes all its rows, so that a bad one shows now and the cache has them all.

    Reveals the number of training rows that have the text or image, and the sum of their features
    and of the squares; or zeros, if they are fewer than the node's minimum and the sums are plain.
    Under secure sums and a minimum, the validation rows count too.
    """
    feature, split = given["feature"], job.schema.split
    table, x = site.table.renamed([feature.name]), np.zeros((0, feature.width))
    if feature.name in table.columns:
        values = feature.raw(table)
        kept = _in_moments(job, site, split.uses(site.name, table)) & ~np.isnan(values[:, 0])
        enough = job.settings.privacy.secure or head_count(site.people[kept]) >= site.least
        if site.name not in job.held_out and enough:
            x = values[kept]
    sums = {"total": x.sum(axis=0), "squares": (x**2).sum(axis=0)}
    return Part(sums=sums | {"rows": np.array(float(len(x)))})


@declare("column_survey.sum_inputs", Inputs(), sums="rows, total[inputs], squares[inputs]")
def sum_inputs(job: Job, site: Site, given: Given) -> Part:
    """Reveals the number of fitted rows, and the sum of each input and of its square."""
    x = dense(site.fitting.x)
    sums = {"total": x.sum(axis=0), "squares": (x**2).sum(axis=0)}
    return Part(sums=sums | {"rows": np.array(len(x))})


def labelled(table: Table, data: DataSettings) -> Array:
    """Mark the rows that have a target, and any time, exposure and weight that they need."""
    kept = np.asarray(table.cells(data.target_column) != "")
    if data.time:
        kept &= ~np.isnan(follow_up(table, data.time, data.entry)[:, 0])
    if data.exposure:
        kept &= amounts(table, data.exposure, "an exposure") >= 0
    if data.weight:
        kept &= amounts(table, data.weight, "a weight") > 0
    return kept


def values_of(table: Table, name: str, kind: str) -> list[list[str]]:
    """Return each row's words, or its level."""
    cells = table[name].tolist()
    if kind == "text":
        return [words(cell) for cell in cells]
    return [[cell] if cell else [] for cell in cells]


def value_holders(rows: Iterable[list[str]], people: Array) -> Counter[str]:
    """Count the people who hold each value, given each row's values and its person."""
    person = itemgetter(0)
    each = groupby(sorted(zip(people.tolist(), rows, strict=True), key=person), person)
    return Counter(value for _, own in each for value in {x for _, row in own for x in row})

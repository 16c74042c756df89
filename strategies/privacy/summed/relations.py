"""Finding a column that follows from others in all but a few people, without a sum of rows."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, Plan, Request, ask, declare
from strategies.engine.inputs import Count, Flag
from strategies.engine.steps import Step
from strategies.privacy import dependencies

_COLUMNS = Inputs(
    "positions[used], centres[used], binary[used]", options={"apart": Flag, "size": Count}
)
_RELATIONS = _COLUMNS | Inputs("relations[size, found]", options={"found": Count})


class Columns(NamedTuple):
    """The inputs to look at. The variables are the intercept, the target's columns, and these."""

    positions: Array
    centres: Array
    binary: Array
    """Marks the inputs with two values. They are coded as 1 above their centres, and 0 below."""


def rare_relations(job: Job, columns: Columns, apart: bool, least: int) -> Plan[Array]:
    """Return relations, as columns, whose exceptions are too few at all sites together.

    The rows are the fitted ones or, if `apart`, those that only the effects or only the predictor
    use. Each exchange asks for more than the last, and only about what that left open.
    """
    size = 1 + (job.model.classes or 1) + len(columns.positions)
    shared, options = columns._asdict(), {"apart": apart, "size": size}

    def about(relations: Array, step: Step) -> Request:
        found = {"found": relations.shape[1]}
        return Request(step, shared | {"relations": relations}, {}, options | found)

    def counts(relations: Array) -> Plan[Array]:
        if not relations.size:
            return np.zeros(0)
        return (yield from ask(job, about(relations, count_exceptions))).sums["exceptions"]

    sums = (yield from ask(job, Request(span_rows, shared, {}, options))).sums
    relations = dependencies.relations_in(sums["row_spaces"])
    found = yield from counts(relations)
    relations, found = relations[:, found > 0], found[found > 0]
    if len(found) > 1 and found.min() >= least:
        # Levels that are rare at each site have a relation each, and may follow from one another.
        relations = np.column_stack([np.eye(size, 1), relations])
        sums = (yield from ask(job, about(relations, cross_exceptions))).sums
        relations = relations @ dependencies.rare_combinations(sums["crossed"], least)
        found = yield from counts(relations)
    return np.asarray(relations[:, (found > 0) & (found < least)])


@declare("summed.span_rows", _COLUMNS, sums="row_spaces[size, size]")
def span_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of projectors onto the span of each site's rows. They show the exact linear
    relations between its columns. A site leaves out what only a few people add to its span.
    """
    x, people = _variables(job, site, given)
    return Part(sums={"row_spaces": dependencies.row_space(x, people, site.least)})


@declare("summed.count_exceptions", _RELATIONS, sums="exceptions[found]")
def count_exceptions(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of people in whom each linear relation between columns does not hold."""
    x, people = _variables(job, site, given)
    return Part(sums={"exceptions": dependencies.exceptions(x, given["relations"], people)})


@declare("summed.cross_exceptions", _RELATIONS, sums="crossed[found, found]")
def cross_exceptions(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of people in each pair of groups that are too small at every site."""
    x, people = _variables(job, site, given)
    return Part(sums={"crossed": dependencies.cross_counts(x, given["relations"], people)})


def _variables(job: Job, site: Site, given: Given) -> tuple[Array, Array]:
    """Return the variables in the rows that are asked for, and those rows' people."""
    everything = Use.TRAIN, Use.VALIDATION, Use.TEST
    part = site.marked(Use.TRAIN, Use.VALIDATION)
    if given["apart"]:
        part = part == site.missing.any(axis=0)
    rows = site.rows(*everything).take(part[site.marked(*everything)])
    x = dense(rows.x[:, given["positions"].astype(int)])
    y = rows.y[:, None] if rows.y.ndim == 1 else rows.y[:, :1]
    if job.model.classes:
        y = y == np.arange(job.model.classes)
    inputs = np.where(given["binary"], x > given["centres"], x)
    return np.column_stack([np.ones(len(rows)), y, inputs]), rows.people

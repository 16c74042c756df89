"""Finding a column that follows from others in all but a few people, without a sum of rows."""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, Plan, Request, ask, declare
from strategies.engine.inputs import Count, Flag
from strategies.engine.steps import Step
from strategies.privacy import dependencies
from strategies.privacy.summed.counting import too_few

_VARIABLES = Inputs(
    "positions[used], centres[size], scales[size], binary[size]",
    options={"apart": Flag, "size": Count},
)
_RELATIONS = _VARIABLES | Inputs("relations[size, found]", options={"found": Count})
#: A sketch has so many more rows than columns, so that its regressions are well determined.
_SPARE_ROWS = 15


class Variables(NamedTuple):
    """The intercept, the target's columns and some inputs, and how each is coded."""

    positions: Array
    """Of those inputs, among all."""
    centres: Array
    scales: Array
    binary: Array
    """Marks those with two values, which become 1 above their centres, and 0 below."""


def rare_relations(job: Job, variables: Variables, apart: bool, least: int) -> Plan[Array]:
    """Return relations, as columns, whose exceptions are too few at all sites together.

    The rows are the fitted ones or, if `apart`, those that only the effects or only the predictor
    use. First the sites' spans show the relations, and their exceptions are counted. A group that
    is small at every site has a relation too, though it may be large in all. So combinations of
    the relations are sought next, and counted.
    """
    size = len(variables.centres)
    shared, options = variables._asdict(), {"apart": apart, "size": size}

    def total(
        step: Step, relations: Array, arrays: Mapping[str, Array], **more: int
    ) -> Plan[Array]:
        given = shared | {"relations": relations, **arrays}
        request = Request(step, given, {}, options | {"found": relations.shape[1]} | more)
        (summed,) = (yield from ask(job, request)).sums.values()
        return summed

    spans = (yield from ask(job, Request(span_rows, shared, {}, options))).sums["row_spaces"]
    if not (relations := dependencies.relations_in(spans)).size:
        return relations
    relations = np.column_stack([np.eye(size, 1), relations])  # which counts everybody
    counts = yield from total(count_exceptions, relations, {})
    if (rare := dependencies.are_rare(counts, least)).any():
        return np.asarray(relations[:, rare])

    # A quantity that no site could relate to anything has exceptions everywhere, and is no group.
    people = counts[:, dependencies.SIGNED]
    of_binary = ~(dependencies.involved(relations) & ~variables.binary[1:, None]).any(axis=0)
    groups = relations[:, (people >= least) & (of_binary | (people <= people[0] / 2))]
    if groups.shape[1] < 3:
        return groups[:, :0]
    sketch = yield from total(sketch_exceptions, groups, {}, sums=groups.shape[1] + _SPARE_ROWS)
    if (suspects := dependencies.suspects(sketch, least)).size:
        arrays = {"suspects": suspects}
        people = yield from total(count_suspects, groups, arrays, count=suspects.shape[1])
        suspects = suspects[:, too_few(people, least)]
    return np.asarray(groups @ suspects)


@declare("summed.span_rows", _VARIABLES, sums="row_spaces[size, size]")
def span_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of projectors onto the span of each site's rows. They show which columns
    follow linearly from others. A site first leaves out the rare exceptions to such a relation.
    """
    x, people = _coded(job, site, given)
    projector = dependencies.row_space(x, people, site.least)
    # A smaller site may overlook its exceptions, and would then hide the other sites' relation.
    return Part(sums={"row_spaces": projector * (len(x) >= 2 * projector.trace() + site.least)})


@declare(
    "summed.count_exceptions", _RELATIONS, sums=f"exceptions[found, {len(dependencies.THRESHOLDS)}]"
)
def count_exceptions(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of people who are exceptions to each linear relation between columns, by
    the order of magnitude of their residuals.
    """
    x, people = _coded(job, site, given)
    return Part(sums={"exceptions": dependencies.exceptions(x, given["relations"], people)})


@declare(
    "summed.sketch_exceptions",
    _RELATIONS | Inputs(options={"sums": Count}),
    sums="sketched[sums, found]",
)
def sketch_exceptions(job: Job, site: Site, given: Given) -> Part:
    """Reveals sums, with secret random weights, of who is an exception to each relation. They give
    rough counts of the people in each pair of groups. If all sites are small, the groups are all
    levels, classes and yes-or-no columns.
    """
    x, people = _coded(job, site, given)
    return Part(
        sums={"sketched": dependencies.sketch(x, given["relations"], people, given["sums"])}
    )


@declare(
    "summed.count_suspects",
    _RELATIONS | Inputs("suspects[found, count]", options={"count": Count}),
    sums="differing[count]",
)
def count_suspects(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of people by whom a group differs from others that nearly make it up."""
    x, people = _coded(job, site, given)
    signs = dependencies.signs_of(x, given["relations"])
    return Part(sums={"differing": dependencies.holders_of(signs, given["suspects"], people)})


def _coded(job: Job, site: Site, given: Given) -> tuple[Array, Array]:
    """Return the variables in the rows that are asked for, and those rows' people."""
    everything = Use.TRAIN, Use.VALIDATION, Use.TEST
    part = site.marked(Use.TRAIN, Use.VALIDATION)
    if given["apart"]:
        part = part ^ ~site.missing.any(axis=0)  # fitted or complete, but not both
    rows = site.rows(*everything).take(part[site.marked(*everything)])
    y = rows.y[:, None] if rows.y.ndim == 1 else rows.y[:, :1]
    if job.model.classes:
        y = y == np.arange(job.model.classes)
    inputs = dense(rows.x[:, given["positions"].astype(int)])
    x = np.column_stack([np.ones(len(rows)), y, inputs]) - given["centres"]
    return np.where(given["binary"], x > 0, x / given["scales"]), rows.people

"""A site's counts and moments, for all its rows and for each level of `data.by`."""

import numpy as np

from base.arrays import Array
from data.schema.people import head_count
from data.schema.splits import Use
from data.sites import Site
from data.tables.table import Table
from strategies.describe import maths
from strategies.describe.variables import Variable
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Flag

QUARTILES = 0.25, 0.5, 0.75
_GROUPED = Inputs(options={"by?": Variable, "groups": Count})
#: Nothing is sent of a number in a group if `withheld` has their positions, the group's first.
_VARIABLES = _GROUPED | Inputs(
    options={"variables": list[Variable], "numbers": Count, "withheld?": list[tuple[Count, Count]]}
)
#: A number with so few values is a category, whose moments would give its small cells away.
_FEW_VALUES = 3


def _groups(job: Job, site: Site, given: Given) -> tuple[Table, Array, list[Array]]:
    """Return the rows to describe, their people, and masks of all of them and of each group.

    With features in the schema they are the rows that a fit uses, and otherwise all but test rows.
    """
    rows = job.schema.split.uses(site.name, site.table) != Use.TEST
    rows = site.marked(Use.TRAIN, Use.VALIDATION) if job.schema.features else rows
    masks = []
    if by := given.get("by"):
        codes = by.codes(by.values(site.table, job.schema.target))
        rows = rows & (codes < len(by.cells) - 1)  # the last is that of a missing value
        masks = [codes[rows] == at for at in range(len(by.cells) - 1)]
    return site.table.take(rows), site.people[rows], [np.ones(rows.sum(), bool), *masks]


def _least(job: Job, site: Site) -> int:
    """Return the minimum for what this site sends. Under secure sums, only totals can be read."""
    return 1 if job.settings.privacy.secure else site.least


@declare("describe.count_people", _VARIABLES, sums="people[groups], filled[groups, numbers]")
def count_people(job: Job, site: Site, given: Given) -> Part:
    """Under secure sums, find the groups that are too small to be summed.

    Reveals the total of people in each level of `data.by`, and of those who have each number.
    """
    table, people, masks = _groups(job, site, given)
    known = [~np.isnan(x.values(table, job.schema.target)) for x in given["variables"]]
    heads = np.array([[head_count(people[mask & x]) for x in (True, *known)] for mask in masks])
    return Part(sums={"people": heads[:, 0], "filled": heads[:, 1:]})


def _is_withheld(given: Given, group: int, number: int) -> bool:
    return (group, number) in map(tuple, given.get("withheld", ()))


@declare(
    "describe.tabulate",
    _VARIABLES | Inputs(options={"cells": Count, "apart": Flag}),
    own="""counts[groups, cells] if apart, hidden[groups, cells] if apart,
    moments[groups, numbers, 2] if apart, quartiles[groups, numbers, 4] if apart, least if apart""",
    sums="""total_counts[groups, cells], total_moments[groups, numbers, 2], total_least,
    total_people[groups, cells]""",
)
def tabulate(job: Job, site: Site, given: Given) -> Part:
    """Count the rows and people, and each variable's cells. Sum each number and its square.

    Reveals, for all rows and for each level of `data.by`: the rows and people, the count of each
    level and of missing values, and each number's mean, standard deviation and quartiles. A
    quartile can be one person's value. Also the node's minimum. Unless the sums are secure, cells
    under it are withheld, with enough others that they cannot be had by subtraction. Under secure
    sums, also the total of people in each cell.
    """
    table, people, masks = _groups(job, site, given)
    least = _least(job, site)

    def counted(codes: Array, cells: int) -> tuple[Array, Array]:
        """Return each group's rows, and people, in each cell."""
        pairs = people * cells + codes
        rows = [np.bincount(codes[mask], minlength=cells) for mask in masks]
        heads = [np.bincount(np.unique(pairs[mask]) % cells, minlength=cells) for mask in masks]
        return np.array(rows), np.array(heads)

    sizes = counted(np.zeros(len(table), int), 1)
    counts, hidden = [*sizes], [maths.suppressed(sizes[1], least)] * 2
    moments, quartiles, holders = list[list[float]](), [], [sizes[1]] * 2
    for variable in given["variables"]:
        values = variable.values(table, job.schema.target)
        rows, heads = counted(variable.codes(values), len(variable.cells))
        counts.append(rows)
        holders.append(heads)
        if variable.levels:
            hidden.append(maths.suppressed(heads, least))
            continue
        known, heads = ~np.isnan(values), heads[:, :1]
        if len(distinct := np.unique(values[known])) <= _FEW_VALUES:
            heads = counted(np.searchsorted(distinct, values), len(distinct) + 1)[1][:, :-1]
        withheld = maths.suppressed(heads, least).any(axis=1) | hidden[0][:, 0]
        hidden.append(np.column_stack([withheld, withheld]))
        number = len(moments) // len(masks)
        for group, mask in enumerate(masks):
            shown = mask & known & (not (withheld[group] or _is_withheld(given, group, number)))
            offsets = values[shown] - variable.centre
            moments.append([offsets.sum(), offsets @ offsets])
            # Each quarter must have the minimum of people. The last entry says whether it does.
            enough = head_count(people[shown]) > 4 * (least - 1)
            quartiles.append([*np.quantile(values[shown], QUARTILES), 1] if enough else [0] * 4)
    secret, shape = np.hstack(hidden), (given["numbers"], len(masks), -1)
    own = {"counts": np.hstack(counts) * ~secret, "least": np.array(site.least)}
    own["moments"] = np.reshape(moments, (*shape[:2], 2)).swapaxes(0, 1)
    sums = {f"total_{name}": array for name, array in own.items()}
    sums["total_people"] = own["counts"] if given["apart"] else np.hstack(holders)
    own |= {"hidden": secret, "quartiles": np.reshape(quartiles, (*shape[:2], 4)).swapaxes(0, 1)}
    return Part(own if given["apart"] else {}, sums)


@declare(
    "describe.count_below",
    _VARIABLES | Inputs("cuts[groups, numbers, points]", options={"points": Count}),
    sums="below[groups, numbers, points], known[groups, numbers]",
)
def count_below(job: Job, site: Site, given: Given) -> Part:
    """Reveals how many of each number's values lie below each of some cuts, for all rows and for
    each level of `data.by`. Over several exchanges that locates the values themselves, though not
    whose they are. Unless the sums are secure, counts are rounded to multiples of the node's
    minimum.
    """
    table, _, masks = _groups(job, site, given)
    cuts = given["cuts"]
    below, known = np.zeros(cuts.shape), np.zeros(cuts.shape[:2])
    for at, variable in enumerate(given["variables"]):
        values = variable.values(table, job.schema.target)
        for group, mask in enumerate(masks):
            shown = mask & np.isfinite(values) & (not _is_withheld(given, group, at))
            ordered = np.sort(values[shown])
            below[group, at], known[group, at] = (
                np.searchsorted(ordered, cuts[group, at]),
                len(ordered),
            )
    step = site.least_rows if _least(job, site) > 1 else 1
    return Part(sums={"below": maths.rounded(below, step), "known": maths.rounded(known, step)})


@declare(
    "describe.count_events",
    _GROUPED | Inputs("cuts[cuts], shown[shown]", options={"apart": Flag}),
    own="survival[groups, shown] if apart",
    sums="counts[groups, 3, cuts]",
)
def count_events(job: Job, site: Site, given: Given) -> Part:
    """Reveals the events, exits and entries up to each of some thousands of times, and so the times
    themselves, though not whose they are. Unless the sums are secure, counts are rounded to
    multiples of the node's minimum, and the site adds its own Kaplan-Meier curve at a few times,
    between which at least that minimum had an event.
    """
    table, _, masks = _groups(job, site, given)
    y, cuts = job.schema.target.encode(table), given["cuts"]
    least = site.least_rows if _least(job, site) > 1 else 1
    counts, curves = [], np.full((len(masks), len(given["shown"])), -1.0)
    for mask, curve in zip(masks, curves, strict=True):
        events, times, *entries = y[mask & ~np.isnan(y[:, 0])].T
        own = [np.searchsorted(np.sort(x), cuts, "right") for x in (times[events > 0], times)]
        own.append(np.searchsorted(np.sort(entries[0] if entries else times * 0 - 1), cuts))
        counts.append(own)
        found, last = maths.kaplan_meier(np.array(own)), 0
        for point, at in enumerate(given["shown"].astype(int)):
            if found.at_risk[at] >= least and not 0 < found.events[at] - last < least:
                curve[point], last = found.survival[at], found.events[at]
    if least > 1:  # a small group's curve would be the difference between the others
        curves[1:] = -1
    sums = {"counts": maths.rounded(np.array(counts), least)}
    return Part({"survival": curves} if given["apart"] else {}, sums)

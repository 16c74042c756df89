"""`description` in result.json, and its statistics from a site's counts or from those of all."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np
from pydantic import BaseModel

from base.arrays import Array
from strategies.describe.maths import suppressed
from strategies.describe.variables import Variable

ROWS, PEOPLE, RATE = "rows", "people", "event rate"


class Statistic(BaseModel):
    """One level's count, or one number's distribution. What is withheld or undefined is None."""

    site: str
    """Empty for all sites together, as `group` is for all levels of `data.by`."""
    group: str
    variable: str
    role: str
    """That of a `Variable`, or `size` for the rows and people, or `rate`."""
    level: str = ""
    count: int | None = None
    """The rows that have the level or, for a number, any value."""
    percent: float | None = None
    """Of the rows that have a value."""
    mean: float | None = None
    sd: float | None = None
    q1: float | None = None
    median: float | None = None
    q3: float | None = None


class SurvivalPoint(BaseModel):
    site: str
    group: str
    time: float
    survival: float
    low: float | None = None
    high: float | None = None
    at_risk: int | None = None
    events: int | None = None


class Description(BaseModel):
    by: str
    statistics: list[Statistic]
    survival: list[SurvivalPoint]
    notes: list[str]


class Tally(NamedTuple):
    """The arrays of `describe.tabulate`, of one site or of all. Their first axis is the group."""

    counts: Array
    people: Array
    """The people behind the counts, or the counts again where nodes have applied the minimum."""
    withheld: Array
    """The counts that a node has left out."""
    moments: Array
    quartiles: Array
    """NaN where they are not known."""
    least: int

    def hidden(self, variables: Sequence[Variable]) -> Array:
        """Mark the counts not to show. A node sends a number's count even if few values lack."""
        tables = np.split(self.people, cell_ends(variables)[:-1], axis=1)
        small = np.hstack([suppressed(table, self.least) for table in tables])
        return np.asarray(small | self.withheld)

    def statistics(
        self, site: str, group: str, row: int, variables: Sequence[Variable], hidden: Array
    ) -> Iterator[Statistic]:
        """Yield the statistics of the `group`, which is this `row` of the arrays."""
        line = partial(Statistic, site=site, group=group)
        shown = [None if x else int(n) for n, x in zip(self.counts[row], hidden[row], strict=True)]
        yield line(variable=ROWS, role="size", count=shown[0])
        yield line(variable=PEOPLE, role="size", count=shown[1])
        numbers = zip(self.moments[row].tolist(), self.quartiles[row].tolist(), strict=True)
        totals: dict[str, float | None] = {}
        for variable, start in zip(variables, cell_ends(variables)[1:], strict=False):
            counts = shown[start : start + len(variable.cells)]
            lines = [
                line(variable=variable.name, role=variable.role, level=level, count=count)
                for level, count in zip(variable.cells, counts, strict=True)
            ]
            if variable.levels:
                filled = shown[0] - counts[-1] if shown[0] and counts[-1] is not None else 0
                for x in (x for x in lines[:-1] if filled and x.count is not None):
                    x.percent = 100 * (x.count or 0) / filled
                totals[variable.role] = counts[len(variable.levels) - 1]
            else:
                moments, quartiles = next(numbers)
                if rows := self._rows_with_a_value(row, start):
                    _add_distribution(lines[0], rows, variable.centre, moments, quartiles)
                    totals[variable.role] = rows * (lines[0].mean or 0)
                    if site and counts[0] is None:  # with the overall mean, these give the count
                        lines[0].mean = lines[0].sd = totals[variable.role] = None
            yield from lines
        if (events := totals.get("outcome")) is not None and (exposure := totals.get("exposure")):
            yield line(variable=RATE, role="rate", mean=events / exposure)

    def _rows_with_a_value(self, row: int, at: int) -> int:
        """Return a number's count in a group, or 0 if its distribution may not be shown."""
        small = suppressed(self.counts[:, at : at + 1], self.least)[row, 0]
        return 0 if small or self.withheld[row, at] else int(self.counts[row, at])


def cell_ends(variables: Sequence[Variable]) -> Array:
    """Return where the cells of the rows end, then those of the people and of each variable."""
    return np.cumsum([1, 1, *(len(variable.cells) for variable in variables)])


def _add_distribution(
    line: Statistic, rows: int, centre: float, moments: list[float], quartiles: list[float]
) -> None:
    total, squares = moments
    line.mean = centre + total / rows
    if rows > 1:
        line.sd = (max(squares - total**2 / rows, 0) / (rows - 1)) ** 0.5
    if not np.isnan(quartiles[0]):
        line.q1, line.median, line.q3 = quartiles

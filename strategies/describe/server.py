"""The plan that describes a cohort."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, suggestion
from data.expressions import Expression
from data.schema.events import Survival
from data.schema.targets import event_of
from data.tables.labels import loose_key
from strategies.describe.maths import Curve, kaplan_meier, suppressed
from strategies.describe.quantiles import quantiles
from strategies.describe.site import QUARTILES, count_events, count_people, tabulate
from strategies.describe.table import (
    PEOPLE,
    Description,
    Statistic,
    SurvivalPoint,
    Tally,
    cell_ends,
)
from strategies.describe.variables import MISSING, OTHER, Variable, variables_of
from strategies.engine import Job, Plan, Request, ask, together

_MOST_GROUPS = 20
#: A survival curve is given at up to so many times, with so many intervals between two. Budgets.
_TIMES, _FINER = 40, 100
#: Rounded counts give an overall figure only from so many times the sum of the sites' minimums.
_ENOUGH = 10


class Cohort:
    def __init__(self, job: Job, fitted: bool = False, least: int = 1) -> None:
        """Describe all rows, or the `fitted` ones in one exchange and without quantiles.

        `least` is the minimum for totals, unless the agreement has seen to that.
        """
        self._variables = [*variables_of(job.schema.columns, job.schema.target)]
        self._numbers = [x for x in self._variables if not x.levels]
        # A node blanks the rare levels of a schema's features. Here it withholds their cells.
        bare = replace(job, schema=job.schema.model_copy(update={"features": ()}))
        self._job, self._fitted = job if fitted else bare, fitted
        self._by = self._find(job.settings.data.by)
        self._groups = ("", *self._by.cells[:-1]) if self._by else ("",)
        self._grouping: Json = {"groups": len(self._groups)}
        if self._by:
            self._grouping["by"] = self._by.model_dump()
        self._apart = not job.settings.privacy.secure
        self._least = least
        self._withheld = np.zeros((len(self._groups), len(self._numbers)), bool)

    def plan(self) -> Plan[Description]:
        if self._by and self._least > 1 and not self._apart:
            yield from self._count_people(self._by)
        job, options = self._job, self._numbers_grouped | {"apart": self._apart}
        options["variables"] = [variable.model_dump() for variable in self._variables]
        options["numbers"] = len(self._numbers)
        options["cells"] = 2 + sum(len(variable.cells) for variable in self._variables)
        replies = yield from ask(job, Request(tabulate, options=options, attendance="all"))
        self._least = math.ceil(replies.sums["total_least"] / len(job.sites))
        quartiles, survival = np.full((len(self._groups), len(self._numbers), 3), np.nan), []
        if not self._fitted:
            plans: list[Plan[Any]] = [self._quartiles(quartiles), self._survival()]
            quartiles, survival = yield from together(job, "describe", plans)
        statistics = self._statistics(replies.own, replies.sums, quartiles)
        hidden = (x.count is None for x in statistics if x.group and x.role == "outcome")
        if not self._apart and any(hidden):  # a group's curve would give its events away
            survival = [x for x in survival if not x.group]
        notes = [*self._notes(statistics)]
        by = self._by.name if self._by else ""
        return Description(by=by, statistics=statistics, survival=survival, notes=notes)

    def _count_people(self, by: Variable) -> Plan[None]:
        """Stop at a small group, and withhold a number that few people of some group have."""
        variables = [x.model_dump() for x in self._numbers]
        options = self._grouping | {"variables": variables, "numbers": len(variables)}
        request = Request(count_people, options=options, attendance="all")
        sums = (yield from ask(self._job, request)).sums
        if ((sums["people"] > 0) & (sums["people"] < self._least)).any():
            raise FedkinError(
                f"At all sites together, fewer than {self._least} people have some value of "
                f"{by.name!r}, so their rows would show in the sums. Merge rare values with "
                "`recode` in site.toml, exclude them with data.where, or unset data.by."
            )
        for at, people in enumerate(sums["filled"].T):
            self._withheld[:, at] = suppressed(people[:, None], self._least)[:, 0]

    @property
    def _numbers_grouped(self) -> Json:
        """The options of the steps that sum or rank the numbers."""
        return self._grouping | {"withheld": np.argwhere(self._withheld).tolist()}

    def _find(self, name: str) -> Variable | None:
        """Return the variable that `data.by` names. A study is split by it only if it has it."""
        categories = {x.name: x for x in self._variables if 0 < len(x.levels) <= _MOST_GROUPS}
        found = next(
            (x for key, x in categories.items() if loose_key(key) == loose_key(name)), None
        )
        if name and not (found or self._fitted):
            raise FedkinError(
                f"data.by names {name!r}, which is not a column of 2 to {_MOST_GROUPS} levels."
                f"{suggestion(name, categories)} Correct it, or unset it."
            )
        return found

    def _is_reliable(self, count: Array) -> Array:
        """Say whether the nodes' rounding is small beside a count."""
        rounded = self._apart and self._least > 1
        return count >= rounded * _ENOUGH * self._least * len(self._job.sites)

    def _quartiles(self, unknown: Array) -> Plan[Array]:
        if not self._numbers:
            return unknown
        shares = np.array(QUARTILES)
        return (yield from quantiles(self._job, self._numbers, self._numbers_grouped, shares, 8, 6))

    def _survival(self) -> Plan[list[SurvivalPoint]]:
        if not isinstance(target := self._job.schema.target, Survival):
            return []
        times, cuts = yield from self._grid(target.time)
        shared = {"cuts": cuts, "shown": np.searchsorted(cuts, times)}
        options = self._grouping | {"apart": self._apart}
        replies = yield from ask(
            self._job, Request(count_events, shared, {}, options, attendance="all")
        )
        points = []
        for group, counts in zip(self._groups, replies.sums["counts"], strict=True):
            curve = np.transpose(kaplan_meier(counts))[shared["shown"]]
            for time, values in zip(times, curve, strict=True):
                found = dict(zip(Curve._fields, values, strict=True))
                if found["at_risk"] >= self._least and self._is_reliable(counts[0, -1]):
                    points.append(SurvivalPoint(site="", group=group, time=time, **found))
        for site, curves in zip(self._job.sites, replies.own.get("survival", ()), strict=False):
            points += [
                SurvivalPoint(
                    site=site, group=self._groups[x], time=times[at], survival=curves[x, at]
                )
                for x, at in np.argwhere(curves >= 0)
            ]
        return points

    def _grid(self, column: str) -> Plan[tuple[Array, Array]]:
        """Return the round times at which to give survival, and the finer cuts to count at."""
        if given := self._job.settings.data.times:
            end = max(given)
        else:
            time = Variable(name=column, expression=Expression(operation="column", value=column))
            late = yield from quantiles(self._job, [time], {"groups": 1}, np.array([0.99]), 8, 2)
            end = 1.1 * late.item() if late > 0 else 1
        power = 10.0 ** math.floor(math.log10(end / _TIMES))
        step = next(x * power for x in (1, 2, 5, 10) if x * power * _TIMES >= end)
        cuts = np.array([float(f"{at * step / _FINER:.10g}") for at in range(_TIMES * _FINER + 1)])
        times = np.unique([0, *given]) if given else cuts[::_FINER]
        return times, np.union1d(cuts, times)

    def _statistics(
        self, own: dict[str, Array], sums: dict[str, Array], quartiles: Array
    ) -> list[Statistic]:
        """Return the overall statistics, and then each site's."""
        variables, counts = self._variables, sums["total_counts"]
        tallies = {}
        for at, site in enumerate(self._job.sites if self._apart else ()):
            values, known = np.split(own["quartiles"][at], [3], axis=-1)
            tallies[site] = Tally(
                own["counts"][at],
                own["counts"][at],
                own["hidden"][at] > 0,
                own["moments"][at],
                np.where(known, values, np.nan),
                int(own["least"][at]),
            )
        hidden = {site: tally.hidden(variables) for site, tally in tallies.items()}
        withheld = np.any([counts < 0, *(x.withheld for x in tallies.values())], axis=0)
        starts = cell_ends(variables)[1:-1][[not x.levels for x in variables]]
        withheld[:, starts] |= self._withheld
        quartiles = np.where(self._is_reliable(counts[:, :1, None]), quartiles, np.nan)
        people, moments = sums["total_people"], sums["total_moments"]
        overall = Tally(counts, people, withheld, moments, quartiles, self._least)
        # A total would give away a cell that one of its sites hides.
        hidden[""] = np.any([overall.hidden(variables), *hidden.values()], axis=0)
        groups = {at: x for at, x in enumerate(self._groups) if counts[at, 0] or x != OTHER}
        found = [
            statistic
            for site, tally in ({"": overall} | tallies).items()
            for row, group in groups.items()
            for statistic in tally.statistics(site, group, row, variables, hidden[site])
        ]
        unused = {(x.variable, x.level) for x in found if x.count == 0 and not (x.site or x.group)}
        unused = {(name, level) for name, level in unused if level in (OTHER, MISSING)}
        if not self._job.schema.split.person:
            unused.add((PEOPLE, ""))
        return [x for x in found if (x.variable, x.level) not in unused]

    def _notes(self, statistics: list[Statistic]) -> Iterator[str]:
        if isinstance(target := self._job.schema.target, Survival):
            yield f"The event is {event_of(target)!r} in {target.name!r}."
        if self._by and not self._fitted:
            yield f"Any rows that lack {self._by.name!r} are left out."
        if not self._apart:
            yield "The sums were secure, so there are no figures for single sites."
        if any(x.count is None and x.role != "rate" for x in statistics):
            yield (
                "A dash is a cell that is under a node's minimum, or from which such a cell could "
                "be had by subtraction."
            )
        if self._apart and self._least > 1:
            yield (
                "Under a node's minimum, overall quartiles and survival rest on rounded counts, "
                "and are left out if the rows or events are too few for that. With "
                "privacy.sums=secure, all overall figures are exact."
            )
        if self._job.schema.weight:
            yield f"The figures are not weighted by {self._job.schema.weight!r}."

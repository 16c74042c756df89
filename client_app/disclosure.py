"""Whether a site's own replies would describe fewer people than its node's minimum.

A gradient holds the sum of each class's rows. A Hessian holds that of each level's rows, and a
count for each pair of levels. So a *group* here is a class, the events, a level, the rows that
lack a value, or the rows that differ from a column's usual value. It is *small* if it has some
people, but fewer than the minimum. The exceptions to a linear relation between columns are a group
too, as `strategies.privacy.dependencies` explains.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cached_property

import numpy as np
import scipy

from base.arrays import Array, Matrix, side_by_side
from base.errors import FedkinError, listing
from data.expressions import FUNCTIONS, Expression
from data.schema.columns import MOST_DENSE_LEVELS
from data.schema.events import positives
from data.schema.features import KINDS
from data.schema.people import head_count, holders
from data.schema.splits import Use
from data.schema.targets import most_numbered
from data.sites import Site
from data.tables.cells import are_codes
from strategies.linear.folds import FOLDS
from strategies.privacy import dependencies
from strategies.privacy.summed.counting import (
    TABULAR,
    is_blank,
    left_out,
    sends_only_updates,
    unused,
)
from strategies.settings import Settings
from strategies.shared.column_survey import WITH_EFFECTS, value_holders, values_of

#: The groups of a column of numbers.
USUAL, UNUSUAL, MISSING = 0, 1, 2


def is_small(people: Array, least: int) -> bool:
    return 0 < head_count(people) < least


def groups_in(cells: Array, levels: bool) -> Array:
    """Number each row's group. A number is `USUAL` unless half of the rows share another."""
    _, codes, counts = np.unique(cells, return_inverse=True, return_counts=True)
    if levels:
        return codes
    counts[codes[blank := is_blank(cells)]] = 0
    unusual = (codes != counts.argmax()) & (2 * counts.max() >= counts.sum())
    return np.where(blank, MISSING, unusual)


class Disclosure:
    """One site's groups, given the `kinds` of its columns and the run's `task`."""

    def __init__(self, site: Site, kinds: Mapping[str, str], task: str, settings: Settings) -> None:
        self._site, self._task, self._settings = site, task, settings
        self._table = site.table.renamed(kinds)
        self._kinds = {k: x for k, x in kinds.items() if k in self._table.columns}
        self._unit = "people" if site.schema.split.person else "rows"
        self._uses = site.schema.split.uses(site.name, site.table)
        self._labelled = np.ones(len(site.table), bool)
        if task != "clustering":
            self._labelled = ~unused(self._table, {}, settings.data, False)

    def of_any_reply(self) -> str:
        """Say why even a gradient or a model would show too much, if so. No masking mends these."""
        fitted = self._labelled & (self._uses != Use.TEST)
        found = self._too_few(fitted, self._site.rows_per_input * self._inputs, " to fit")
        return found or self._small_group(self.outcome, fitted, " to fit", pairs=False)

    def of_run(self, products: Mapping[str, Sequence[Expression]]) -> str:
        """Say why the site needs secure sums for this run, or else must hold something back.

        `products` has the factors of a formula's transforms and interactions.
        """
        if sends_only_updates(self._settings):
            return self.of_any_reply()
        cells, inputs = {}, {}
        for name, factors in products.items():
            groups = [self.columns[x.column] for x in factors if x.column in self.columns]
            if values := self._transformed(factors):
                inputs[name] = np.column_stack(values)
            groups += [np.zeros(len(self._table), int), *(groups_in(x, False) for x in values)]
            cells[name] = np.unique(groups, axis=1, return_inverse=True)[1]
        return self.of_summaries(cells, inputs)

    def of_summaries(self, cells: Mapping[str, Array], inputs: Mapping[str, Array]) -> str:
        """Say why the site's Hessians, or its survey without masking, would show too much.

        For a formula's terms, `cells` has each row's group, and `inputs` its numbers.
        """
        settings, everyone = self._settings, np.ones(len(self._table), bool)
        groups = self.outcome | self.columns
        if settings.data.order_by:
            return "its rows are split by time, which may leave few in a part"
        # The survey is of all rows, so it differs from a fit's sums by those that are left out.
        complete = ~left_out(self._table, self._kinds, settings, True)
        sets = {" with a missing value": ~complete, "": everyone}
        if settings.strategy != "describe":
            sets = {" without a target": ~self._labelled} | sets
        for which, rows in sets.items():
            found = which and self._too_few(rows, 0, which)
            if found := found or self._small_group(groups, rows, which, pairs=False):
                return found
        if settings.strategy == "describe":  # it withholds the small cells of its tables
            return ""
        rows_per_input, groups = self._site.rows_per_input, groups | dict(cells)
        parts = [*self._parts(complete)]
        for rows, which, whole in parts:
            needed = rows_per_input * self._inputs if whole else self._inputs + 1
            found = self._too_few(rows, needed if rows_per_input else 0, which)
            if found := found or self._small_group(groups, rows, which, pairs=True):
                return found
        variables = self._variables(inputs)
        reasons = (self._few_exceptions(variables, rows, which) for rows, which, _ in parts)
        return next(filter(None, reasons), "")

    @cached_property
    def columns(self) -> dict[str, Array]:
        """Each row's group in each column."""
        return {
            name: groups_in(self._table.columns[name], kind == "category")
            for name, kind in self._kinds.items()
            if kind in TABULAR
        }

    @cached_property
    def outcome(self) -> dict[str, Array]:
        """Each row's group in the target, if there is one."""
        data, table = self._settings.data, self._table
        if self._task == "clustering" or (name := data.target_column) not in table.columns:
            return {}
        cells = positives(table, name, data.positive) if data.positive else table.columns[name]
        return {name: groups_in(cells, self._target_kind == "category")}

    @cached_property
    def _target_kind(self) -> str:
        data, table = self._settings.data, self._table
        if data.positive or self._task in ("classification", "survival"):
            return "category"
        values, words = table.parsed(name := data.target_column)
        distinct = np.unique(values[~np.isnan(values)])
        numbered = len(distinct) <= most_numbered(dict(self._kinds), data)
        coded = name in table.levels or are_codes(table[name]).any()
        guessed = self._task == "auto" and (coded or (numbered and not (distinct % 1).any()))
        return "category" if guessed or words.any() else "number"

    def _transformed(self, factors: Sequence[Expression]) -> list[Array]:
        """Return the values of those factors that are more than a column."""
        values = []
        for factor in factors:
            if not factor.column and {*factor.columns()} <= self.columns.keys():
                with suppress(FedkinError):  # the survey will say what is wrong with a cell
                    values.append(factor.on(self._table))
        return values

    def _variables(self, inputs: Mapping[str, Array]) -> dict[str, Matrix]:
        """Return the columns of numbers that the target, each column and each term stand for."""
        found: dict[str, Matrix] = {}
        for name, groups in (self.outcome | self.columns).items():
            if (kind := self._kinds.get(name) or self._target_kind) == "category":
                levels = _indicators(groups)
                found[name] = levels if levels.shape[1] > MOST_DENSE_LEVELS else levels.toarray()
            elif kind == "date":
                with suppress(FedkinError):
                    found[name] = _standardised(self._table.times(name)[:, None])
            else:
                values = self._table.parsed(name)[0][:, None]
                if name in self.outcome and (transform := self._settings.data.transform):
                    with np.errstate(all="ignore"):
                        values = FUNCTIONS[transform](values)
                found[name] = _standardised(values)
        return found | {name: _standardised(x) for name, x in inputs.items()}

    def _few_exceptions(self, variables: Mapping[str, Matrix], rows: Array, which: str) -> str:
        """Name some columns whose linear relation holds in all but a few of these rows."""
        people, least = self._site.people[rows], self._site.least
        x = side_by_side([np.ones((len(people), 1)), *(x[rows] for x in variables.values())])
        relations = dependencies.relations_in(dependencies.row_space(x, people, least))
        rare = dependencies.are_rare(dependencies.exceptions(x, relations, people), least)
        if not rare.any():
            return ""
        names = np.repeat([*variables], [x.shape[1] for x in variables.values()])
        involved = dict.fromkeys(names[dependencies.involved(relations[:, rare.argmax()])].tolist())
        how = "follow from one another" if len(involved) > 1 else "is constant"
        few = f"in all but fewer than {least} of its {self._unit}{which}"
        return f"{listing(involved, 4)} {how} {few}"

    def _parts(self, complete: Array) -> Iterator[tuple[Array, str, bool]]:
        """Yield the sets of rows whose sums a run may get, also by subtraction.

        Each comes with its name, and with whether a final model is fitted to it.
        """
        site, split, settings = self._site, self._site.schema.split, self._settings
        fitted = self._labelled & (self._uses != Use.TEST)
        if settings.strategy in (*WITH_EFFECTS, "auto") or settings.baselines:
            yield complete, " with no missing value", True
            if settings.strategy == "study":
                return
            yield complete ^ fitted, " held out or incomplete", False
        yield fitted, " to fit", True
        yield self._labelled & ~fitted, " to test on", False
        if settings.strategy in WITH_EFFECTS and not settings.baselines:
            folds = [np.where(fitted, self._uses, -1)]
        else:
            splits = (split, fitted), (split.of_all_rows, self._labelled)
            folds = [
                np.where(y, x.fold_numbers(site.name, site.table, FOLDS), -1) for x, y in splits
            ]
        for numbers in folds[: 1 + (settings.strategy == "auto")]:
            yield from ((numbers == fold, " in a fold", False) for fold in range(FOLDS))

    @cached_property
    def _inputs(self) -> int:
        """Count the inputs that the site's rows would have, once rare values are masked."""
        table, people, least, total = self._table, self._site.people, self._site.least, 0
        for name, kind in self._kinds.items():
            if kind == "category":
                codes = self.columns[name]
                total += len(np.unique(codes[holders(codes, people) >= least])) - 1
            elif kind == "text":
                counts = value_holders(values_of(table, name, kind), people).values()
                total += min(sum(x >= least for x in counts), self._settings.data.vocabulary)
            elif kind in TABULAR:
                total += 1
            else:
                first = table.take(np.arange(len(table)) < 1)
                total += math.prod(KINDS[kind].summarise(first, name, np.ones(1, bool)).shape)
        return total

    def _too_few(self, rows: Array, for_inputs: int, which: str) -> str:
        people, least = self._site.people[rows], self._site.least
        if is_small(people, least):
            return f"it has fewer than {least} {self._unit}{which}"
        if is_small(people, for_inputs):
            return f"it has too few {self._unit}{which} for its {self._inputs} inputs"
        return ""

    def _small_group(self, groups: dict[str, Array], rows: Array, which: str, pairs: bool) -> str:
        """Name a column that has a small group among these rows, or two that meet in one."""
        people, least = self._site.people[rows], self._site.least
        codes = {name: x[rows] for name, x in groups.items() if rows.any() and np.ptp(x[rows])}
        few = f"fewer than {least} of its {self._unit}{which} share"
        for name, own in codes.items():
            if holders(own, people).min() < least:
                return f"{few} some value of {name!r}"
        if not pairs or len(codes) < 2:
            return ""
        marks = [_indicators(own) for own in codes.values()]
        names, by_row = np.repeat([*codes], [x.shape[1] for x in marks]), scipy.sparse.hstack(marks)
        by_person = (_indicators(people).T @ by_row).sign()
        cells = (by_row.T @ by_row).minimum(by_person.T @ by_person).tocoo()
        if not (small := cells.data < least).any():
            return ""
        first, second = sorted(names[[cells.row[small][0], cells.col[small][0]]].tolist())
        return f"{few} some pair of values of {first!r} and {second!r}"


def _standardised(values: Array) -> Array:
    """Return standardised columns, with an indicator for the gaps of each that has some.

    A gap will count as the mean of all sites, which is not known yet.
    """
    known = np.isfinite(values)
    filled = np.where(known, values, 0)
    centred = known * (filled - filled.sum(axis=0) / np.maximum(known.sum(axis=0), 1))
    typical = abs(centred).mean(axis=0)
    return np.hstack([centred / np.where(typical > 0, typical, 1), ~known[:, ~known.all(axis=0)]])


def _indicators(codes: Array) -> scipy.sparse.csr_array:
    return scipy.sparse.csr_array((np.ones(len(codes)), (np.arange(len(codes)), codes)))

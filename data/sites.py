"""A site as its own node sees it."""

from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, Self, TypeVar, cast

import numpy as np

from base.arrays import Array, Matrix, dense
from base.errors import FedkinError, at_site
from base.seeds import stream
from data.schema.encoding import CLIP, Schema
from data.schema.people import head_count, holders, people_in
from data.schema.splits import Use
from data.schema.targets import Classes, Clusters, Target
from data.tables.stacked import Stacked, alike
from data.tables.table import Table

T = TypeVar("T")

#: A site without validation rows holds out this share of its training rows for a search. It is
#: `data.validation`'s default.
_VALIDATION_SHARE = 0.2
#: What a site remembers that holds under any rules and bounds.
_OF_THE_ROWS = "people", "uses", "folds", "gaps"


@dataclass(frozen=True)
class Rows:
    x: Matrix
    y: Array
    prior: Array | None = None
    """Log class shares to add to a model's logits, so that it need not learn them."""
    smoothing: Array | None = None
    """For label smoothing in a linear model: the share of each label that goes to each class."""
    weight: Array | None = None
    person: Array | None = None
    """A number for each row's person."""

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: Array | slice) -> Self:
        weight, person = (x if x is None else x[rows] for x in (self.weight, self.person))
        return type(self)(self.x[rows], self.y[rows], self.prior, self.smoothing, weight, person)

    @property
    def weights(self) -> Array:
        return np.ones(len(self)) if self.weight is None else self.weight

    @property
    def people(self) -> Array:
        """Number the rows' people from 0."""
        if self.person is None:
            return np.arange(len(self))
        return np.unique(self.person, return_inverse=True)[1]

    def by_person(self, values: Array) -> Array:
        """Add up each person's rows, along the first axis. People are independent; rows are not."""
        if self.person is None:
            return values
        sums = np.zeros(((people := self.people).max(initial=-1) + 1, *values.shape[1:]))
        np.add.at(sums, people, values)
        return sums

    @cached_property
    def gram(self) -> Array:
        """The products of the rows, each with a 1 for the intercept."""
        return dense(self.x @ self.x.T) + 1


@dataclass(frozen=True)
class Site:
    """One client, on its node. Rows come as `x`, the encoded features, and the target `y`.

    For counts and survival, `y` has two columns: the events, and the exposure or the time.
    """

    name: str
    table: Table
    schema: Schema
    least: int = 1
    """Its node's minimum of people behind whatever is reported."""
    rows_per_input: int = 0
    """Under that minimum, the people that it needs for each input."""
    hidden: bool = False
    """Whether its scores are added to enough others' that a few test rows may be scored."""
    _cache: dict[Hashable, Any] = field(default_factory=dict, repr=False)

    def remember(self, key: Hashable, compute: Callable[[], T]) -> T:
        """Cache a function of the site's data and `key`. The cache may be lost at any time."""
        if key not in self._cache:
            self._cache[key] = compute()
        return cast(T, self._cache[key])

    @property
    def people(self) -> Array:
        """A number for the person of each row of the table."""
        return self.remember("people", lambda: people_in(self.table, self.schema.split.person))

    @property
    def target(self) -> Target:
        """The target's encoding at this site. Its `decode` gives the user's units."""
        return self.schema.target_at(self.name)

    @property
    def least_rows(self) -> int:
        """The fewest rows that are sure to come from at least the minimum number of people."""
        if self.least == 1 or not self.schema.split.person:
            return self.least
        return max(int(np.sort(np.bincount(self.people))[1 - self.least :].sum()) + 1, self.least)

    def under(self, schema: Schema) -> "Site":
        """Return this site under the schema of a lane, such as that of one fold."""
        if schema == self.schema:
            return self
        key = schema.split, schema.rules[-1:], len(schema.rules)
        views: dict[Any, Site] = self.remember("views", dict)
        if key not in views or views[key].schema != schema:
            for old in [x for x in views if x[1] and schema.rules][:-1]:
                del views[old]  # two sets of rules may grow at once, and a stage's rows are large
            same_rows = (
                schema.split == self.schema.split and schema.features == self.schema.features
            )
            kept: dict[Hashable, Any] = {
                x: self._cache[x] for x in _OF_THE_ROWS if same_rows and x in self._cache
            }
            views[key] = replace(self, schema=schema, _cache=kept)
        return views[key]

    def rows(self, *uses: Use) -> Rows:
        """Return the encoded rows that have these uses. A supervised task gets labelled ones."""
        return self.remember(uses, lambda: self._encode(uses))

    @property
    def fitting(self) -> Rows:
        """The rows that a final model is fitted on."""
        return self.rows(Use.TRAIN, Use.VALIDATION)

    @property
    def holdout(self) -> tuple[Rows, Rows]:
        """The rows that a search trains on, and those that it chooses by."""
        return self.remember("holdout", self._hold_out)

    def _hold_out(self) -> tuple[Rows, Rows]:
        """Split the fitted rows. A site with no validation rows lends some of its training rows."""
        training, validation = self._encode((Use.TRAIN,)), self._encode((Use.VALIDATION,))
        if len(validation):
            return training, validation
        held_out = self._lent(len(training))
        parts = training.take(~held_out), training.take(held_out)
        if self.least > 1 and any(map(self._has_small_class, parts)):
            return training, validation
        return parts

    def _lent(self, count: int) -> Array:
        if self.schema.split.person:
            # The leading bits of each person's random number chose the fold, so use the later ones.
            lots = self.schema.split.lots(self.table)[self.marked(Use.TRAIN)]
            return np.asarray(16 * lots % 1 < _VALIDATION_SHARE)
        rng = stream(self.schema.split.seed, "lend", self.name)
        # Sites too small to spare a share lend by chance, or one-row sites could choose nothing.
        share = round(_VALIDATION_SHARE * count)
        return rng.permutation(count) < share if share else rng.random(count) < _VALIDATION_SHARE

    def _has_small_class(self, rows: Rows) -> bool:
        """Whether too few people are in these rows, in a class of them or among their events."""
        events = rows.y[:, 0] > 0 if rows.y.ndim > 1 else np.zeros(len(rows))
        classes = rows.y if isinstance(self.schema.target, Classes) else events
        return bool((holders(classes, rows.people) < self.least).any())

    def marked(self, *uses: Use) -> Array:
        """Mark in the table the rows that `rows` returns."""
        labels, parts = self._labels, self.remember("uses", self._uses)
        keep = np.array([use in uses for use in Use])[parts]
        if not isinstance(self.schema.target, Clusters):
            keep &= ~np.isnan(labels if labels.ndim == 1 else labels[:, 0])
        if (weights := self._weights) is not None:
            keep &= weights > 0
        if isinstance(self.schema.target, Classes) and Use.TEST not in uses:
            keep &= labels >= 0  # a site that was held out may have a class that the run lacks
        if self.schema.split.complete:
            keep &= ~self.missing.any(axis=0)
        # The score of a few rows is their own error.
        if self.least > 1 and uses == (Use.TEST,) and not self.hidden:
            keep &= head_count(self.people[keep]) >= self.least
        return np.asarray(keep)

    @property
    def missing(self) -> Array:
        """Marks, for each of the schema's columns, the rows of the table that lack its value."""
        return self.remember("missing", lambda: self.schema.missing(self.table, self.name))

    def masked(self, rows: Rows) -> Rows:
        """Blank, in place, the rules that fewer of these rows have than the node's minimum."""
        if self.schema.rules and self.least > 1:
            rules = rows.x[:, self.schema.plain :]
            rules[:, np.count_nonzero(rules, axis=0) < self.least_rows] = 0
        return rows

    @property
    def _labels(self) -> Array:
        return self.remember("labels", lambda: self.target.encode(self.table))

    @property
    def _weights(self) -> Array | None:
        return self.remember("weights", lambda: self.schema.weights(self.table))

    def _uses(self) -> Array:
        return self.schema.split.uses(self.name, self.table)

    def _encode(self, uses: tuple[Use, ...]) -> Rows:
        keep, schema = self.marked(*uses), self.schema
        # A final score is against the true targets.
        scored = Use.TEST in uses and schema.split.fold is None
        limits = schema.bounds.get(schema.target.name)
        if schema.target.name in schema.wild.get(self.name, ()):
            limits = -CLIP, CLIP
        rows = Rows(
            schema.encode(self.table.take(keep), self.name),
            np.clip(self._labels[keep], *limits) if limits and not scored else self._labels[keep],
            weight=None if self._weights is None else self._weights[keep],
            person=self.people[keep] if self.schema.split.person else None,
        )
        return rows if Use.TEST in uses else self.masked(rows)


def in_bulk(sites: Sequence[Site], work: Callable[[Sequence[Site]], list[T]]) -> Iterator[T]:
    """Yield what `work` returns for each site. It gets sites whose tables can be `Stacked`."""
    marks = [(id(x.schema), x.schema.absent.get(x.name), x.schema.wild.get(x.name)) for x in sites]
    for run in alike([site.table for site in sites], marks):
        results = None
        if len(some := sites[run]) > 1:
            with suppress(FedkinError):  # one by one, the error gets its site and its file
                results = work(some)
        if results:
            yield from results
            continue
        for site in some:
            with at_site(site.name):
                results = work([site])
            yield from results


def rows_of_all(sites: Sequence[Site], *uses: Use) -> list[Rows]:
    """Return each site's `rows`. Small sites are encoded together, which is far quicker."""
    due = [site for site in sites if uses not in site._cache]
    for site, rows in zip(due, in_bulk(due, lambda some: _encoded(some, uses)), strict=True):
        site._cache[uses] = rows
    return [site._cache[uses] for site in sites]


def _encoded(sites: Sequence[Site], uses: tuple[Use, ...]) -> list[Rows]:
    """Encode sites whose tables can be stacked as one, and cut the rows apart again."""
    schema = sites[0].schema
    by_cell = all(feature.kind in ("number", "date", "category") for feature in schema.features)
    if len(sites) == 1 or not by_cell or schema.rules or sites[0].least > 1:
        return [site.rows(*uses) for site in sites]
    stack = Stacked.of([site.table for site in sites])
    known: dict[Hashable, Any] = {}
    known["uses"] = np.concatenate([site.remember("uses", site._uses) for site in sites])
    if schema.split.person:
        known["people"] = np.concatenate([site.people for site in sites])
    if isinstance(schema.target, Clusters) or getattr(schema.target, "positive", False):
        # Each site may spell its labels in its own way.
        known["labels"] = np.concatenate([site._labels for site in sites])
    whole = replace(sites[0], table=stack.table, _cache=known)
    rows = whole.rows(*uses)
    return [rows.take(own) for own in stack.take(whole.marked(*uses)).slices]

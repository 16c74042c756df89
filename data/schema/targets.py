"""The column to predict: summarised at a site, agreed on the server, encoded and decoded.

An encoded target is NaN where a row has no label.
"""

import json
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from data.expressions import FUNCTIONS
from data.schema.events import Counts, Survival, agree_events, positives, summarise_events
from data.schema.moments import Moments
from data.schema.summaries import TargetSummary, commonest
from data.schema.terms import UNLESS_SET
from data.settings import DataSettings, Transform
from data.tables.cells import are_codes, not_available, per_value, tally
from data.tables.labels import (
    declared_order,
    event_last,
    finder,
    in_order,
    label_codes,
    labels_in,
    loose_key,
    side_of,
)
from data.tables.limits import MOST_LEVELS
from data.tables.stacked import Stacked
from data.tables.table import Table

Task: TypeAlias = Literal["regression", "classification", "count", "survival", "clustering"]
EVENTS: tuple[Task, ...] = "count", "survival"
SUPERVISED: tuple[Task, ...] = "regression", "classification", *EVENTS

#: The classes that `data.positive` makes of a range, or of more than two levels.
SIDES = "negative", "positive"
#: With `task=auto`, whole numbers that take at most this many values are classes. Images may have
#: any number of classes. Rule of thumb.
_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 1000


class Quantity(BaseModel, frozen=True):
    """A target for regression, standardised."""

    task: Literal["regression"] = "regression"
    name: str
    shift: float
    scale: PositiveFloat
    transform: Annotated[Transform, UNLESS_SET] = ""

    def encode(self, table: Table) -> Array:
        return (_transformed(table, self.name, self.transform) - self.shift) / self.scale

    def decode(self, values: Array) -> Array:
        return values.astype(np.float64) * self.scale + self.shift


class Classes(BaseModel, frozen=True):
    """A target for classification, encoded as each label's position."""

    task: Literal["classification"] = "classification"
    name: str
    labels: tuple[str, ...]
    positive: tuple[str, ...] = ()
    """If set, what counts as the second of two labels."""
    typed: bool = False
    """Whether the labels came as numbers or truth values, and so go back as those."""

    def encode(self, table: Table) -> Array:
        """Return class numbers. A class that only test rows hold is -1, and never predicted."""
        if self.positive:
            return positives(table, self.name, self.positive)
        cells = table[self.name]
        codes = per_value(cells, class_finder(self.labels), np.int64)
        return np.where(not_available(cells) & (codes < 0), np.nan, codes)

    def decode(self, values: Array) -> Array:
        if self.typed:
            return np.array([json.loads(label.lower()) for label in self.labels])[values]
        return np.array(self.labels, dtype=object)[values]


class Clusters(BaseModel, frozen=True):
    """No target. `name`, if set, is a column of true labels, which sites use only to score."""

    task: Literal["clustering"] = "clustering"
    name: str = ""

    def encode(self, table: Table) -> Array:
        if not self.name:
            return np.full(len(table), np.nan)
        cells = table[self.name]
        codes = label_codes(cells, labels_in(cells))
        return np.where(codes < 0, np.nan, codes)

    def decode(self, values: Array) -> Array:
        return values


Target: TypeAlias = Annotated[
    Quantity | Classes | Counts | Survival | Clusters, Field(discriminator="task")
]


def event_of(target: Target) -> str:
    """Return the target's value that counts as the event, if it has one."""
    if isinstance(target, Survival):
        return ",".join(target.positive) or "1 or yes"
    if isinstance(target, Classes) and len(target.labels) == 2:
        return ",".join(target.positive) or target.labels[1]
    return ""


def _transformed(table: Table, name: str, transform: str) -> Array:
    values = table.numbers(name)
    if transform:
        with np.errstate(all="ignore"):
            given, values = values, FUNCTIONS[transform](values)
        if (wrong := np.isfinite(given) & ~np.isfinite(values)).any():
            remedy = "Choose another transform, or exclude such rows with data.where."
            table.refuse(name, wrong, f"has no {transform}. {remedy}")
    return values


def summarise_target(
    stack: Stacked, settings: DataSettings, training: Array, task: str, kinds: Json
) -> list[TargetSummary]:
    """Return each site's summary of the target."""
    if task in EVENTS:
        return [summarise_events(table, settings, task) for table, _ in stack.apart()]
    name = settings.target_column
    if settings.transform:
        columns = {name: _transformed(stack.table, name, settings.transform)}
        stack = replace(stack, table=replace(stack.table, columns=columns))
    if settings.positive:
        summaries = [_summarise_positives(x, name, settings.positive) for x, _ in stack.apart()]
    else:
        summaries = _summarise(stack, name, training, task, most_numbered(kinds, settings))
    for summary in summaries:
        summary.typed = int(loose_key(name) in stack.table.typed)
    return summaries


def _summarise_positives(table: Table, name: str, positive: tuple[str, ...]) -> TargetSummary:
    sides = positives(table, name, positive)
    labels = sorted(tally(table[name][~np.isnan(sides)]))
    return TargetSummary(
        rows=(sides >= 0).sum(),
        positives=(sides == 1).sum(),
        labels=tuple(labels) if len(labels) <= _MOST_CLASSES else (),
    )


def _summarise(
    stack: Stacked, name: str, training: Array, task: str, most: int
) -> list[TargetSummary]:
    """Give a site `labels` if its values could be classes, and `moments` if a quantity."""
    cells, owners = stack.table[name], stack.owners
    values, words = stack.table.parsed(name)
    known = ~np.isnan(values)
    # These have an entry for each site.
    has_codes, word_counts = stack.count(are_codes(cells)) > 0, stack.count(words)
    declared = stack.table.levels.get(name)
    has_classes = has_codes | (word_counts > stack.count(known)) | (declared is not None)
    has_classes &= task == "auto"
    has_classes |= task == "classification"
    has_names = has_classes & (has_codes | (word_counts > 0))

    remedy = (
        "Correct it, add it to data.missing if it marks a missing value, "
        "or set task=classification."
    )
    stack.take(~has_classes[owners]).table.numbers(name, remedy)  # refuses a word among numbers
    labelled = np.where(has_names[owners], cells != "", known)
    values = np.where(has_classes[owners], np.nan, values)
    is_whole = (stack.count(values % 1 > 0) == 0) & (task == "auto")
    moments = Moments.each(values[training], owners[training], stack.sites)
    fitted = Moments.each(values, owners, stack.sites)
    summaries = [TargetSummary(rows=count) for count in stack.count(labelled).tolist()]
    for at, (summary, rows) in enumerate(zip(summaries, stack.slices, strict=True)):
        if not has_classes[at]:
            summary.moments, summary.fitted = moments[at], fitted[at]
        if has_classes[at] or (is_whole[at] and len(np.unique(values[rows][known[rows]])) <= most):
            # Ten times as many as a run may have, so what is cut off decides nothing.
            counts = tally(cells[rows][labelled[rows]])
            summary.counts = commonest(counts.items(), MOST_LEVELS)
            summary.labels = tuple(summary.counts)
            if declared:
                summary.order = declared_order(summary.labels, declared)
    return summaries


def class_counts(target: Target, total: TargetSummary) -> tuple[int, ...]:
    """Return the rows of each class, however the sites spell it."""
    if not isinstance(target, Classes):
        return ()
    if target.positive:
        return total.rows - total.positives, total.positives
    counts, position = Counter[int](), class_finder(target.labels)
    for label, count in total.counts.items():
        counts[position(label)] += count
    return tuple(counts[at] for at in range(len(target.labels)))


def agree_target(
    sites: Mapping[str, TargetSummary], settings: DataSettings, kinds: Json, task: str
) -> Target:
    """Decide on the task and the target's encoding, from the sites that have labelled rows."""
    name = settings.target_column
    if not sites:
        raise FedkinError(
            f"The target {name!r} is empty in every site's training rows. Correct data.target."
        )
    total = TargetSummary.total(sites.values())
    if task in EVENTS:
        return agree_events(total, settings, task)
    labels, typed = total.labels or (), total.typed == total.sites
    pair = _no_and_yes(sites.values())
    if settings.positive:
        labels = pair or labels
        if total.positives in (0, total.rows):
            raise FedkinError(
                f"With data.positive={','.join(settings.positive)}, "
                f"{'every' if total.positives else 'no'} training row is positive. Correct it; "
                f"{name!r} holds {listing(labels) or 'numbers'}."
            )
        return two_classes(name, labels, settings.positive, typed)
    if pair:
        return Classes(name=name, labels=pair, typed=typed)
    worded = [site for site, summary in sites.items() if summary.moments is None]
    if 0 < len(worded) < len(sites):
        raise FedkinError(
            f"The target {name!r} holds words at {listing(worded)} and numbers at "
            f"{listing(site for site in sites if site not in worded)}. "
            "Make them alike with data.recode, or name each way, as in data.positive=dead,1."
        )
    few_values = 0 < len(labels) <= most_numbered(kinds, settings)
    # Whole numbers that are mostly too rare to be named are a quantity.
    if total.moments and not (few_values and 2 * total.withheld < total.rows):
        shift, scale = (
            (total.moments.mean, total.moments.deviation) if settings.standardize else (0, 1)
        )
        return Quantity(name=name, shift=shift, scale=scale or 1, transform=settings.transform)
    if total.withheld and len(labels) < 2:
        raise FedkinError(
            f"A class of {name!r} is too rare at every site for its node to name it. "
            "Name the class of interest yourself, in data.positive."
        )
    if not 2 <= len(labels) <= _MOST_CLASSES:
        found = f"{len(labels)} or more" if len(labels) >= MOST_LEVELS else len(labels)
        raise FedkinError(
            f"Classification needs 2 to {_MOST_CLASSES} classes, and the target {name!r} has "
            f"{found}: {listing(labels, 3)}. Correct data.target, or set task=regression."
        )
    return Classes(name=name, labels=event_last(in_order(labels, total.order)), typed=typed)


def class_finder(labels: Sequence[str]) -> Callable[[str], int]:
    """Return a function from a cell to its class's number, or to -1.

    If the classes are a yes and a no, it knows all the usual spellings of each.
    """
    sides = [side_of(label) for label in labels]
    if sorted(sides) != [0, 1]:
        return finder(labels)
    return lambda cell: sides.index(side) if (side := side_of(cell)) >= 0 else -1


def _no_and_yes(sites: Collection[TargetSummary]) -> tuple[str, ...]:
    """Return the commonest spellings of no and yes, if sites spell them differently."""
    rows = Counter[str]()
    for site in sites:
        if site.labels is None:
            return ()
        sides = Counter(map(side_of, set(map(loose_key, site.labels))))
        # Beside `pos` and `neg`, `n` may be a third class.
        if sides[-1] or (max(sides.values(), default=0) > 1 and sides[0] != sides[1]):
            return ()
        rows.update(dict.fromkeys(site.labels, site.rows))
    commonest = {side_of(x): x for x in sorted(rows, key=lambda x: (rows[x], x))}
    differ = len(commonest) == 2 and len(set(map(loose_key, rows))) > 2
    return (commonest[0], commonest[1]) if differ else ()


def two_classes(
    name: str, labels: Sequence[str], positive: tuple[str, ...], typed: bool = False
) -> Classes:
    """Return the two classes that `data.positive` makes. A target with two keeps their labels."""
    named = finder(positive)
    if len(labels) == 2 and sum(named(label) >= 0 for label in labels) == 1:
        sides = tuple(sorted(labels, key=named))
        return Classes(name=name, labels=sides, positive=positive, typed=typed)
    return Classes(name=name, labels=SIDES, positive=positive)


def most_numbered(kinds: Json, settings: DataSettings) -> int:
    """Return the most values that whole numbers may take, to be classes under `task=auto`."""
    others = {kind for name, kind in kinds.items() if name != settings.text_column}
    return _MOST_CLASSES if others & {"image", "embedding"} else _MOST_NUMBERED_CLASSES

"""The column to predict: summarised at a site, agreed on the server, encoded and decoded.

An encoded target is NaN where a row has no label.
"""

import json
from collections import Counter
from collections.abc import Callable, Sequence
from typing import Annotated, Literal, TypeAlias

import numpy as np
from pydantic import BaseModel, Field, PositiveFloat

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from data.schema.events import Counts, Survival, agree_events, positives, summarise_events
from data.schema.moments import Moments
from data.settings import DataSettings
from data.tables.cells import are_codes, not_available, per_value
from data.tables.labels import (
    agree_labels,
    finder,
    label_codes,
    labels_in,
    loose_key,
    side_of,
    yes_last,
)
from data.tables.stacked import Stacked
from data.tables.table import Table

Task: TypeAlias = Literal["regression", "classification", "count", "survival", "clustering"]
EVENTS: tuple[Task, ...] = "count", "survival"
SUPERVISED: tuple[Task, ...] = "regression", "classification", *EVENTS

#: With `task=auto`, whole numbers that take at most this many values are classes. Images may have
#: any number of classes. Rule of thumb.
_MOST_NUMBERED_CLASSES = 10
_MOST_CLASSES = 1000
#: A site's deviation is wild at so many times the median site's. Rule of thumb.
_WILD = 5


class Quantity(BaseModel, frozen=True):
    task: Literal["regression"] = "regression"
    name: str
    shift: float
    scale: PositiveFloat

    def encode(self, table: Table) -> Array:
        return (table.numbers(self.name) - self.shift) / self.scale

    def decode(self, values: Array) -> Array:
        return values.astype(np.float64) * self.scale + self.shift


class Classes(BaseModel, frozen=True):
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


def summarise_target(
    stack: Stacked, settings: DataSettings, training: Array, task: str, kinds: Json
) -> list[Json]:
    """For each site, report `labels` if they could be classes, and `moments` if a quantity."""
    if task in EVENTS:
        return [summarise_events(table, settings, task) for table, _ in stack.apart()]
    name = settings.target_column
    if settings.positive:
        summaries = [_summarise_sides(x, name, settings.positive) for x, _ in stack.apart()]
    else:
        summaries = _summarise(stack, name, training, task, _most_numbered(kinds, settings))
    typed = {"typed": loose_key(name) in stack.table.typed}
    return [typed | summary for summary in summaries]


def _summarise_sides(table: Table, name: str, positive: tuple[str, ...]) -> Json:
    sides = positives(table, name, positive)
    labels = sorted(set(table[name][~np.isnan(sides)].tolist()))
    counts = {"rows": int((sides >= 0).sum()), "positives": int((sides == 1).sum())}
    return counts | {"labels": labels if len(labels) <= _MOST_CLASSES else []}


def _summarise(stack: Stacked, name: str, training: Array, task: str, most: int) -> list[Json]:
    cells, (values, words), owners = stack.table[name], stack.table.parsed(name), stack.owners
    known, coded, worded = ~np.isnan(values), stack.count(are_codes(cells)) > 0, stack.count(words)
    classes = (coded | (worded > stack.count(known))) & (task == "auto")
    classes |= task == "classification"
    remedy = (
        "Correct it, add it to data.missing if it marks a missing value, "
        "or set task=classification."
    )
    stack.take(~classes[owners]).table.numbers(name, remedy)
    labelled = np.where((classes & (coded | (worded > 0)))[owners], cells != "", known)
    values = np.where(classes[owners], np.nan, values)
    numbered = (stack.count(values % 1 > 0) == 0) & (task == "auto")
    moments = Moments.each(values[training], owners[training], stack.sites)
    fitted = Moments.each(values, owners, stack.sites)
    summaries: list[Json] = [{"rows": count} for count in stack.count(labelled).tolist()]
    for at, (summary, rows) in enumerate(zip(summaries, stack.slices, strict=True)):
        if not classes[at]:
            summary |= {"moments": moments[at], "fitted": fitted[at]}
        if classes[at] or (numbered[at] and len(set(values[rows][known[rows]].tolist())) <= most):
            summary |= _tally(cells[rows][labelled[rows]])
    return summaries


def _tally(cells: Array) -> Json:
    counts = Counter(cells.tolist())
    return {"labels": sorted(counts), "counts": [counts[label] for label in sorted(counts)]}


def class_counts(target: Target, summaries: list[Json]) -> tuple[int, ...]:
    """Add up the sites' rows of each class."""
    if not isinstance(target, Classes):
        return ()
    if target.positive:
        positives, rows = (sum(x[key] for x in summaries) for key in ("positives", "rows"))
        return rows - positives, positives
    totals, position = Counter[int](), class_finder(target.labels)
    for summary in summaries:
        for label, count in zip(summary.get("labels", ()), summary.get("counts", ()), strict=False):
            totals[position(label)] += count
    return tuple(totals[at] for at in range(len(target.labels)))


def agree_target(
    summaries: dict[str, Json], settings: DataSettings, kinds: Json, task: str
) -> Target:
    name = settings.target_column
    labelled = {site: summary for site, summary in summaries.items() if summary["rows"]}
    if not labelled:
        raise FedkinError(
            f"The target {name!r} is empty in every site's training rows. Correct data.target."
        )
    if task in EVENTS:
        return agree_events(list(labelled.values()), settings, task)
    labels = agree_labels(summary.get("labels", []) for summary in labelled.values())
    typed = all(summary["typed"] for summary in labelled.values())
    pair = _yes_and_no(list(labelled.values()))
    if settings.positive:
        return _two_sides(
            name, [*labelled.values()], list(pair or labels), settings.positive, typed
        )
    worded = [site for site, summary in labelled.items() if "moments" not in summary]
    if pair:
        return Classes(name=name, labels=pair, typed=typed)
    if worded and len(worded) < len(labelled):
        raise FedkinError(
            f"The target {name!r} holds words at {listing(worded)} and numbers at "
            f"{listing(site for site in labelled if site not in worded)}. "
            "Make them alike with data.recode, or name each way, as in data.positive=dead,1."
        )
    rows = sum(summary["rows"] for summary in labelled.values())
    withheld = sum(summary.get("withheld", 0) for summary in labelled.values())
    # Whole numbers that are mostly too rare to be named are a quantity.
    numbered = all("labels" in summary for summary in labelled.values()) and 2 * withheld < rows
    if worded or (numbered and len(labels) <= _most_numbered(kinds, settings)):
        if withheld and len(labels) < 2:
            raise FedkinError(
                f"A class of {name!r} is too rare at every site for its node to name it. "
                "Name the class of interest yourself, in data.positive."
            )
        if not 2 <= len(labels) <= _MOST_CLASSES:
            raise FedkinError(
                f"Classification needs 2 to {_MOST_CLASSES} classes, and the target {name!r} has "
                f"{len(labels)}: {listing(labels, 3)}. Correct data.target, or set task=regression."
            )
        return Classes(name=name, labels=yes_last(labels), typed=typed)
    if not settings.standardize:
        return Quantity(name=name, shift=0, scale=1)
    moments = Moments.pooled(summary["moments"] for summary in labelled.values())
    return Quantity(name=name, shift=moments.mean, scale=moments.deviation or 1)


def class_finder(labels: Sequence[str]) -> Callable[[str], int]:
    """Do as `finder`. If the classes are a yes and a no, each has all its usual spellings."""
    position, sides = finder(labels), [*map(side_of, labels)]
    if sorted(sides) != [0, 1]:
        return position
    return lambda cell: sides.index(side) if (side := side_of(cell)) >= 0 else -1


def _yes_and_no(summaries: list[Json]) -> tuple[str, ...]:
    """If sites spell a no and a yes differently, return the spellings of most rows."""
    rows = Counter[str]()
    for summary in summaries:
        sides = Counter(map(side_of, set(map(loose_key, summary.get("labels", ["?"])))))
        # Beside `pos` and `neg`, `n` may be a third class.
        if sides[-1] or (max(sides.values(), default=0) > 1 and sides[0] != sides[1]):
            return ()
        rows.update(dict.fromkeys(summary["labels"], summary["rows"]))
    commonest = {side_of(x): x for x in sorted(rows, key=lambda x: (rows[x], x))}
    differ = len(commonest) == 2 and len(set(map(loose_key, rows))) > 2
    return (commonest[0], commonest[1]) if differ else ()


def _two_sides(
    name: str, summaries: list[Json], labels: list[str], positive: tuple[str, ...], typed: bool
) -> Classes:
    positives, rows = (sum(x[key] for x in summaries) for key in ("positives", "rows"))
    if positives in (0, rows):
        raise FedkinError(
            f"With data.positive={','.join(positive)}, {'every' if positives else 'no'} training "
            f"row is positive. Correct it; {name!r} holds {listing(labels) or 'numbers'}."
        )
    named = finder(positive)
    if len(labels) == 2 and sum(named(label) >= 0 for label in labels) == 1:
        sides = tuple(sorted(labels, key=named))
        return Classes(name=name, labels=sides, positive=positive, typed=typed)
    return Classes(name=name, labels=("negative", "positive"), positive=positive)


def wild_site(summaries: dict[str, Json]) -> str | None:
    """Name the site, if any, whose quantity varies far more than all others' together."""
    parts = {site: Moments(*x["fitted"]) for site, x in summaries.items() if x["rows"] > 1}
    if len(parts) < 3 or all(part.binary for part in parts.values()):
        return None
    site = max(parts, key=lambda site: parts[site].squares)
    usual = np.median([part.deviation for part in parts.values()])
    most = 2 * parts[site].squares > sum(part.squares for part in parts.values())
    return site if most and parts[site].deviation > _WILD * usual > 0 else None


def _most_numbered(kinds: Json, settings: DataSettings) -> int:
    others = {kind for name, kind in kinds.items() if name != settings.text_column}
    return _MOST_CLASSES if others & {"image", "embedding"} else _MOST_NUMBERED_CLASSES

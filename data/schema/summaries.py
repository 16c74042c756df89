"""What a site says of each kind of column, and of the target. Summaries of one kind can be added.

A site sends only the fields that it has set. Checkpoints hold them under these names.
"""

from collections.abc import Collection, Iterable, Sequence
from functools import cache
from graphlib import CycleError, TopologicalSorter
from heapq import nsmallest
from itertools import pairwise
from typing import Annotated, Any, Self, TypeAlias

from pydantic import BaseModel, model_validator

from base.arrays import Json
from base.errors import FedkinError
from data.schema.additions import Addition, ByKey, Pooled, PooledEach, Reduced, Union
from data.schema.moments import Moments

#: The most words that a site sends for a small vocabulary, and the most letters of one. Budgets.
_MOST_WORDS, _LONGEST_WORD = 100_000, 100

Count: TypeAlias = Annotated[int, Addition()]
Amount: TypeAlias = Annotated[float, Addition()]
Counts: TypeAlias = Annotated[dict[str, int], ByKey()]
Labels: TypeAlias = Annotated[tuple[str, ...], Union()]


def commonest(counts: Iterable[tuple[str, int]], most: int) -> dict[str, int]:
    """Return the `most` values with the highest counts, in alphabetical order."""
    return dict(sorted(nsmallest(most, counts, key=lambda item: (-item[1], item[0]))))


def _merged(orders: list[Sequence[str]]) -> tuple[str, ...]:
    """Return one order of all levels. Where the sites contradict each other, the longest wins."""
    orders = sorted(orders, key=lambda order: (-len(order), tuple(order)))
    sorter = TopologicalSorter[str]({level: () for order in orders for level in order})
    for earlier, later in (pair for order in orders for pair in pairwise(order)):
        sorter.add(later, earlier)
    try:
        return tuple(sorter.static_order())
    except CycleError:
        return tuple(orders[0])


#: The levels that a site holds, in the order that its file declares, if it does.
Order: TypeAlias = Annotated[tuple[str, ...], Reduced(_merged)]


class Summary(BaseModel):
    """Describes the rows of one site or more. A field's annotation says how it is added."""

    sites: Count = 1

    @classmethod
    @cache
    def additions(cls) -> dict[str, Addition]:
        return {name: x.metadata[0] for name, x in cls.model_fields.items() if x.metadata}

    @classmethod
    def total(cls, summaries: Collection[Self]) -> Self:
        """Add summaries up. A field that is None in any of them is None in the total."""
        fields = {}
        for name, addition in cls.additions().items():
            values = [getattr(summary, name) for summary in summaries]
            if None not in values:
                fields[name] = addition.add(values)
        return cls(**fields)


class NumberSummary(Summary):
    """A column of numbers or dates, over the training rows."""

    moments: Annotated[Moments, Pooled()]


class ValueCounts(Summary):
    counts: Counts = {}
    """The rows that hold each level or word."""
    holders: Counts = {}
    """With `data.person`, the number of people with each level or word."""


class TextSummary(ValueCounts):
    documents: Count

    def bound(self, vocabulary: int) -> None:
        """Keep only the commonest words, of which a `vocabulary` of so many is chosen."""
        short = (item for item in self.counts.items() if len(item[0]) <= _LONGEST_WORD)
        self.counts = commonest(short, max(_MOST_WORDS, 2 * vocabulary))


class CategorySummary(ValueCounts):
    rows: Count
    filled: Count
    """The rows that are not empty."""
    distinct: Count
    """The number of levels, summed over the sites."""
    levels: Labels
    """Empty if there are too many to list."""
    order: Order = ()

    @property
    def level_count(self) -> int:
        return len(self.levels) or self.distinct


def _same_shape(shapes: list[Any]) -> Any:
    if any(shape != shapes[0] for shape in shapes):
        raise FedkinError(f"An array's rows have the shapes {shapes}. Give all sites the same.")
    return shapes[0]


class ArraySummary(Summary):
    """A column of vectors or images, or of an encoder's features."""

    shape: Annotated[tuple[int, ...], Reduced(_same_shape)]
    moments: Annotated[list[Moments], PooledEach()] = []
    """Those of each entry of a vector."""
    brightest: Annotated[float, Reduced(max)] = 0
    files: Count = 0
    """The sites whose images are files, which can be resized."""


class TargetSummary(Summary):
    """The target over the fitted rows. Small whole numbers have both `labels` and `moments`."""

    rows: Count = 0
    """The rows that have a target."""
    typed: Count = 0
    """The sites at which it came as numbers or truth values, and not as text."""
    labels: Annotated[tuple[str, ...] | None, Union()] = None
    """Its values, if they could be classes."""
    order: Order = ()
    counts: Counts = {}
    withheld: Count = 0
    """The rows of classes that are too rare for the node to name."""
    positives: Count = 0
    """The rows that `data.positive` names."""
    moments: Annotated[Moments | None, Pooled()] = None
    """Over the training rows, if it could be a quantity."""
    fitted: Annotated[Moments | None, Pooled()] = None
    """The same over the training and the validation rows."""
    events: Amount = 0
    exposure: Amount = 0

    @model_validator(mode="before")
    @classmethod
    def _read_stored_counts(cls, fields: Json) -> Json:
        """Accept the counts as a checkpoint of 0.2.0 has them: a list in the labels' order."""
        if isinstance(fields.get("counts"), list):
            return fields | {"counts": dict(zip(fields["labels"], fields["counts"], strict=True))}
        return fields

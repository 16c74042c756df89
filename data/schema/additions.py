"""The ways in which a field of a summary is added up over the sites.

In the clear, the server gets each site's value and calls `add`. A secure sum can only add numbers
that have the same name. So each site calls `as_numbers`, and the server calls `from_numbers` on
the sums. Checkpoints hold those sums, so the names must stay as they are.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from fractions import Fraction
from typing import Any, TypeAlias

from data.schema.moments import Moments
from data.tables.labels import agree_labels, label_key, loose_key

#: Numbers with their names. A name is a field, followed by what tells that field's numbers apart.
Numbers: TypeAlias = Iterator[tuple[list[Any], float | Fraction]]


@dataclass
class FieldSums:
    """What a secure sum holds of one field."""

    sites: int = 0
    """How many sites have the field."""
    total: Fraction = Fraction()
    """The sum under the field's name alone."""
    items: list[tuple[Any, ...]] = field(default_factory=list)
    """The other sums, each after the rest of its name."""


Sums: TypeAlias = Mapping[str, FieldSums]


class Addition:
    """Adds plain numbers. Each subclass adds another type of value."""

    def add(self, values: list[Any]) -> Any:
        return sum(values)

    def as_numbers(self, field: str, value: Any) -> Numbers:
        yield [field], value

    def from_numbers(self, field: str, sums: Sums) -> Any:
        return float(sums[field].total)


class ByKey(Addition):
    """Adds the counts that have the same key."""

    def add(self, values: list[dict[str, int]]) -> Counter[str]:
        total = Counter[str]()
        for counts in values:
            total.update(counts)
        return total

    def as_numbers(self, field: str, value: dict[str, int]) -> Numbers:
        for key, count in value.items():
            yield [field, key], count

    def from_numbers(self, field: str, sums: Sums) -> dict[str, Fraction]:
        return dict(sums[field].items)


@dataclass(frozen=True)
class Reduced(Addition):
    """Applies a function such as `max` to the sites' values, which travel in the names."""

    reduce: Callable[[list[Any]], Any]

    def add(self, values: list[Any]) -> Any:
        return self.reduce(values)

    def as_numbers(self, field: str, value: Any) -> Numbers:
        yield [field, value], 0

    def from_numbers(self, field: str, sums: Sums) -> Any:
        return self.reduce([value for value, _ in sums[field].items])


class Union(Addition):
    """Gathers the sites' labels, with one spelling of each. See `agree_labels`."""

    def add(self, values: list[tuple[str, ...]]) -> list[str]:
        return agree_labels(values)

    def as_numbers(self, field: str, value: tuple[str, ...]) -> Numbers:
        for label in value:
            yield [field, label], 0
        # Two spellings stay apart if one site uses both, which the sum would no longer show.
        for key, spellings in Counter(map(loose_key, set(map(label_key, value)))).items():
            if spellings > 1:
                yield ["apart", key], 0

    def from_numbers(self, field: str, sums: Sums) -> list[str]:
        labels, apart = dict(sums[field].items), dict(sums["apart"].items)
        kept_apart = [label for label in labels if loose_key(label) in apart]
        return agree_labels([kept_apart, *([label] for label in labels)])


class PooledEach(Addition):
    """Pools lists of `Moments`, entry by entry. They travel as sums of powers 0, 1 and 2."""

    def add(self, values: list[Any]) -> Any:
        return [Moments.pooled(entry) for entry in zip(*values, strict=True)]

    def as_numbers(self, field: str, value: Any) -> Numbers:
        for entry, (rows, mean, squares) in enumerate(value):
            # As a fraction, the sum of squares about 0 loses no digits.
            total = rows * Fraction(mean)
            yield [field, entry, 0], rows
            yield [field, entry, 1], total
            yield [field, entry, 2], Fraction(squares) + total * Fraction(mean)

    def from_numbers(self, field: str, sums: Sums) -> Any:
        powers = [total for _, _, total in sorted(sums[field].items)]
        pooled = []
        for start in range(0, len(powers), 3):
            rows, total, squares = powers[start : start + 3]
            mean = total / (rows or 1)
            pooled.append(Moments(int(rows), float(mean), max(float(squares - mean * total), 0)))
        return pooled


class Pooled(PooledEach):
    """Pools one column's `Moments`."""

    def add(self, values: list[Moments]) -> Moments:
        return Moments.pooled(values)

    def as_numbers(self, field: str, value: Moments) -> Numbers:
        return super().as_numbers(field, [value])

    def from_numbers(self, field: str, sums: Sums) -> Any:
        return super().from_numbers(field, sums)[0]

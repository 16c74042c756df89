"""The terms that each encode one column.

Each kind is summarised at a site, agreed on the server, and then encoded. `summarise` gets the rows
that the final model is fitted on, and a mask of the training rows among them. Scales come from
training rows alone. No test row reaches a summary.
"""

import zlib
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cache
from typing import Annotated, ClassVar, Literal, Self

import numpy as np
import scipy
from pydantic import PositiveFloat

from base.arrays import Array, Matrix, unit_rows
from base.errors import FedkinError
from base.section import as_typed
from data.schema.ids import why_id
from data.schema.moments import Moments
from data.schema.summaries import CategorySummary, NumberSummary, TextSummary
from data.schema.terms import UNLESS_SET, Term
from data.schema.words import words
from data.settings import DataSettings
from data.tables.cells import DAY, tally
from data.tables.labels import declared_order, in_order, label_codes
from data.tables.limits import MOST_LEVELS
from data.tables.table import Table

#: A category with more levels is encoded as a sparse matrix.
MOST_DENSE_LEVELS = 64
#: The square of a larger number overflows.
_LARGEST = 1e150


class UselessColumnError(Exception):
    """Nothing can be learned from a column. The message says why."""


class EmptyColumnError(UselessColumnError):
    """No surveyed row has a value in the column."""


class IdError(UselessColumnError):
    def __init__(self, why: str) -> None:
        super().__init__(
            f"{why}. To keep it, name it in data.features, data.categories or data.text"
        )


class Scaled(Term, frozen=True):
    """One input, standardised. A missing value becomes the mean."""

    summary: ClassVar = NumberSummary

    name: str
    mean: float
    shift: float
    scale: PositiveFloat

    @property
    def units(self) -> list[tuple[float, float]]:
        return [(self.shift, self.scale)]

    @property
    def binary(self) -> bool:
        """Whether it is standardised, and its moments are those of zeros and ones."""
        return Moments(1, self.mean, self.scale**2).binary

    @staticmethod
    def read(table: Table, name: str, remedy: str = "") -> Array:
        return table.numbers(name, remedy)

    @classmethod
    def checked(cls, table: Table, name: str) -> Array:
        """Read the column, and refuse a cell that does not fit its kind."""
        remedy = (
            f"The column holds {cls.__name__.lower()}s elsewhere. Correct the cell, add it to "
            f"data.missing if it marks a missing value, add {name!r} to data.categories, or "
            "replace it with"
        )
        if cls is Number and (odd := table.parsed(name)[1]).any():
            commonest = tally(table[name][odd]).most_common(4)
            example = as_typed("data.recode", *(f"{name}:{x[:60]}=NUMBER" for x, _ in commonest))
            complaint = f"is not a number. {remedy}"
            table.refuse(name, odd, f"{complaint} {example}", f"{complaint} data.recode")
        values = cls.read(table, name, f"{remedy} data.recode")
        if (huge := abs(values) > _LARGEST).any():
            table.refuse(
                name, huge, "is too large to square. Correct it, or add it to data.missing."
            )
        return values

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, NumberSummary], settings: DataSettings) -> Self:
        moments = NumberSummary.total(sites.values()).moments
        if not moments.rows:
            raise EmptyColumnError("it is empty")
        if not settings.standardize:
            return cls(name=name, mean=moments.mean, shift=0, scale=1)
        if not moments.deviation:
            raise UselessColumnError("it is constant")
        return cls(name=name, mean=moments.mean, shift=moments.mean, scale=moments.deviation)

    def missing(self, table: Table) -> Array:
        return np.asarray(np.isnan(self.read(table, self.name)))

    def filled(self, table: Table) -> Array:
        values = self.read(table, self.name)
        return np.where(np.isnan(values), self.mean, values)

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        return ((self.filled(table) - self.shift) / self.scale)[:, None]


class Number(Scaled, frozen=True):
    kind: Literal["number"] = "number"


class Date(Scaled, frozen=True):
    """Days since 1970."""

    kind: Literal["date"] = "date"

    @staticmethod
    def read(table: Table, name: str, remedy: str = "") -> Array:
        return table.times(name, remedy) / DAY


class Category(Term, frozen=True):
    """One of several levels, one-hot. A missing or unknown level is all zeros."""

    summary: ClassVar = CategorySummary

    kind: Literal["category"] = "category"
    name: str
    levels: tuple[str, ...]
    default: Annotated[str, UNLESS_SET] = ""
    """If set, the level that such a cell counts as, because few people have one."""

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def inputs(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> CategorySummary:
        counts = tally(table[name])
        del counts[""]
        listed = dict(sorted(counts.items())) if len(counts) <= MOST_LEVELS else {}
        summary = CategorySummary(
            rows=len(table),
            filled=counts.total(),
            distinct=len(counts),
            levels=tuple(listed),
            counts=listed,
        )
        if declared := table.levels.get(name):
            summary.order = declared_order(listed, declared)
        return summary

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, CategorySummary], settings: DataSettings) -> Self:
        total = CategorySummary.total(sites.values())
        distinct = len(total.levels) + sum(x.distinct for x in sites.values() if not x.levels)
        if not total.filled:
            raise EmptyColumnError("it is empty")
        if distinct == 1 and total.filled == total.rows:
            raise UselessColumnError("it is constant")
        wanted = name in (*settings.categories, *settings.features)
        if not wanted and (why := why_id(name, distinct, sites.values())):
            raise IdError(why)
        if distinct > MOST_LEVELS:
            largest = max(sites, key=lambda site: sites[site].level_count)
            raise FedkinError(
                f"The column {name!r} has {distinct:,} categories ({sites[largest].level_count:,} "
                f"at {largest!r}), and fedkin's limit is {MOST_LEVELS:,}. Merge the rare ones, or "
                "name it in data.ignore or data.text."
            )
        return cls(name=name, levels=in_order(total.levels, total.order))

    def missing(self, table: Table) -> Array:
        return np.asarray(label_codes(table[self.name], self.levels) < 0)

    def unknown(self, table: Table) -> list[str]:
        """Return the levels in these rows that no training row had."""
        cells = table.with_blanks([self.name])[self.name]
        return sorted(set(cells[label_codes(cells, self.levels) < 0].tolist()) - {""})

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        codes = label_codes(table[self.name], self.levels)
        if self.default:
            codes[codes < 0] = label_codes(np.array([self.default]), self.levels)[0]
        if self.width <= MOST_DENSE_LEVELS:
            return np.equal.outer(codes, np.arange(self.width)).astype(np.float64)
        rows = np.flatnonzero(codes >= 0)
        cells = np.ones(len(rows)), (rows, codes[rows])
        return scipy.sparse.csr_array(cells, (len(table), self.width))


class Sites(Category, frozen=True):
    """Each row's site, which `Schema.encode` adds to the table as a column."""

    kind: Literal["site"] = "site"  # type: ignore[assignment]


class Text(Term, frozen=True):
    """Free text as sparse tf-idf: (1 + ln count) times the smoothed idf, in rows of length 1."""

    summary: ClassVar = TextSummary

    kind: Literal["text"] = "text"
    name: str
    words: tuple[str, ...]
    idf: tuple[float, ...]
    hashed: bool = False
    """Whether a word's hash picks its input, as where no vocabulary may be agreed."""

    @property
    def inputs(self) -> Sequence[str]:
        return self.words

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> TextSummary:
        counts = Counter(word for cell in table[name].tolist() for word in set(words(cell)))
        # Validation would copy all words, before `bound` drops most of them.
        return TextSummary.model_construct(counts=counts, documents=len(table))

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, TextSummary], settings: DataSettings) -> Self:
        total = TextSummary.total(sites.values())
        counts = total.counts
        commonest = sorted(counts.keys() - _stop_words(), key=lambda word: (-counts[word], word))
        if not commonest:
            raise UselessColumnError("it has no words, or only short and common ones")
        kept = sorted(commonest[: settings.vocabulary])
        idf = 1 + np.log((1 + total.documents) / (1 + np.array([counts[word] for word in kept])))
        return cls(name=name, words=tuple(kept), idf=tuple(idf.tolist()))

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        positions = {word: position for position, word in enumerate(self.words)}
        position = self._bucket if self.hashed else positions.get
        found = [
            (row, at, count)
            for row, cell in enumerate(table[self.name].tolist())
            for at, count in Counter(map(position, words(cell))).items()
            if at is not None
        ]
        rows, columns, counts = np.array(found, dtype=np.int64).reshape(-1, 3).T
        weights = (1 + np.log(counts)) * np.array(self.idf)[columns]
        shape = len(table), self.width
        return unit_rows(scipy.sparse.csr_array((weights, (rows, columns)), shape))

    def _bucket(self, word: str) -> int | None:
        return None if word in _stop_words() else zlib.crc32(word.encode()) % self.width


@cache
def _stop_words() -> frozenset[str]:
    """Return the English stop words. Other languages' common words stay, with a low idf."""
    from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

    return frozenset(ENGLISH_STOP_WORDS)

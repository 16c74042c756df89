"""The kinds of feature column. Each is summarised at a site, agreed on the server, then encoded.

`summarise` gets the rows that the final model is fitted on, and a mask of the training rows among
them. Scales come from training rows alone. No test row reaches a summary.
"""

from collections import Counter
from typing import Annotated, Literal, Self, TypeAlias

import numpy as np
from pydantic import BaseModel, Field
from scipy import sparse

from data.arrays import Array, Json, Matrix, unit_rows
from data.cells import distinct_labels, label_codes
from data.moments import Moments
from data.settings import DataSettings
from data.table import Table
from data.tensors import Image, Vector
from data.words import words

_MOST_LEVELS = 1000
_MOST_DENSE_LEVELS = 64


class UselessColumnError(Exception):
    """Nothing can be learned from a column. The message says why."""


class Number(BaseModel, frozen=True):
    """A number, standardised. A missing one is the mean."""

    kind: Literal["number"] = "number"
    name: str
    mean: float
    shift: float
    scale: float

    @property
    def width(self) -> int:
        return 1

    @property
    def inputs(self) -> list[str]:
        return [self.name]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> Json:
        remedy = (
            "The column holds numbers elsewhere. Correct the cell, add it to data.missing if it "
            f"marks a missing value, or add {name!r} to data.categories."
        )
        return {"moments": Moments.of(table.numbers(name, remedy)[training])}

    @classmethod
    def agree(cls, name: str, summaries: list[Json], settings: DataSettings) -> Self:
        moments = Moments.pooled(summary["moments"] for summary in summaries)
        if not moments.rows:
            raise UselessColumnError("it is empty")
        if not settings.standardize:
            return cls(name=name, mean=moments.mean, shift=0, scale=1)
        if not moments.deviation:
            raise UselessColumnError("it is constant")
        return cls(name=name, mean=moments.mean, shift=moments.mean, scale=moments.deviation)

    def encode(self, table: Table) -> Matrix:
        values = table.numbers(self.name)
        values = np.where(np.isnan(values), self.mean, values)
        return ((values - self.shift) / self.scale)[:, None]


class Category(BaseModel, frozen=True):
    """One of several levels, one-hot. A missing or unknown level is all zeros."""

    kind: Literal["category"] = "category"
    name: str
    levels: tuple[str, ...]

    @property
    def width(self) -> int:
        return len(self.levels)

    @property
    def inputs(self) -> list[str]:
        return [f"{self.name}={level}" for level in self.levels]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> Json:
        return {
            "counts": Counter(cell for cell in table[name].tolist() if cell),
            "rows": len(table),
        }

    @classmethod
    def agree(cls, name: str, summaries: list[Json], settings: DataSettings) -> Self:
        counts = _total(summaries)
        if not counts:
            raise UselessColumnError("it is empty")
        if list(counts.values()) == [sum(summary["rows"] for summary in summaries)]:
            raise UselessColumnError("it is constant")
        if len(counts) > max(20, counts.total() / 2) and name not in settings.categories:
            raise UselessColumnError(
                "most rows have a value of their own, as in an id. "
                "To keep it, name it in data.text or data.categories"
            )
        return cls(name=name, levels=tuple(distinct_labels(_commonest(counts, _MOST_LEVELS))))

    def encode(self, table: Table) -> Matrix:
        codes = label_codes(table[self.name], self.levels)
        rows = np.flatnonzero(codes >= 0)
        hot = sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(table), self.width))
        return hot if self.width > _MOST_DENSE_LEVELS else hot.toarray()


class Text(BaseModel, frozen=True):
    """Free text as sparse tf-idf: (1 + ln count) times the smoothed idf, in rows of length 1."""

    kind: Literal["text"] = "text"
    name: str
    words: tuple[str, ...]
    idf: tuple[float, ...]

    @property
    def width(self) -> int:
        return len(self.words)

    @property
    def inputs(self) -> list[str]:
        return list(self.words)

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> Json:
        counts = Counter(word for cell in table[name].tolist() for word in set(words(cell)))
        return {"counts": counts, "documents": len(table)}

    @classmethod
    def agree(cls, name: str, summaries: list[Json], settings: DataSettings) -> Self:
        from sklearn.feature_extraction.text import ENGLISH_STOP_WORDS

        counts = _total(summaries)
        for word in ENGLISH_STOP_WORDS:
            del counts[word]
        if not counts:
            raise UselessColumnError("it has no words, or only short and common ones")
        kept = sorted(_commonest(counts, settings.vocabulary))
        documents = sum(summary["documents"] for summary in summaries)
        idf = 1 + np.log((1 + documents) / (1 + np.array([counts[word] for word in kept])))
        return cls(name=name, words=tuple(kept), idf=tuple(idf.tolist()))

    def encode(self, table: Table) -> Matrix:
        positions = {word: position for position, word in enumerate(self.words)}
        found = [
            (row, positions[word], count)
            for row, cell in enumerate(table[self.name].tolist())
            for word, count in Counter(words(cell)).items()
            if word in positions
        ]
        rows, columns, counts = np.array(found, dtype=np.int64).reshape(-1, 3).T
        weights = (1 + np.log(counts)) * np.array(self.idf)[columns]
        return unit_rows(sparse.csr_array((weights, (rows, columns)), (len(table), self.width)))


Feature: TypeAlias = Annotated[
    Number | Category | Text | Vector | Image, Field(discriminator="kind")
]
KINDS: dict[str, type[Number | Category | Text | Vector | Image]] = {
    "number": Number,
    "category": Category,
    "text": Text,
    "vector": Vector,
    "image": Image,
}


def _total(summaries: list[Json]) -> Counter[str]:
    counts: Counter[str] = Counter()
    for summary in summaries:
        counts.update(summary["counts"])
    return counts


def _commonest(counts: Counter[str], most: int) -> list[str]:
    return sorted(counts, key=lambda item: (-counts[item], item))[:most]

"""The kinds of feature that hold many numbers a row. They follow the steps of `data.features`."""

import math
from typing import Literal, Self

import numpy as np
from pydantic import BaseModel

from base.arrays import Array, Json, Matrix
from base.errors import FedkinError
from data.schema.moments import Moments
from data.settings import DataSettings
from data.tables.table import Table


class Vector(BaseModel, frozen=True):
    """Numbers, each treated as a column of its own. In a text file they are `NAME_0`, ..."""

    kind: Literal["vector"] = "vector"
    name: str
    mean: tuple[float, ...]
    scale: tuple[float, ...] | None
    """None leaves the numbers as they are."""

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def inputs(self) -> list[str]:
        return [f"{self.name}_{position}" for position in range(self.width)]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> Json:
        entries = _numeric(table, name)[training].T.astype(np.float64)
        return {"shape": table[name].shape[1:], "moments": [Moments.of(x) for x in entries]}

    @classmethod
    def agree(cls, name: str, summaries: list[Json], settings: DataSettings) -> Self:
        _common_shape(name, summaries)
        entries = zip(*(summary["moments"] for summary in summaries), strict=True)
        moments = [Moments.pooled(entry) for entry in entries]
        scale = tuple(entry.deviation or 1 for entry in moments) if settings.standardize else None
        return cls(name=name, mean=tuple(entry.mean for entry in moments), scale=scale)

    def encode(self, table: Table) -> Matrix:
        values = _flat(table, self, (self.width,)).astype(np.float64)
        values = np.where(np.isnan(values), self.mean, values)
        return values if self.scale is None else (values - self.mean) / self.scale


class Image(BaseModel, frozen=True):
    """Pixels divided by the brightest. In a text file they are `pixel_ROW_COLUMN[_CHANNEL]`."""

    kind: Literal["image"] = "image"
    name: str
    shape: tuple[int, ...]
    """Height and width, then any channels."""
    brightest: float

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs(self) -> list[str]:
        return ["_".join(["pixel", *map(str, place)]) for place in np.ndindex(self.shape)]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> Json:
        images = _numeric(table, name)[training]
        brightest = max(float(images.max(initial=0)), -float(images.min(initial=0)))
        return {"shape": images.shape[1:], "brightest": brightest}

    @classmethod
    def agree(cls, name: str, summaries: list[Json], settings: DataSettings) -> Self:
        brightest = max(summary["brightest"] for summary in summaries) or 1
        return cls(name=name, shape=_common_shape(name, summaries), brightest=brightest)

    def encode(self, table: Table) -> Matrix:
        pixels = _flat(table, self, self.shape).astype(np.float32) / np.float32(self.brightest)
        pixels[np.isnan(pixels)] = 0
        return pixels


def _numeric(table: Table, name: str) -> Array:
    if table[name].ndim == 1:
        raise FedkinError(
            f"{name!r} has one value a row in {table.origin}, and many at other sites. "
            "Give it the same shape everywhere."
        )
    return table[name]


def _common_shape(name: str, summaries: list[Json]) -> tuple[int, ...]:
    shapes = {summary["site"]: tuple(summary["shape"]) for summary in summaries}
    first = next(iter(shapes))
    for site, shape in shapes.items():
        if shape != shapes[first]:
            raise FedkinError(
                f"A row of {name!r} has the shape {shape} at site {site!r}, and {shapes[first]} "
                f"at {first!r}. Give it the same shape everywhere."
            )
    return shapes[first]


def _flat(table: Table, feature: Vector | Image, shape: tuple[int, ...]) -> Array:
    """Return (rows, width) numbers: from the array of that name, the only one, or plain columns."""
    arrays = [name for name, cells in table.columns.items() if cells.ndim > 1]
    name = arrays[0] if len(arrays) == 1 else feature.name
    if name not in arrays:
        return np.column_stack([table.numbers(column) for column in feature.inputs])
    if table[name].shape[1:] not in (shape, (feature.width,)):
        raise FedkinError(
            f"A row of {name!r} in {table.origin} has the shape {table[name].shape[1:]}, and the "
            f"models take {shape}. Resize the rows."
        )
    return table[name].reshape(len(table), feature.width)

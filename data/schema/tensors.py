"""The kinds of feature that hold many numbers a row. See `features.py` for their methods."""

import math
from collections.abc import Mapping, Sequence
from typing import ClassVar, Literal, Self

import numpy as np
from pydantic import PositiveFloat, PositiveInt

from base.arrays import Array, Matrix
from base.errors import FedkinError
from data.pictures import WHITE, pictures_in
from data.schema.moments import Moments
from data.schema.summaries import ArraySummary
from data.schema.terms import Term
from data.settings import DataSettings
from data.tables.table import Table

#: Image files keep a size that all have, up to the first of these sides. Others get the second.
#: Budgets.
_LARGEST_KEPT, _RESIZED = 256, 64


class Vector(Term, frozen=True):
    """Numbers, each treated as a column of its own. In a text file they are `NAME_0`, ..."""

    summary: ClassVar = ArraySummary

    kind: Literal["vector"] = "vector"
    name: str
    mean: tuple[float, ...]
    scale: tuple[PositiveFloat, ...] | None
    """None leaves the numbers as they are."""

    @property
    def width(self) -> int:
        return len(self.mean)

    @property
    def inputs(self) -> list[str]:
        return [f"{self.name}_{position}" for position in range(self.width)]

    @property
    def units(self) -> list[tuple[float, float]]:
        return list(zip(self.mean, self.scale, strict=True)) if self.scale else super().units

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> ArraySummary:
        entries = _numeric(table, name)[training].T.astype(np.float64)
        return ArraySummary(shape=table[name].shape[1:], moments=[Moments.of(x) for x in entries])

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, ArraySummary], settings: DataSettings) -> Self:
        _common_shape(name, sites)
        moments = ArraySummary.total(sites.values()).moments
        scale = tuple(entry.deviation or 1 for entry in moments) if settings.standardize else None
        return cls(name=name, mean=tuple(entry.mean for entry in moments), scale=scale)

    def missing(self, table: Table) -> Array:
        return np.asarray(np.isnan(_flat(table, self, (self.width,))).any(axis=1))

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        return self.standardised(_flat(table, self, (self.width,)).astype(np.float64))

    def standardised(self, values: Array) -> Array:
        values = np.where(np.isnan(values), self.mean, values)
        return values if self.scale is None else (values - self.mean) / self.scale


class Image(Term, frozen=True):
    """Pixels divided by the brightest. In a text file they are `pixel_ROW_COLUMN[_CHANNEL]`."""

    summary: ClassVar = ArraySummary

    kind: Literal["image"] = "image"
    name: str
    shape: tuple[PositiveInt, ...]
    """Height and width, then any channels."""
    brightest: PositiveFloat

    @property
    def width(self) -> int:
        return math.prod(self.shape)

    @property
    def inputs(self) -> list[str]:
        return ["_".join(["pixel", *map(str, place)]) for place in np.ndindex(self.shape)]

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> ArraySummary:
        images = _numeric(table, name)
        if images.dtype == object:
            shapes = {np.asarray(picture.open()).shape for picture in pictures_in(images)}
            return ArraySummary(shape=_fitting(shapes) if shapes else (), brightest=WHITE, files=1)
        return ArraySummary(shape=images.shape[1:], brightest=brightest_of(images[training]))

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, ArraySummary], settings: DataSettings) -> Self:
        brightest = max(site.brightest for site in sites.values()) or 1
        # Files can be resized, and so give way to arrays.
        if arrays := {site: x for site, x in sites.items() if not x.files}:
            return cls(name=name, shape=_common_shape(name, arrays), brightest=brightest)
        shapes = {site.shape for site in sites.values()} - {()}
        return cls(name=name, shape=_fitting(shapes), brightest=brightest)

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        cells = table.columns.get(array_for(table, self.name), np.empty(0))
        if cells.dtype == object:
            files = np.array([x.pixels(self.shape).ravel() for x in pictures_in(cells)], np.float32)
            return files.reshape(len(table), self.width) / np.float32(WHITE)
        size = self.shape[:2]
        shape = cells.shape[1:] if cells.shape[1:] in (size, (*size, 1)) else self.shape
        pixels = _flat(table, self, shape).astype(np.float32) / np.float32(self.brightest)
        if (channels := self.width // pixels.shape[1]) > 1:  # grey images for a model of colour
            pixels = pixels.repeat(channels, axis=1)
        pixels[np.isnan(pixels)] = 0
        return pixels


def brightest_of(images: Array) -> float:
    """Return the largest absolute value of a pixel."""
    if images.dtype == object:
        return WHITE
    return max(float(images.max(initial=0)), -float(images.min(initial=0)))


def array_for(table: Table, name: str) -> str:
    """Name the column to read for `name`. If a table has only one array, that is the one."""
    arrays = [name for name, cells in table.columns.items() if cells.ndim > 1]
    return arrays[0] if len(arrays) == 1 else name


def _fitting(shapes: set[tuple[int, ...]]) -> tuple[int, ...]:
    """Return the shape to give image files of these shapes. It has colour if any has."""
    size, *others = {shape[:2] for shape in shapes} or {(1, 1)}
    size = (_RESIZED, _RESIZED) if others or max(size) > _LARGEST_KEPT else size
    return *size, *max((shape[2:] for shape in shapes), default=())


def _numeric(table: Table, name: str) -> Array:
    if table[name].ndim == 1:
        raise FedkinError(
            f"{name!r} has one value a row in {table.origin}, and many at other sites. "
            "Give it the same shape everywhere."
        )
    return table[name]


def _common_shape(name: str, sites: Mapping[str, ArraySummary]) -> tuple[int, ...]:
    first = next(iter(sites))
    shape = sites[first].shape
    for site, summary in sites.items():
        if summary.shape != shape:
            raise FedkinError(
                f"A row of {name!r} has the shape {summary.shape} at site {site!r}, and {shape} "
                f"at {first!r}. Give it the same shape everywhere."
            )
    return shape


def _flat(table: Table, feature: Vector | Image, shape: tuple[int, ...]) -> Array:
    """Return (rows, width) numbers: from the array of that name, the only one, or plain columns."""
    name = array_for(table, feature.name)
    if name not in table.columns or table.columns[name].ndim == 1:
        return np.column_stack([table.numbers(column) for column in feature.inputs])
    if table[name].dtype == object:
        raise FedkinError(f"{table.origin} holds images, and the models take none. Give a table.")
    if table[name].shape[1:] not in (shape, (feature.width,)):
        raise FedkinError(
            f"A row of {name!r} in {table.origin} has the shape {table[name].shape[1:]}, and the "
            f"models take {shape}. Resize the rows."
        )
    return table[name].reshape(len(table), math.prod(shape))

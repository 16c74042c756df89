"""A text or an image as a pretrained encoder's features.

Its agreement takes two exchanges. The survey settles which pixel value is white. The sites then
encode their rows, and add up the features' moments.
"""

import math
from collections.abc import Mapping, Sequence
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import Field

from base.arrays import Array, Matrix
from base.errors import FedkinError
from data.encoders.encoder import Content, Encoder
from data.encoders.networks import Modality
from data.pictures import WHITE, pictures_in
from data.schema.summaries import ArraySummary
from data.schema.tensors import Vector, array_for, brightest_of
from data.settings import DataSettings
from data.tables.table import Table

#: Features have the precision of float32, so a smaller spread than this share is rounding.
_ROUNDING = 1e-5
_PROBES: dict[Modality, Content] = {"text": "a", "image": np.zeros((32, 32), np.uint8)}


class Embedding(Vector, frozen=True):
    kind: Literal["embedding"] = "embedding"  # type: ignore[assignment]
    modality: Modality
    white: float
    """For images that come as arrays."""
    encoder: str = ""
    """Its folder, or its name and revision. No node goes by this."""
    digest: Annotated[str, Field(pattern="^[0-9a-f]*$")] = ""
    """The SHA-256 of the encoder's files, at every site."""

    def missing(self, table: Table) -> Array:
        return np.isnan(self.raw(table)[:, 0])

    @staticmethod
    def summarise(table: Table, name: str, training: Array) -> ArraySummary:
        cells, encoder = table.columns[name], _encoder_of(table)
        probe = _PROBES["text" if cells.ndim == 1 else "image"]
        shape = encoder.features([probe], encoder.located.digest).shape[1:]
        brightest = brightest_of(cells[training]) if cells.ndim > 1 else 0
        return ArraySummary(shape=shape, brightest=brightest)

    @classmethod
    def agree(cls, name: str, sites: Mapping[str, ArraySummary], settings: DataSettings) -> Self:
        total = ArraySummary.total(sites.values())
        return cls(
            name=name,
            mean=(0,) * total.shape[0],
            scale=None,
            modality="text" if name == settings.text_column else "image",
            # A power of two keeps the cached features when another split has another brightest.
            white=2.0 ** math.ceil(math.log2(total.brightest or WHITE)),
        )

    def scaled(self, rows: float, total: Array, squares: Array, standardize: bool) -> Self:
        """Return it with the means and scales that these sums over the training rows give."""
        mean = total / rows
        spread = np.sqrt(np.maximum(squares / rows - mean**2, 0))
        scale = tuple(np.where(spread > _ROUNDING * abs(mean), spread, 1).tolist())
        update = {"mean": tuple(mean.tolist()), "scale": scale if standardize else None}
        return self.model_copy(update=update)

    def raw(self, table: Table) -> Array:
        """Return the encoder's own numbers, and NaN for an empty text."""
        values, rows = np.full((len(table), self.width), np.nan), self._contents(table)
        if filled := [at for at, row in enumerate(rows) if not isinstance(row, str) or row]:
            values[filled] = _encoder_of(table).features([rows[at] for at in filled], self.digest)
        return values

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        return self.standardised(self.raw(table))

    def _contents(self, table: Table) -> list[Content]:
        """Return each row's text, image file or 8-bit pixels, as the encoder takes them."""
        if not len(table):
            return []
        if self.modality == "text":
            return [*table.cells(self.name).tolist()]
        table.require(name := array_for(table, self.name), "Give image files, or an npz file.")
        if pictures := pictures_in(cells := table.columns[name]):
            return [*pictures]
        if cells.ndim < 3 or cells.shape[3:] not in ((), (1,), (2,), (3,), (4,)) or cells.min() < 0:
            raise FedkinError(
                f"{name!r} of {table.origin} holds nothing that an encoder takes for images. Give "
                "each row a height, a width and up to 4 channels, with pixels from 0 upwards."
            )
        pixels = (cells * np.float32((WHITE + 1) / self.white)).clip(0, WHITE).astype(np.uint8)
        return [*(pixels[..., 0] if pixels.shape[3:] == (1,) else pixels)]


def _encoder_of(table: Table) -> Encoder:
    if table.encoder is None:
        raise FedkinError("its rows were to be encoded, and the run's settings name no encoder.")
    return table.encoder

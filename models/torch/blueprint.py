"""A torch module's description, which needs no torch."""

from pydantic import BaseModel

from base.arrays import Json


class Blueprint(BaseModel, frozen=True):
    """What it takes to build the module."""

    source: str
    """`cnn`, `mlp` or `FILE.py:function`."""
    options: Json
    shape: tuple[int, ...]
    """An encoded row's: its inputs, or an image's height, width and channels."""
    classes: int

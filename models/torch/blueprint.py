"""A torch module's description, which needs no torch."""

from typing import Literal, TypeAlias

from pydantic import BaseModel

from base.arrays import Json

Activation: TypeAlias = Literal["none", "softmax", "sigmoid"]
#: A module's last activation in evaluation, and in training.
Activations: TypeAlias = tuple[Activation, Activation]


class Blueprint(BaseModel, frozen=True):
    """What it takes to build the module."""

    source: str
    """`cnn`, `mlp` or `FILE.py:function`."""
    options: Json
    shape: tuple[int, ...]
    """An encoded row's: its inputs, or an image's height, width and channels."""
    classes: int
    last: Activations = "none", "none"
    """What makes probabilities of its logits, in evaluation and in training. The loss undoes it."""

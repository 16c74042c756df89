"""The `model.*` and `train.*` settings."""

from typing import Literal

from pydantic import NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from data.section import Auto, Section


class ModelSettings(Section):
    name: Literal["auto", "linear", "mlp"]
    """`linear` is logistic for classes. `auto` is `mlp` for images and `linear` otherwise."""
    hidden: PositiveInt
    """The hidden units of `mlp`."""
    ridge: NonNegativeFloat | Auto
    """The weight of the squared length of all parameters in a site's loss. `auto` is 0.001 for
    `linear` and 0 for `mlp`."""


class TrainSettings(Section):
    lr: PositiveFloat | Auto
    """The step size. With `auto`, a site starts each round at 1 (`linear`) or 0.3 (`mlp`) and
    halves it whenever a step does not lower its loss enough."""
    steps: PositiveInt
    """Gradient steps that a site takes in a round."""
    batch: NonNegativeInt
    """Rows in a step; 0 is all of the site's."""

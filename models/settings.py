"""The `model.*` and `train.*` settings."""

from typing import Annotated, Literal

from pydantic import Field, NonNegativeInt, PositiveFloat

from base.section import PATH, Auto, NonNegative, Section, UpToMillion
from models.sgd.spec import Optimizer

InFile = Annotated[str, Field(pattern=r"^.+\.py:\w+$", title="FILE.py:function")]


class ModelSettings(Section):
    name: Annotated[Literal["auto", "linear", "trees", "blend", "mlp", "cnn"] | InFile, PATH]
    """`linear` is logistic for classes, and `trees` adds rules to its inputs. `blend`, for
    `strategy=mixed`, averages linear, smooth and tree models. `auto` is `mlp` for images and
    otherwise `linear`, or the better of that and `blend` under `strategy=auto`. A function in a
    file of yours returns any torch module."""
    hidden: Annotated[int, Field(gt=0, le=100_000)]
    """The hidden units of `mlp` and `cnn`. Times the inputs, they may come to 500 million."""
    ridge: NonNegative | Auto
    """The weight of the squared length of the parameters in a site's loss; `linear` leaves its
    intercepts out. `auto` is 0 for networks. For `linear` it is 0.1 over the mean number of
    labelled rows that a site fits, and at most 0.001."""

    @property
    def from_file(self) -> bool:
        return ":" in self.name


class TrainSettings(Section):
    lr: PositiveFloat | Auto
    """The learning rate. `auto` tries four side by side and keeps the best, and a site backtracks
    in any round in which its steps fail."""
    decay: Annotated[float, Field(gt=0, le=1)]
    """The factor by which the learning rate shrinks in each round."""
    steps: UpToMillion
    """Gradient steps that a site takes in a round."""
    batch: NonNegativeInt
    """Rows in a step; 0 is all of the site's."""
    optimizer: Optimizer
    """`momentum` is SGD with momentum 0.9. An optimiser's state starts afresh in each round."""

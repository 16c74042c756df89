"""Any torch module as a model. Torch is imported only once the module has to run."""

from collections.abc import Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Literal

import numpy as np
from pydantic import BaseModel, Field

from base.arrays import Array, Json, Matrix
from base.plugins import Plugin
from data.sites import Rows
from models.base import Trainable
from models.sgd.spec import Descent, Start, Steps

if TYPE_CHECKING:
    import torch

    from models.torch.modules import Builder
    from models.torch.runner import Runner


class Blueprint(BaseModel, frozen=True):
    """What it takes to build the module."""

    source: str
    """`cnn`, `mlp` or `FILE.py:function`."""
    options: Json
    shape: tuple[int, ...]
    """An encoded row's: its inputs, or an image's height, width and channels."""
    classes: int

    @property
    def outputs(self) -> int:
        return self.classes or 1


class Network(Trainable, frozen=True):
    """The flat vector holds the module's parameters and its floating-point buffers."""

    name: Literal["network"] = "network"
    blueprint: Blueprint
    tensors: dict[str, tuple[int, ...]]
    device: str = Field("cpu", exclude=True)

    dtype = np.float32
    rates = 0.1, 0.03, 0.01, 0.3

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        return self.tensors

    @property
    def columns(self) -> int:
        return self.blueprint.outputs

    @property
    def plugin(self) -> Plugin | None:
        """The user's file, as it was first read."""
        return self._builder.plugin

    def from_copy(self, path: Path) -> "Network":
        """Return this model, built from a copy of the user's file if it has one."""
        file, _, function = self.blueprint.source.rpartition(":")
        if not file:
            return self
        blueprint = self.blueprint.model_dump() | {"source": f"{path.resolve(True)}:{function}"}
        return self.model_validate(self.model_dump() | {"blueprint": blueprint})

    def module(self, weights: Array) -> "torch.nn.Module":
        return self._runner.copy(weights)

    def random(self, rng: np.random.Generator) -> Array:
        return self._runner.draw(int(rng.integers(2**63)))

    def outputs(self, weights: Array, x: Matrix) -> Array:
        return self._runner.outputs(weights, x)

    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        return self._runner.objective(weights, rows, self.ridge)

    def descend(self, starts: Sequence[Start], steps: Steps) -> list[Descent]:
        return [self._runner.descend(start, steps, self.ridge) for start in starts]

    @cached_property
    def _builder(self) -> "Builder":
        from models.torch.modules import Builder

        return Builder.of(self.blueprint)

    @property
    def _runner(self) -> "Runner":
        from models.torch.runner import runner

        return runner(self._builder, self.device)

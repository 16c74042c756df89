"""Any torch module as a model."""

from functools import cached_property, partial
from pathlib import Path
from threading import get_ident
from typing import TYPE_CHECKING, Literal, Self

import numpy as np
from pydantic import Field

from base.arrays import Array, Matrix
from base.plugins import Plugin
from data.sites import Rows
from models.base import Trainable
from models.torch.blueprint import Blueprint

if TYPE_CHECKING:
    import torch

    from models.torch.modules import Builder
    from models.torch.runner import Runner
    from models.torch.traits import Traits


class Network(Trainable, frozen=True):
    """A torch module as a trainable model.

    The flat vector holds the module's parameters and its floating-point buffers, in the order of
    `tensors`.
    """

    name: Literal["network"] = "network"
    blueprint: Blueprint
    tensors: dict[str, tuple[int, ...]]
    device: str = Field("cpu", exclude=True)

    dtype = np.float32
    learning_rates = 0.1, 0.03, 0.01, 0.3

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        return self.tensors

    @property
    def plugin(self) -> Plugin | None:
        return self._builder.plugin

    @cached_property
    def penalised(self) -> Array:
        """1 for each trained weight. Buffers and frozen parameters are not shrunk."""
        return self.runner.trainable()

    def head_tensors(self, head: int | str) -> set[str]:
        from models.torch.heads import head_tensors

        return head_tensors(self._builder, head)

    def from_copy(self, path: Path) -> Self:
        file, _, function = self.blueprint.source.rpartition(":")
        if not file:
            return self
        blueprint = self.blueprint.model_dump() | {"source": f"{path.resolve(True)}:{function}"}
        return self.model_validate(self.model_dump() | {"blueprint": blueprint})

    def module(self, weights: Array) -> "torch.nn.Module":
        return self.runner.copy(weights)

    def random(self, rng: np.random.Generator) -> Array:
        return self.runner.draw(int(rng.integers(2**63)))

    def outputs(self, weights: Array, x: Matrix) -> Array:
        return self.runner.outputs(weights, x)

    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        """Return the objective and its gradient, in evaluation mode.

        As in scoring, there is no dropout, and BatchNorm uses its running statistics.
        """
        if not len(rows):
            return 0, np.zeros_like(weights)
        runner = self.runner
        runner.load(weights)
        origin = dict.fromkeys(runner.trained if self.ridge else (), 0.0)
        criterion = partial(self.backward, rows=rows)
        value = runner.backward(runner.inputs(rows.x), criterion, 0, self.ridge, origin)
        return value, runner.gradient()

    @cached_property
    def _builder(self) -> "Builder":
        from models.torch.modules import Builder

        return Builder.of(self.blueprint)

    @property
    def traits(self) -> "Traits":
        from models.torch.traits import traits

        return traits(self._builder)

    @property
    def runner(self) -> "Runner":
        from models.torch.runner import runner

        return runner(
            self._builder, self.device, self.blueprint.last, (*self.tensors,), get_ident()
        )

"""Stacks of fully connected layers with ReLU between them.

Such a model is a `torch.nn.Sequential`: the same parameter names, shapes and initial distribution.
Its arithmetic runs in NumPy, which is faster on a site's few rows, takes sparse ones, and spares
each process the seconds that importing torch takes.
"""

from abc import abstractmethod
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from data.arrays import Array, Matrix
from data.sites import Rows
from models.base import Trainable
from models.losses import cross_entropy, log_probabilities, squared_error

if TYPE_CHECKING:
    import torch


class Dense(Trainable, frozen=True):
    inputs: int

    @property
    @abstractmethod
    def hidden_widths(self) -> tuple[int, ...]: ...

    @property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, *self.hidden_widths, self.classes if self.classes > 2 else 1

    @cached_property
    def layout(self) -> dict[str, tuple[int, ...]]:
        layout: dict[str, tuple[int, ...]] = {}
        for layer, (inputs, outputs) in enumerate(pairwise(self.widths)):
            layout |= {f"{2 * layer}.weight": (outputs, inputs), f"{2 * layer}.bias": (outputs,)}
        return layout

    def module(self, weights: Array) -> "torch.nn.Module":
        import torch

        layers: list[torch.nn.Module] = []
        for inputs, outputs in pairwise(self.widths):
            layers += [torch.nn.Linear(inputs, outputs, device="meta"), torch.nn.ReLU()]
        module = torch.nn.Sequential(*layers[:-1])
        state = {name: torch.tensor(values) for name, values in self.unpack(weights).items()}
        module.load_state_dict(state, assign=True)
        return module

    def random(self, rng: np.random.Generator) -> Array:
        weights = rng.uniform(-1, 1, self.size).astype(self.dtype)
        for matrix, bias in self._layers(weights):
            bound = max(matrix.shape[1], 1) ** -0.5
            matrix *= bound
            bias *= bound
        return weights

    def outputs(self, weights: Array, x: Matrix) -> Array:
        return self._activations(weights, x)[-1]

    def predict(self, weights: Array, x: Matrix) -> Array:
        outputs = self.outputs(weights, x)
        return log_probabilities(outputs).argmax(axis=1) if self.classes else outputs[:, 0]

    def loss(self, weights: Array, rows: Rows) -> float:
        return self._criterion(self.outputs(weights, rows.x), rows.y)[0]

    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        *inputs, outputs = self._activations(weights, rows.x)
        loss, errors = self._criterion(outputs, rows.y)
        gradient = np.empty_like(weights)
        layers, slopes = self._layers(weights), self._layers(gradient)
        for layer in reversed(range(len(layers))):
            slopes[layer][0][:] = errors.T @ inputs[layer]
            slopes[layer][1][:] = errors.sum(axis=0)
            if layer:
                errors = (errors @ layers[layer][0]) * (inputs[layer] > 0)
        if self.ridge:
            loss += self.ridge * float(weights @ weights)
            gradient += 2 * self.ridge * weights
        return loss, gradient

    def _criterion(self, outputs: Array, y: Array) -> tuple[float, Array]:
        return cross_entropy(outputs, y) if self.classes else squared_error(outputs, y)

    def _layers(self, weights: Array) -> list[tuple[Array, Array]]:
        views = list(self.unpack(weights).values())
        return list(zip(views[::2], views[1::2], strict=True))

    def _activations(self, weights: Array, x: Matrix) -> list[Array]:
        """Return each layer's input, and then the last one's output."""
        activations = [x.astype(weights.dtype, copy=False)]
        *hidden, (matrix, bias) = self._layers(weights)
        for inner, inner_bias in hidden:
            activations.append(np.maximum(activations[-1] @ inner.T + inner_bias, 0))
        return [*activations, activations[-1] @ matrix.T + bias]


class MLP(Dense, frozen=True):
    """One hidden layer."""

    name: Literal["mlp"] = "mlp"
    hidden: int

    dtype = np.float32
    first_step = 0.3

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return (self.hidden,)

"""Fully connected models, with at most one hidden layer of ReLUs.

Such a model is a `torch.nn.Sequential`: the same parameter names, shapes and initial distribution.
Its arithmetic runs in NumPy, which is faster on a site's few rows, takes sparse ones, and spares
each process the seconds that importing torch takes.
"""

from abc import abstractmethod
from collections.abc import Sequence
from functools import cached_property
from itertools import compress, pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from base.arrays import Array, Matrix
from data.sites import Rows
from models.base import Trainable
from models.sgd import gram
from models.sgd.optimizers import directions
from models.sgd.spec import Descent, Start, Steps, Trial

if TYPE_CHECKING:
    import torch


class Dense(Trainable, frozen=True):
    inputs: int

    @property
    @abstractmethod
    def hidden_widths(self) -> tuple[int, ...]: ...

    @property
    def columns(self) -> int:
        return self.classes if self.classes > 2 else 1

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, *self.hidden_widths, self.columns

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
        for matrix, bias in self.layers(weights):
            bound = max(matrix.shape[1], 1) ** -0.5
            matrix *= bound
            bias *= bound
        return weights

    def outputs(self, weights: Array, x: Matrix) -> Array:
        return self._later_outputs(weights, self.first_outputs(weights, x))

    def trials(self, menu: Sequence[Array], rows: Rows, shared: int = 0) -> list[Trial]:
        x, trials = rows.x.astype(menu[0].dtype, copy=False), list[Trial]()
        for weights in menu:
            first = trials[0].first if trials and shared else None
            first = self.first_outputs(weights, x) if first is None else first
            trials.append(Trial(self.losses(self._later_outputs(weights, first), rows), first))
        return trials

    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        x, count = rows.x.astype(weights.dtype, copy=False), max(len(rows), 1)
        first = self.first_outputs(weights, x)
        outputs = self._later_outputs(weights, first) + self.offsets(rows)
        wanted = self.criterion.wanted(rows.y, outputs)
        loss = float(self.criterion.losses(outputs, wanted).sum()) / count
        errors = self.criterion.slopes(outputs, wanted) / count
        gradient = np.empty_like(weights)
        layers, slopes = self.layers(weights), self.layers(gradient)
        for layer in reversed(range(len(layers))):
            slopes[layer][0][:] = errors.T @ (np.maximum(first, 0) if layer else x)
            slopes[layer][1][:] = errors.sum(axis=0)
            if layer:
                errors = (errors @ layers[layer][0]) * (first > 0)
        if self.ridge:
            loss += self.ridge * float(weights @ weights)
            gradient += 2 * self.ridge * weights
        return loss, gradient

    def descend(self, starts: Sequence[Start], steps: Steps) -> list[Descent]:
        paying = [gram.pays(start, steps) for start in starts]
        stacked = iter(
            gram.descend(self, [*compress(starts, paying)], steps) if any(paying) else ()
        )
        return [
            next(stacked) if pays else self.descend_plainly(start, steps)
            for start, pays in zip(starts, paying, strict=True)
        ]

    def descend_plainly(self, start: Start, steps: Steps) -> Descent:
        def objective(weights: Array, rows: Rows) -> tuple[float, Array]:
            value, gradient = self.objective(weights, rows)
            if start.centre is None:
                return value, gradient
            offset = (weights - start.centre).astype(weights.dtype, copy=False)
            return value + start.pull / 2 * float(offset @ offset), gradient + start.pull * offset

        rows, batches = start.rows, steps.batches(start.rows, start.seed)
        weights, direction = start.weights.copy(), directions(steps.optimizer)
        before, gradient = objective(weights, rows)
        after = before
        for step in range(steps.count):
            if batches is not None:
                gradient = objective(weights, rows.take(batches[step]))[1]
            weights -= steps.rate * direction(gradient)
            if batches is None or step == steps.count - 1:
                after, gradient = objective(weights, rows)
        exact = batches is None and steps.optimizer == "sgd"
        return Descent(start.weight * (weights - start.weights), before, after, exact)

    def layers(self, weights: Array) -> list[tuple[Array, Array]]:
        """Return views of each layer's matrix and bias."""
        layers, start = [], 0
        for inputs, outputs in pairwise(self.widths):
            end = start + outputs * inputs
            layers.append((weights[start:end].reshape(outputs, inputs), weights[end:][:outputs]))
            start = end + outputs
        return layers

    def first_outputs(self, weights: Array, x: Matrix) -> Array:
        matrix, bias = self.layers(weights)[0]
        # This way round, BLAS is faster on few rows, and the result lies as `gram` needs it.
        first: Array = (matrix @ x.astype(weights.dtype, copy=False).T).T
        first += bias
        return first

    def _later_outputs(self, weights: Array, first: Array) -> Array:
        for matrix, bias in self.layers(weights)[1:]:
            first = (matrix @ np.maximum(first, 0).T).T + bias
        return first


class MLP(Dense, frozen=True):
    """One hidden layer."""

    name: Literal["mlp"] = "mlp"
    hidden: int

    dtype = np.float32
    rates = 0.3, 0.1, 0.03, 1.0

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return (self.hidden,)

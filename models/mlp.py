"""Fully connected models, with at most one hidden layer of ReLUs.

Such a model is a `torch.nn.Sequential`: the same parameter names, shapes and initial distribution.
Its arithmetic runs in NumPy, which is faster on a site's few rows, takes sparse ones, and spares
each process the seconds that importing torch takes.
"""

from collections.abc import Sequence
from functools import cached_property
from itertools import pairwise
from typing import TYPE_CHECKING, Literal

import numpy as np

from base.arrays import Array, Matrix, is_sparse
from data.sites import Rows
from models.base import Trainable, Trial

if TYPE_CHECKING:
    import torch


class Dense(Trainable, frozen=True):
    inputs: int

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, self.columns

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

    def trials(self, candidates: Sequence[Array], rows: Rows, shared: int = 0) -> list[Trial]:
        x, trials = rows.x.astype(candidates[0].dtype, copy=False), list[Trial]()
        for weights in candidates:
            if not (trials and shared):
                first = self.first_outputs(weights, x)
            trials.append(Trial(self.losses(self._later_outputs(weights, first), rows), first))
        return trials

    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        x = rows.x.astype(weights.dtype, copy=False)
        first = self.first_outputs(weights, x)
        loss, errors = self.backward(self._later_outputs(weights, first), rows)

        gradient = np.empty_like(weights)
        layers, parts = self.layers(weights), self.layers(gradient)
        for layer in reversed(range(len(layers))):
            parts[layer][0][:] = errors.T @ (np.maximum(first, 0) if layer else x)
            parts[layer][1][:] = errors.sum(axis=0)
            if layer:
                errors = (errors @ layers[layer][0]) * (first > 0)
        if self.ridge:
            loss += float(self.penalty(weights))
            gradient += 2 * self.ridge * (self.penalised * weights)
        return loss, gradient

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

    @cached_property
    def widths(self) -> tuple[int, ...]:
        return self.inputs, self.hidden, self.columns

    def trials_at(
        self, candidates: Sequence[Array], sites: Sequence[Rows], shared: int = 0
    ) -> list[list[Trial]]:
        """Take all rows at once: large products are quicker, and threads wait less for Python."""
        if len(sites) == 1 or any(is_sparse(rows.x) or rows.y.ndim > 1 for rows in sites):
            return super().trials_at(candidates, sites, shared)
        sizes = [len(rows) for rows in sites]
        x = np.concatenate([rows.x for rows in sites], dtype=candidates[0].dtype)
        y, factors = np.hstack([(rows.y, rows.weights) for rows in sites])
        offsets = np.repeat([self.offsets(rows) for rows in sites], sizes, axis=0)
        cuts, each = np.cumsum(sizes)[:-1], []
        for at, weights in enumerate(candidates):
            if not (at and shared):
                first = self.first_outputs(weights, x)
            outputs = self._later_outputs(weights, first)
            outputs += offsets
            losses = self.losses(outputs, Rows(x, y, weight=factors))
            each.append(map(Trial, np.split(losses, cuts), np.split(first, cuts)))
        return [*map(list, zip(*each, strict=True))]

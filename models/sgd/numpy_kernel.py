"""Gradient steps in NumPy, with any optimiser: for one site, or a stack of small ones."""

from collections.abc import Callable, Sequence

import numpy as np

from base.arrays import Array, squares
from models.base import Trainable
from models.linear.model import Linear
from models.linear.stack import Design, Stack
from models.sgd.spec import Descent, LocalTraining, OptimizerState, Start

#: A stack copies the rows, which pays only while a step is mostly Python's overhead.
_MOST_CELLS = 20_000


def stackable(start: Start, training: LocalTraining) -> bool:
    """Say whether a site's rows are few and dense enough to be trained in a stack."""
    x = start.rows.x
    return isinstance(x, np.ndarray) and x.size <= _MOST_CELLS and not training.batched(start.rows)


def descend_stack(model: Linear, starts: Sequence[Start], training: LocalTraining) -> list[Descent]:
    """Take the steps of a linear model at several sites at once."""
    stack = Stack(model, [Design.of(model, start.rows) for start in starts], always_ridge=True)
    return _descend(stack.values, stack.gradients, starts, training)


def descend(model: Trainable, start: Start, training: LocalTraining) -> Descent:
    """Take the steps of any NumPy model at one site."""
    rows, batches = start.rows, training.batches(start.rows, start.seed)

    def values(weights: Array) -> Array:
        return np.array([model.loss(weights[0], rows) + model.penalty(weights[0])])

    def gradients(weights: Array) -> Array:
        return model.objective(weights[0], rows if batches is None else rows.take(next(batches)))[1]

    return _descend(values, gradients, [start], training)[0]


def _descend(
    values: Callable[[Array], Array],
    gradients: Callable[[Array], Array],
    starts: Sequence[Start],
    training: LocalTraining,
) -> list[Descent]:
    """Take the steps, given functions of weights that have a row for each site."""
    weights, proximal = np.array([start.weights for start in starts]), training.proximal
    centres = np.array([start.centre for start in starts], weights.dtype) if proximal else 0

    def objectives() -> list[float]:
        pulls = proximal / 2 * squares(weights - centres) if proximal else 0
        return list(map(float, values(weights) + pulls))

    before, optimizer = objectives(), OptimizerState(training.optimizer)
    for _ in range(training.steps):
        gradient = gradients(weights)
        if proximal:
            gradient = gradient + proximal * (weights - centres)
        gradient[..., training.fixed] = 0
        weights -= training.lr * optimizer.direction(gradient)
    return [
        Descent(start.weight * (end - start.weights), first, last, training.exact(start.rows))
        for start, end, first, last in zip(starts, weights, before, objectives(), strict=True)
    ]

"""A site's gradient steps."""

from collections.abc import Callable, Iterator
from itertools import islice, repeat
from typing import TypeAlias

import numpy as np

from data.arrays import Array
from data.errors import FedkinError
from data.sites import Rows
from models.base import Trainable
from models.settings import TrainSettings

Objective: TypeAlias = Callable[[Array, Rows], tuple[float, Array]]

#: A loss that has risen to this many times that of predicting zero has diverged.
_DIVERGED = 25
#: The share of the promised decrease that an automatic step must deliver (Armijo's condition).
_SUFFICIENT = 0.1
_MOST_HALVINGS = 100


def descend(
    model: Trainable,
    weights: Array,
    rows: Rows,
    settings: TrainSettings,
    rng: np.random.Generator,
    *,
    rounds: int = 1,
    centre: Array | None = None,
    pull: float = 0.0,
) -> Array:
    """Take `rounds` rounds of steps on the site's objective + pull / 2 * |weights - centre|^2."""

    def objective(weights: Array, batch: Rows) -> tuple[float, Array]:
        value, gradient = model.objective(weights, batch)
        if centre is None:
            return value, gradient
        offset = (weights - centre).astype(model.dtype, copy=False)
        return value + pull / 2 * float(offset @ offset), gradient + pull * offset

    weights = weights.astype(model.dtype, copy=False)
    lr = model.first_step if settings.lr == "auto" else settings.lr
    lr /= 1 + lr * pull  # treats the pull implicitly, so that a strong one cannot diverge
    batches = _batches(rows, settings.batch, rng)
    with np.errstate(over="ignore", invalid="ignore"):
        if settings.lr == "auto":
            for _ in range(rounds):
                weights = _backtracking(objective, weights, islice(batches, settings.steps), lr)
            return weights
        trained = weights
        for batch in islice(batches, rounds * settings.steps):
            trained = trained - lr * objective(trained, batch)[1]
        end = objective(trained, rows)[0]
        limit = _DIVERGED * max(model.loss(np.zeros_like(weights), rows), 1)
        # A high loss is not divergence if the steps started from a still higher one.
        if not (end <= limit or end <= objective(weights, rows)[0]):
            raise FedkinError(
                f"training diverged with train.lr={settings.lr:g}. "
                "Lower train.lr, or set train.lr=auto."
            )
    return trained


def _batches(rows: Rows, size: int, rng: np.random.Generator) -> Iterator[Rows]:
    if not 0 < size < len(rows):
        yield from repeat(rows)
    while True:
        order = rng.permutation(len(rows))
        for start in range(0, len(rows) - size + 1, size):
            yield rows.take(order[start : start + size])


def _backtracking(
    objective: Objective, weights: Array, batches: Iterator[Rows], lr: float
) -> Array:
    """Return the weights after a step on each batch, halving `lr` until each step pays."""
    slack = 100 * float(np.finfo(weights.dtype).eps)  # rounding must not decide a halving
    previous = None
    for batch in batches:
        if batch is not previous:
            value, gradient = objective(weights, batch)
        previous, slope = batch, float(gradient @ gradient)
        for _ in range(_MOST_HALVINGS):
            trial = weights - lr * gradient
            new_value, new_gradient = objective(trial, batch)
            if new_value <= value * (1 + slack) - _SUFFICIENT * lr * slope:
                weights, value, gradient = trial, new_value, new_gradient
                break
            lr /= 2
    return weights

"""Gradient steps of any torch module, one site at a time."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import torch

from base.arrays import Array
from models.sgd.spec import Descent, LocalTraining, OptimizerState, Start
from models.torch.network import Network


def descend(model: Network, start: Start, training: LocalTraining) -> Descent:
    """Take the steps at one site."""
    rows, runner, proximal = start.rows, model.runner, training.proximal
    if not (len(rows) or proximal):
        return Descent(np.zeros_like(start.weights), 0, 0, exact=False)
    inputs, batches = runner.inputs(rows.x), training.batches(rows, start.seed)
    runner.load(start.weights, batch=len(rows) if batches is None else training.batch)
    optimizers = {tensor: OptimizerState(training.optimizer) for tensor in runner.trained}
    if training.frozen:
        fixed = np.zeros_like(start.weights)
        fixed[training.fixed] = 1
        for tensor, piece in runner.pieces(fixed):
            if piece.any():
                optimizers.pop(tensor, None)
    pairs = () if start.centre is None else runner.pieces(start.centre)
    centres = {tensor: centre for tensor, centre in pairs if tensor.requires_grad}

    def loss_in(step: int, batches: Iterator[Array] | None) -> float:
        """Return the objective of a step's rows. If torch is recording, also set its gradient."""
        x, labelled = inputs, rows
        if batches is not None:
            batch = next(batches)
            x, labelled = inputs[torch.from_numpy(batch)], rows.take(batch)
        criterion = partial(model.backward, rows=labelled)
        return runner.backward(x, criterion, start.seed + step, proximal / 2, centres)

    losses = []
    for step in range(training.steps):
        losses.append(loss_in(step, batches))
        with torch.no_grad():
            for tensor, optimizer in optimizers.items():
                if tensor.grad is not None:
                    gradient, tensor.grad = tensor.grad.to_dense(), None
                    if model.ridge:
                        gradient = gradient.add(tensor, alpha=2 * model.ridge)
                    tensor.sub_(optimizer.direction(gradient), alpha=training.lr)
    update = runner.weights()
    update -= start.weights
    update *= start.weight
    update[training.fixed] = 0  # running statistics move without a gradient
    # The last step's loss stands for the end's, unless it cannot be compared with the first.
    if batches is not None or runner.traits.stochastic or training.steps == 1:
        with torch.no_grad():
            losses.append(loss_in(0, training.batches(rows, start.seed)))
    return Descent(update, losses[0], losses[-1] if np.isfinite(update).all() else np.inf, False)

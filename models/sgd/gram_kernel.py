"""Plain gradient steps in Gram form, for a stack of sites at once. It is exact.

A step changes the first layer [W b] by -D'[X 1], where D is the learning rate times the loss's
gradient in the layer's outputs. So after any steps the layer is

    [W b] = s [W0 b0] + A'[X 1],    and its outputs are    Z = s Z0 + G A,    with G = X X' + 1.

A sums the steps' -D, and s is what the ridge has left of the start. A step then costs rows^2 for
each unit in place of 2 * rows * inputs, and no site needs a copy of W. Where the ridge spares the
intercepts, what s and A take from them is added back. A proximal term shrinks the layer as the
ridge does, and adds a multiple of its centre.
"""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array, squares
from models.mlp import Dense
from models.sgd.spec import Descent, LocalTraining, Start

#: G is kept for later rounds, so its size is bounded.
_MOST_ROWS = 2000


def is_faster(model: Dense, start: Start, training: LocalTraining) -> bool:
    """Say whether the form applies, and takes fewer operations for each unit than plain steps.

    With full batches, that is roughly where a site has fewer rows than twice its inputs.
    """
    (rows, inputs), cells = start.rows.x.shape, start.rows.x.size
    if training.optimizer != "sgd" or not 0 < rows <= _MOST_ROWS:
        return False
    if (training.proximal or training.frozen) and len(model.widths) == 2:
        return False
    if start.rows.y.ndim > 1:  # counts and survival
        return False
    share = training.batch / rows if training.batched(start.rows) else 1
    plain = training.steps * (2 * share * cells + 8 * inputs)
    return bool(training.steps * rows**2 + cells < plain)


def descend(model: Dense, starts: Sequence[Start], training: LocalTraining) -> list[Descent]:
    """Take the steps at these sites, for each of which `is_faster` holds."""
    stack = _Stack(model, starts, training)
    before, shares = stack.losses(), stack.shares.copy()
    batches = [training.batches(start.rows, start.seed) for start in starts]
    batched = [(site, x, starts[site].rows.weights) for site, x in enumerate(batches) if x]
    for _ in range(training.steps):
        for site, own, weights in batched:  # a row outside the batch has no share of the loss
            shares[site], batch = 0, next(own)
            shares[site, batch] = weights[batch] / training.batch
        stack.step(shares)
    after = stack.losses()
    descents = []
    for site, start in enumerate(starts):
        update = stack.update(site, start)
        first, last = before[site], after[site]
        if model.ridge or training.proximal:
            first += _penalty(model, start.weights, start, training)
            last += _penalty(model, start.weights + update / len(start.rows), start, training)
        descents.append(Descent(update, first, last, training.exact(start.rows)))
    return descents


def _penalty(model: Dense, weights: Array, start: Start, training: LocalTraining) -> float:
    away = 0 if start.centre is None or start.centre is weights else squares(weights - start.centre)
    return float(model.penalty(weights) + training.proximal / 2 * away)


def _later_layers(model: Dense, weights: Sequence[Array]) -> list[tuple[Array, Array]]:
    """Return the sites' stacked matrices and biases, for each layer after the first."""
    layers = zip(*(model.layers(one)[1:] for one in weights), strict=True)
    return [(np.array([w for w, _ in x]), np.array([b[:, None] for _, b in x])) for x in layers]


class _Stack:
    """The sites' models during their steps.

    In the module's symbols, `_gram` is G, `_coefficients` is A, `_start_share` is s, `_start` is s
    Z0 and `_first` is Z. Arrays are (sites, units, rows), because sums over a few classes are slow
    along the last axis. Short sites are padded with rows that have no share in the loss.
    """

    def __init__(self, model: Dense, starts: Sequence[Start], training: LocalTraining) -> None:
        self._model, self._training = model, training
        dtype, sites = starts[0].weights.dtype, len(starts)
        rows = max(len(start.rows) for start in starts)
        self._gram = np.zeros((sites, rows, rows), dtype)
        self._start = np.zeros((sites, model.widths[1], rows), dtype)
        self._offsets = np.zeros((sites, model.widths[-1], 1), dtype)
        self.shares = np.zeros((sites, rows), dtype)
        labels = np.zeros((sites, rows))
        for site, start in enumerate(starts):
            count = len(start.rows)
            first = start.first
            if first is None:
                first = model.first_outputs(start.weights, start.rows.x)
            self._start[site, :, :count] = first.T
            self._gram[site, :count, :count] = start.rows.gram
            self._offsets[site, :, 0] = model.offsets(start.rows)
            self.shares[site, :count] = start.rows.weights / count
            labels[site, :count] = start.rows.y
        self._later = _later_layers(model, [start.weights for start in starts])
        self._start_share, self._centre_share = 1.0, 0.0
        if pull := training.lr * training.proximal:
            centres = [pull * np.asarray(start.centre, dtype) for start in starts]
            self._pulls = np.zeros_like(self._start)
            self._later_pulls = _later_layers(model, centres)
            for pulls, centre, start in zip(self._pulls, centres, starts, strict=True):
                pulls[:, : len(start.rows)] = model.first_outputs(centre, start.rows.x).T
        self._biases = np.array([model.layers(start.weights)[0][1] for start in starts])[..., None]
        self._bias_correction = np.zeros_like(self._biases)
        self._unpenalised_biases = not model.layers(model.penalised)[0][1].any()
        self._coefficients = np.zeros_like(self._start)
        self._first = self._start.copy()
        self._buffer = np.empty_like(self._start)
        self._zeros = np.zeros(self._start.shape[1:], dtype)  # faster than a scalar in `maximum`
        self._forward()
        self._response = model.family.response(labels, self._outputs)

    def losses(self) -> list[float]:
        return [*map(float, self._model.family.value(self._outputs, self._response, self.shares))]

    def step(self, shares: Array) -> None:
        """Take one step, in which each row has this share of its site's loss."""
        lr, frozen = self._training.lr, self._training.frozen
        errors = self._model.family.gradient(self._outputs, self._response, -lr * shares).mT
        pull = lr * self._training.proximal
        decay = 1 - 2 * lr * self._model.ridge - pull
        for at, (matrix, bias) in enumerate(self._later):
            later = errors
            if frozen != "trunk":
                errors = np.matmul(matrix.mT, later, out=self._buffer)
                errors *= self._first > 0
            if frozen != "head":
                # With the few outputs last and in order, BLAS takes its path for small products.
                matrix[:] = decay * matrix + (self._first @ np.ascontiguousarray(later.mT)).mT
                bias[:] = decay * bias + later.sum(axis=2, keepdims=True)
                if pull:
                    matrix += self._later_pulls[at][0]
                    bias += self._later_pulls[at][1]
        if frozen != "trunk":
            self._step_first_layer(errors, decay, pull)
        self._forward()

    def _step_first_layer(self, errors: Array, decay: float, pull: float) -> None:
        if decay != 1:
            if self._unpenalised_biases:
                biases = self._start_share * self._biases + self._coefficients.sum(
                    axis=2, keepdims=True
                )
                self._bias_correction += (1 - decay) * biases
            self._start_share *= decay
            self._coefficients *= decay
            self._start *= decay
        if pull:
            self._centre_share = decay * self._centre_share + pull
            self._start += self._pulls
        self._coefficients += errors
        np.matmul(self._coefficients, self._gram, out=self._first)
        self._first += self._start
        if self._unpenalised_biases:
            self._first += self._bias_correction

    def update(self, site: int, start: Start) -> Array:
        """Form the site's change of weights, times its rows."""
        count = len(start.rows)
        update = np.empty_like(start.weights)
        (matrix, bias), *later = self._model.layers(update)
        sums, x = count * self._coefficients[site, :, :count], start.rows.x
        if self._training.frozen == "trunk":
            matrix[:] = 0
        elif isinstance(x, np.ndarray):
            np.matmul(sums, x.astype(update.dtype, copy=False), out=matrix)
        else:
            matrix[:] = sums @ x
        size = matrix.size + bias.size
        sums.sum(axis=1, out=bias)
        bias += count * self._bias_correction[site, :, 0]
        if self._start_share != 1:
            update[:size] += count * (self._start_share - 1) * start.weights[:size]
            if start.centre is not None:
                update[:size] += count * self._centre_share * start.centre[:size]
        for (matrix, bias), (matrices, biases) in zip(later, self._later, strict=True):
            matrix[:], bias[:] = matrices[site], biases[site, :, 0]
        update[size:] = count * (update[size:] - start.weights[size:])
        return update

    def _forward(self) -> None:
        """Set the outputs. With a hidden layer, `_first` becomes its activations."""
        outputs = self._first
        for matrix, bias in self._later:
            outputs = matrix @ np.maximum(outputs, self._zeros, out=outputs) + bias
        self._outputs = (outputs + self._offsets).mT

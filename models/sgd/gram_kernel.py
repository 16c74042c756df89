"""Plain gradient steps in Gram form, for a stack of sites at once. It is exact.

A step changes the first layer [W b] by -D'[X 1], where D is the learning rate times the loss's
gradient in the layer's outputs. So after any steps the layer is

    [W b] = s [W0 b0] + A'[X 1],    and its outputs are    Z = s Z0 + G A,    with G = X X' + 1.

A sums the steps' -D, and s is what the ridge has left of the start. A step then costs rows^2 for
each unit in place of 2 * rows * inputs, and no site needs a copy of W. Where the ridge spares the
intercepts, what s and A take from them is added back.
"""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array
from models.mlp import Dense
from models.sgd.spec import Descent, LocalTraining, Start

#: G is kept for later rounds, so its size is bounded.
_MOST_ROWS = 2000


def pays(start: Start, training: LocalTraining) -> bool:
    """Whether the form applies, and takes fewer operations for each unit than plain steps."""
    (rows, inputs), cells = start.rows.x.shape, start.rows.x.size
    if training.optimizer != "sgd" or training.proximal or not 0 < rows <= _MOST_ROWS:
        return False
    if start.rows.y.ndim > 1:  # counts and survival
        return False
    share = training.batch / rows if training.batched(start.rows) else 1
    plain = training.steps * (2 * share * cells + 8 * inputs)
    return bool(training.steps * rows**2 + cells < plain)


def descend(model: Dense, starts: Sequence[Start], training: LocalTraining) -> list[Descent]:
    stack = _Stack(model, starts)
    before = stack.losses()
    for shares in _shares(starts, training, stack.shares):
        stack.step(training.lr, shares)
    after = stack.losses()
    descents = []
    for site, start in enumerate(starts):
        update = stack.update(site, start)
        ridges = [0.0, 0.0]
        if model.ridge:
            ends = start.weights, start.weights + update / len(start.rows)
            ridges = [float(model.penalty(weights)) for weights in ends]
        exact = training.exact(start.rows)
        descents.append(Descent(update, before[site] + ridges[0], after[site] + ridges[1], exact))
    return descents


def _shares(starts: Sequence[Start], training: LocalTraining, whole: Array) -> Array:
    """Return each row's share of the loss in each step: none outside the step's batch."""
    shares = np.repeat(whole[None], training.steps, axis=0)
    for site, start in enumerate(starts):
        if (batches := training.batches(start.rows, start.seed)) is not None:
            shares[:, site] = 0
            chosen = start.rows.weights[batches] / training.batch
            shares[np.arange(training.steps)[:, None], site, batches] = chosen
    return shares


class _Stack:
    """Arrays are (sites, units, rows): sums over a few classes are slow along the last axis.

    Short sites are padded with rows that have no share in the loss.
    """

    def __init__(self, model: Dense, starts: Sequence[Start]) -> None:
        self._model = model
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
        later = zip(*(model.layers(start.weights)[1:] for start in starts), strict=True)
        self._later = [
            (np.array([matrix for matrix, _ in layer]), np.array([b[:, None] for _, b in layer]))
            for layer in later
        ]
        self._kept = 1.0
        self._biases = np.array([model.layers(start.weights)[0][1] for start in starts])[..., None]
        self._spared = np.zeros_like(self._biases)
        self._free = not model.layers(model.penalised)[0][1].any()
        self._sums = np.zeros_like(self._start)
        self._first = self._start.copy()
        self._spare = np.empty_like(self._start)
        self._zeros = np.zeros(self._start.shape[1:], dtype)  # faster than a scalar in `maximum`
        self._forward()
        self._response = model.family.response(labels, self._outputs)

    def losses(self) -> list[float]:
        return [*map(float, self._model.family.value(self._outputs, self._response, self.shares))]

    def step(self, lr: float, shares: Array) -> None:
        errors = self._model.family.gradient(self._outputs, self._response, -lr * shares).mT
        decay = 1 - 2 * lr * self._model.ridge
        for matrix, bias in self._later:
            change, shift = errors @ self._first.mT, errors.sum(axis=2, keepdims=True)
            errors = np.matmul(matrix.mT, errors, out=self._spare)
            errors *= self._first > 0
            matrix[:] = decay * matrix + change
            bias[:] = decay * bias + shift
        if decay != 1:
            if self._free:
                biases = self._kept * self._biases + self._sums.sum(axis=2, keepdims=True)
                self._spared += (1 - decay) * biases
            self._kept *= decay
            self._sums *= decay
            self._start *= decay
        self._sums += errors
        np.matmul(self._sums, self._gram, out=self._first)
        self._first += self._start
        if self._free:
            self._first += self._spared
        self._forward()

    def update(self, site: int, start: Start) -> Array:
        """Form the site's change of weights, times its rows."""
        count = len(start.rows)
        update = np.empty_like(start.weights)
        (matrix, bias), *later = self._model.layers(update)
        sums, x = count * self._sums[site, :, :count], start.rows.x
        if isinstance(x, np.ndarray):
            np.matmul(sums, x.astype(update.dtype, copy=False), out=matrix)
        else:
            matrix[:] = sums @ x
        sums.sum(axis=1, out=bias)
        bias += count * self._spared[site, :, 0]
        if self._kept != 1:
            size = matrix.size + bias.size
            update[:size] += count * (self._kept - 1) * start.weights[:size]
        begun = self._model.layers(start.weights)[1:]
        for changes, ends, starts in zip(later, self._later, begun, strict=True):
            for change, end, values in zip(changes, ends, starts, strict=True):
                change[:] = count * (end[site].reshape(values.shape) - values)
        return update

    def _forward(self) -> None:
        """Set the outputs. With a hidden layer, `_first` becomes its activations."""
        outputs = self._first
        for matrix, bias in self._later:
            outputs = matrix @ np.maximum(outputs, self._zeros, out=outputs) + bias
        self._outputs = (outputs + self._offsets).mT

"""Losses as functions of a model's outputs, of shape (..., rows, columns)."""

from abc import ABC, abstractmethod
from typing import ClassVar

import numpy as np
import scipy

from base.arrays import Array


def log_probabilities(outputs: Array) -> Array:
    """Return (rows, classes) log-probabilities. One column is the second class's logit."""
    logits = np.hstack([np.zeros_like(outputs), outputs]) if outputs.shape[1] == 1 else outputs
    shifted = logits - logits.max(axis=1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(axis=1, keepdims=True)))


class Criterion(ABC):
    least_bend: ClassVar[float]
    most_bend: ClassVar[float]
    """Bounds on the eigenvalues of `bends`."""

    def wanted(self, y: Array, like: Array) -> Array:
        """Return the targets in the shape and type of the outputs."""
        return y[..., None].astype(like.dtype)

    @abstractmethod
    def losses(self, outputs: Array, wanted: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def slopes(self, outputs: Array, wanted: Array) -> Array:
        """Return the gradient of each row's loss with respect to its outputs."""

    @abstractmethod
    def bends(self, outputs: Array) -> Array:
        """Return its Hessian, of shape (..., rows, columns, columns)."""


class SquaredError(Criterion):
    least_bend = most_bend = 2

    def losses(self, outputs: Array, wanted: Array) -> Array:
        return np.asarray(np.square(outputs - wanted)[..., 0])

    def slopes(self, outputs: Array, wanted: Array) -> Array:
        return np.asarray(2 * (outputs - wanted))

    def bends(self, outputs: Array) -> Array:
        return np.full((*outputs.shape, 1), 2.0)


class Logistic(Criterion):
    least_bend, most_bend = 0, 1 / 4

    def losses(self, outputs: Array, wanted: Array) -> Array:
        return np.asarray(np.logaddexp(0, outputs * (1 - 2 * wanted))[..., 0])

    def slopes(self, outputs: Array, wanted: Array) -> Array:
        return np.asarray(scipy.special.expit(outputs) - wanted)

    def bends(self, outputs: Array) -> Array:
        return np.asarray(scipy.special.expit(outputs) * scipy.special.expit(-outputs))[..., None]


class CrossEntropy(Criterion):
    least_bend, most_bend = 0, 1 / 2

    def wanted(self, y: Array, like: Array) -> Array:
        return np.equal(y[..., None], np.arange(like.shape[-1]), out=np.empty_like(like))

    def losses(self, outputs: Array, wanted: Array) -> Array:
        shifted = outputs - outputs.max(axis=-1, keepdims=True)
        return np.asarray(np.log(np.exp(shifted).sum(axis=-1)) - (shifted * wanted).sum(axis=-1))

    def slopes(self, outputs: Array, wanted: Array) -> Array:
        chances: Array = np.exp(outputs - outputs.max(axis=-1, keepdims=True))
        chances /= chances.sum(axis=-1, keepdims=True)
        chances -= wanted
        return chances

    def bends(self, outputs: Array) -> Array:
        chances = scipy.special.softmax(outputs, axis=-1)[..., None]
        return np.asarray(chances * (np.eye(outputs.shape[-1]) - chances.mT))

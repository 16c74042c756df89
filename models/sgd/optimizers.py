"""Torch's optimisers, with their default constants, on a flat NumPy vector.

Each is called with a gradient, and returns the direction to step against.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from base.arrays import Array
from models.sgd.spec import MOMENTUM, Optimizer

_DECAYS, _EPSILON = (0.9, 0.999), 1e-8


def directions(optimizer: Optimizer) -> Callable[[Array], Array]:
    if optimizer == "sgd":
        return lambda gradient: gradient
    return _Momentum() if optimizer == "momentum" else _Adam()


@dataclass
class _Momentum:
    velocity: Array | float = 0.0

    def __call__(self, gradient: Array) -> Array:
        self.velocity = velocity = MOMENTUM * self.velocity + gradient
        return velocity


@dataclass
class _Adam:
    steps: int = 0
    mean: Array | float = 0.0
    square: Array | float = 0.0

    def __call__(self, gradient: Array) -> Array:
        first, second = _DECAYS
        self.steps += 1
        self.mean += (1 - first) * (gradient - self.mean)
        self.square += (1 - second) * (gradient * gradient - self.square)
        spread = np.sqrt(self.square / (1 - second**self.steps)) + _EPSILON
        return np.asarray(self.mean / (1 - first**self.steps) / spread)

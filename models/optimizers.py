"""Torch's optimisers, with their default constants, on a flat NumPy vector."""

from collections.abc import Generator
from itertools import count

import numpy as np

from data.arrays import Array
from models.steps import MOMENTUM, Optimizer

_DECAYS, _EPSILON = (0.9, 0.999), 1e-8


def directions(optimizer: Optimizer) -> Generator[Array, Array, None]:
    """Return a generator that is sent each gradient, and yields the direction to step against."""
    generator = {"sgd": _plain, "momentum": _momentum, "adam": _adam}[optimizer]()
    next(generator)
    return generator


def _plain() -> Generator[Array, Array, None]:
    gradient = np.empty(0)
    while True:
        gradient = yield gradient


def _momentum() -> Generator[Array, Array, None]:
    velocity = yield np.empty(0)
    while True:
        velocity = MOMENTUM * velocity + (yield velocity)


def _adam() -> Generator[Array, Array, None]:
    gradient = yield np.empty(0)
    mean, square, (first, second) = np.zeros_like(gradient), np.zeros_like(gradient), _DECAYS
    for step in count(1):
        mean += (1 - first) * (gradient - mean)
        square += (1 - second) * (gradient * gradient - square)
        spread = np.sqrt(square / (1 - second**step)) + _EPSILON
        gradient = yield mean / (1 - first**step) / spread

"""Torch's optimisers, with their default constants, on NumPy's arrays or torch's tensors."""

from collections.abc import Generator
from itertools import count
from typing import Any

from models.sgd.spec import Optimizer

_MOMENTUM, _DECAYS, _EPSILON = 0.9, (0.9, 0.999), 1e-8


def directions(optimizer: Optimizer) -> Generator[Any, Any, None]:
    """Return a generator that is sent each gradient, and yields the direction to step against."""
    steps = _adam() if optimizer == "adam" else _sgd(_MOMENTUM * (optimizer == "momentum"))
    next(steps)
    return steps


def _sgd(momentum: float) -> Generator[Any, Any, None]:
    velocity = 0.0
    while True:
        gradient = yield velocity
        velocity = momentum * velocity + gradient if momentum else gradient


def _adam() -> Generator[Any, Any, None]:
    (first, second), mean, square = _DECAYS, 0.0, 0.0
    gradient = yield None
    for step in count(1):
        mean += (1 - first) * (gradient - mean)
        square += (1 - second) * (gradient * gradient - square)
        spread = (square / (1 - second**step)) ** 0.5 + _EPSILON
        gradient = yield mean / (1 - first**step) / spread

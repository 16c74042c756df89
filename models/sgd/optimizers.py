"""Torch's optimisers, with their default constants, on NumPy's arrays or torch's tensors."""

from typing import Any

from models.sgd.spec import Optimizer

_MOMENTUM = 0.9
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


class OptimizerState:
    """Turns each gradient of one array into the direction to step against."""

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._steps, self._mean, self._square = 0, 0.0, 0.0

    def direction(self, gradient: Any) -> Any:
        if self._optimizer == "sgd":
            return gradient
        if self._optimizer == "momentum":
            self._mean = _MOMENTUM * self._mean + gradient
            return self._mean
        self._steps += 1
        self._mean += (1 - _BETA_1) * (gradient - self._mean)
        self._square += (1 - _BETA_2) * (gradient * gradient - self._square)
        spread = (self._square / (1 - _BETA_2**self._steps)) ** 0.5 + _EPSILON
        return self._mean / (1 - _BETA_1**self._steps) / spread

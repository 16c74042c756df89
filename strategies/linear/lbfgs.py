"""The limited-memory BFGS estimate of an inverse Hessian (Nocedal and Wright, chapter 7)."""

import numpy as np

from base.arrays import Array


class InverseHessian:
    """It learns from steps and the changes of the gradient that they caused."""

    def __init__(self, memory: int) -> None:
        self._memory, self._pairs = memory, list[tuple[Array, Array]]()

    def learn(self, step: Array, change: Array) -> None:
        if step @ change > 0:  # or the estimate would not be positive definite
            self._pairs = [*self._pairs, (step, change)][-self._memory :]

    def times(self, gradient: Array, diagonal: Array) -> Array:
        """Multiply a gradient by the estimate that starts from this `diagonal` matrix."""
        factors = []
        for step, change in reversed(self._pairs):
            factors.append(step @ gradient / (step @ change))
            gradient = gradient - factors[-1] * change
        product = diagonal * gradient
        if self._pairs:
            step, change = self._pairs[-1]
            product *= step @ change / (change @ (diagonal * change))
        for (step, change), factor in zip(self._pairs, reversed(factors), strict=True):
            product += (factor - change @ product / (step @ change)) * step
        return np.asarray(product)

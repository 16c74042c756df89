"""Newton's method with a backtracking line search, for a convex problem whose rows are at hand."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from base.arrays import Array

#: The solve ends when the squared Newton decrement is below this share of the objective.
_LAST_STEP = 1e-13
#: Where rounding hides any further gain, a decrement below this share counts as converged.
_NEAR = 1e-10
#: A Hessian is kept while each decrement is below this share of the last. Rule of thumb.
_FAST = 0.02
_STEPS, _HALVINGS = 200, 60

#: From a gradient to the Newton step, and whether that is accurate.
Inverse: TypeAlias = Callable[[Array], tuple[Array, bool]]


class Problem(ABC):
    @property
    @abstractmethod
    def quadratic(self) -> bool:
        """Whether the Hessian is constant."""

    @abstractmethod
    def value(self, theta: Array) -> float: ...

    @abstractmethod
    def gradient(self, theta: Array) -> Array: ...

    @abstractmethod
    def inverse(self, theta: Array) -> Inverse:
        """Return the inverse of the Hessian at `theta`."""

    def is_optimal(self, theta: Array) -> bool:
        """Judge a point at which the objective is mostly rounding error."""
        return True


def minimise(
    problem: Problem, theta: Array, floor: float = 0, stop_at_floor: bool = False
) -> tuple[Array, bool]:
    """Return the minimiser, and whether it was reached. An objective below `floor` counts as 0."""
    value, inverse, last = problem.value(theta), problem.inverse(theta), np.inf
    for _ in range(_STEPS):
        if stop_at_floor and value <= floor:
            return theta, problem.quadratic or problem.is_optimal(theta)
        gradient = problem.gradient(theta)
        step, accurate = inverse(gradient)
        if not problem.quadratic and np.vdot(gradient, step) > _FAST * last:
            inverse = problem.inverse(theta)
            step, accurate = inverse(gradient)
        last = decrement = float(np.vdot(gradient, step))
        if decrement <= _LAST_STEP * max(value, floor):
            return theta - step, accurate
        for _ in range(_HALVINGS):
            if (after := problem.value(theta - step)) < value - decrement / 10:
                break
            step, decrement = step / 2, decrement / 2
        else:
            return theta, accurate and (last <= _NEAR * value or problem.is_optimal(theta))
        theta, value = theta - step, after
    return theta, False

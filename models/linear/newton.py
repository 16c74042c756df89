"""Newton's method with a backtracking line search, for convex problems whose rows are at hand."""

from collections.abc import Callable
from typing import TypeAlias

import numpy as np

from base.arrays import Array

#: A solve ends when the squared Newton decrement is below this share of the objective.
_LAST_STEP = 1e-13
#: Where rounding hides any further gain, a decrement below this share counts as converged.
_NEAR = 1e-10
#: A Hessian is kept while each decrement is below this share of the last. Rule of thumb.
_FAST = 0.02
_STEPS, _HALVINGS = 200, 60

#: From a gradient to the Newton step, and whether that is accurate.
Inverse: TypeAlias = Callable[[Array], tuple[Array, bool]]


def inverse_of(hessians: Array) -> Inverse:
    return lambda gradients: (np.linalg.solve(hessians, gradients[..., None])[..., 0], True)


def minimise(
    objective: Callable[[Array], Array],
    gradient: Callable[[Array], Array],
    inverse_hessian: Callable[[Array], Inverse],
    theta: Array,
    quadratic: bool,
    floor: float = 1,
    stop_at_floor: bool = False,
) -> tuple[Array, bool | None]:
    """Return the minimiser, and whether it was reached. That is None if rounding hides it.

    An objective below `floor` counts as 0. If `objective` returns a vector, the first axis of
    `theta` is a batch of separate problems.
    """
    value, inverse, last = objective(theta), inverse_hessian(theta), np.array(np.inf)
    own_axes = tuple(range(value.ndim, theta.ndim))
    for _ in range(_STEPS):
        if stop_at_floor and (value <= floor).all():
            return theta, quadratic or None
        slope, small = gradient(theta), _LAST_STEP * np.maximum(value, floor)
        step, accurate = inverse(slope)
        if (
            not quadratic
            and (np.sum(slope * step, own_axes) > np.maximum(_FAST * last, small)).any()
        ):
            inverse = inverse_hessian(theta)
            step, accurate = inverse(slope)
        last = decrement = np.sum(slope * step, own_axes)
        if (done := decrement <= small).all():
            return theta - step, accurate
        for _ in range(_HALVINGS):
            after = objective(theta - step)
            if (enough := done | (after < value - decrement / 10)).all():
                break
            shares = np.where(enough, 1, 0.5)
            step, decrement = step * np.expand_dims(shares, own_axes), decrement * shares
        else:
            return theta, accurate and (bool((last <= _NEAR * value).all()) or None)
        theta, value = theta - step, after
    return theta, False

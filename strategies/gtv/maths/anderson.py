"""Anderson acceleration of a fixed-point iteration v <- v + step(v)."""

import numpy as np

from base.arrays import Array

_MEMORY = 10


def accelerate(
    points: Array, steps: Array, point: Array, step: Array
) -> tuple[Array, Array, Array]:
    """Return the next point, and the new memory of `points` and their `steps`, oldest first."""
    if len(points) > 1 and np.linalg.norm(step) > np.linalg.norm(steps[-1]):
        # The mix made things worse: go back to the plain step, and forget the rest.
        return points[-1] + steps[-1], points[-1:], steps[-1:]
    points = np.concatenate([points[-_MEMORY:], point[None]])
    steps = np.concatenate([steps[-_MEMORY:], step[None]])
    changes = np.diff(steps, axis=0).reshape(len(steps) - 1, step.size)
    mix = np.linalg.lstsq(changes.T, step.ravel(), rcond=1e-8)[0]
    return point + step - np.tensordot(mix, np.diff(points + steps, axis=0), 1), points, steps

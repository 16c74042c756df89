"""Plain gradient steps of a small linear model, for a stack of sites at once.

A small site's step is a few microseconds of arithmetic inside a hundred of Python.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from base.arrays import Array, squares
from models.sgd.spec import Descent, Start, Steps

if TYPE_CHECKING:
    from models.linear.model import Linear

#: The stack copies the rows, which only pays for so few cells.
_MOST_CELLS = 20_000


def suits(start: Start, steps: Steps) -> bool:
    x = start.rows.x
    plain = steps.optimizer == "sgd" and not steps.batched(start.rows) and not start.pull
    return plain and isinstance(x, np.ndarray) and x.size <= _MOST_CELLS


def descend(model: "Linear", starts: Sequence[Start], steps: Steps) -> list[Descent]:
    sizes, places = np.array([len(start.rows) for start in starts]), model.places
    real = np.arange(sizes.max()) < sizes[:, None]
    x, y = np.ones((*real.shape, model.inputs + 1)), np.zeros(real.shape)
    x[real, :-1] = np.concatenate([start.rows.x for start in starts])
    y[real] = np.concatenate([start.rows.y for start in starts])
    shares = real / np.maximum(sizes, 1)[:, None]
    offsets = np.array([model.offsets(start.rows) for start in starts])[:, None]
    first = np.array([start.weights for start in starts], dtype=float)
    matrices = first[:, places]
    outputs = x @ matrices.mT + offsets
    wanted = model.criterion.wanted(y, outputs)

    def objectives() -> Array:
        losses = (shares * model.criterion.losses(outputs, wanted)).sum(axis=1)
        return np.asarray(losses + model.ridge * squares(matrices).sum(axis=1))

    before = objectives()
    for _ in range(steps.count):
        errors = shares[..., None] * model.criterion.slopes(outputs, wanted)
        matrices = matrices - steps.rate * (errors.mT @ x + 2 * model.ridge * matrices)
        outputs = x @ matrices.mT + offsets
    last = np.empty_like(first)
    last[:, places] = matrices
    updates = np.maximum(sizes, 1)[:, None] * (last - first)
    ends = zip(updates, before.tolist(), objectives().tolist(), strict=True)
    return [Descent(*end, exact=True) for end in ends]

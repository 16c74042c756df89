"""Guarding a site's steps against too large a step size."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from data.errors import FedkinError
from models.base import Trainable
from models.steps import Descent, Start, Steps

#: Steps have diverged if they end this many times above both their start and predicting zero.
DIVERGED = 25
#: Noisy steps may raise the objective, but not by this factor.
_NOISE = 2
_MOST_RETRIES = 60


def descend(model: Trainable, starts: Sequence[Start], steps: Steps) -> list[Descent]:
    """Take the steps, which may overflow: `retried` or `refuse_divergence` must follow."""
    with np.errstate(over="ignore", invalid="ignore"):
        return model.descend(starts, steps)


def refuse_divergence(model: Trainable, start: Start, descent: Descent, rate: float) -> None:
    if _rose(model, start, descent, DIVERGED):
        raise diverged(rate)


def diverged(rate: float) -> FedkinError:
    return FedkinError(
        f"training diverged with train.lr={rate:g}. Lower train.lr, or set train.lr=auto."
    )


def retried(
    model: Trainable, start: Start, steps: Steps, descent: Descent
) -> tuple[Descent, float]:
    """Return the descent and its step size, which is lowered until the steps succeed."""
    slack = 100 * float(np.finfo(model.dtype).eps)  # rounding must not decide a retry
    for _ in range(_MOST_RETRIES):
        lowered = descent.after <= descent.before + slack * (1 + descent.before)
        if lowered or not (descent.exact or _rose(model, start, descent, _NOISE)):
            return descent, steps.rate
        steps = replace(steps, rate=steps.rate / (2 if np.isfinite(descent.after) else 16))
        (descent,) = descend(model, [start], steps)
    raise FedkinError(
        "no step size lowers its loss. Look for huge values in its rows, and for a model whose "
        "outputs are not finite."
    )


def _rose(model: Trainable, start: Start, descent: Descent, factor: float) -> bool:
    if descent.after <= factor * descent.before < np.inf:
        return False
    zeros = np.zeros((len(start.rows), model.columns))
    return not descent.after <= factor * model.losses(zeros, start.rows).mean()

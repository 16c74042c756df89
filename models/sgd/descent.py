"""Guarding a site's steps against too large a step size."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from models.base import Trainable
from models.sgd.spec import Descent, Start, Steps

#: Steps have diverged if they end this many times above both their start and predicting zero.
DIVERGED = 25
#: Noisy steps may raise the objective, but not by this factor.
_NOISE = 2
_MOST_TRIES = 60


class Attempt(NamedTuple):
    descent: Descent
    rate: float
    sound: bool


def descend(model: Trainable, starts: Sequence[Start], steps: Steps) -> list[Attempt]:
    """Take the steps at the given size."""
    return [
        Attempt(descent, steps.rate, not _rose(model, start, descent, DIVERGED))
        for start, descent in zip(starts, _unguarded(model, starts, steps), strict=True)
    ]


def backtrack(model: Trainable, starts: Sequence[Start], steps: Steps) -> list[Attempt]:
    """Lower each site's step size until its steps succeed. Sites retry in stacks, as they began."""
    attempts: dict[int, Attempt] = {}
    due = {steps.rate: list(range(len(starts)))}
    for _ in range(_MOST_TRIES):
        failed = defaultdict(list)
        for rate, stack in due.items():
            tried = _unguarded(model, [starts[at] for at in stack], replace(steps, rate=rate))
            for at, descent in zip(stack, tried, strict=True):
                attempts[at] = Attempt(descent, rate, _succeeded(model, starts[at], descent))
                if not attempts[at].sound:
                    failed[rate / (2 if np.isfinite(descent.after) else 16)].append(at)
        if not (due := failed):
            break
    return list(attempts.values())


def _unguarded(model: Trainable, starts: Sequence[Start], steps: Steps) -> list[Descent]:
    with np.errstate(over="ignore", invalid="ignore"):
        return model.descend(starts, steps)


def _succeeded(model: Trainable, start: Start, descent: Descent) -> bool:
    slack = 100 * float(np.finfo(model.dtype).eps)  # rounding must not decide a retry
    lowered = descent.after <= descent.before + slack * (1 + descent.before)
    return lowered or not (descent.exact or _rose(model, start, descent, _NOISE))


def _rose(model: Trainable, start: Start, descent: Descent, factor: float) -> bool:
    if descent.after <= factor * descent.before < np.inf:
        return False
    zeros = np.zeros((len(start.rows), model.columns))
    return not descent.after <= factor * model.losses(zeros, start.rows).mean()

"""Local training for a few sites: the quickest kernel that applies, guarded against divergence."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from models.base import Trainable
from models.linear.model import Linear
from models.mlp import Dense
from models.sgd import gram_kernel, numpy_kernel
from models.sgd.spec import Descent, LocalTraining, Start
from models.torch.network import Network

#: Steps have diverged if they end this many times above both their start and predicting zero.
#: This and the next are rules of thumb: divergence is exponential, and soon passes any factor.
DIVERGED = 25
#: Stochastic steps may raise the objective, but not by this factor.
_NOISE = 2
#: So many halvings span float64's precision.
_MOST_TRIES = 60


def descend(model: Trainable, starts: Sequence[Start], training: LocalTraining) -> list[Descent]:
    """Take the steps with the quickest kernel that applies, even if they diverge.

    benchmarks/kernels.py measures what each kernel gains.
    """
    with np.errstate(over="ignore", invalid="ignore"):
        if isinstance(model, Network):
            from models.sgd import torch_kernel

            return [torch_kernel.descend(model, start, training) for start in starts]
        if isinstance(model, Linear) and all(numpy_kernel.stackable(x, training) for x in starts):
            return numpy_kernel.descend_stack(model, starts, training)
        assert isinstance(model, Dense)
        in_gram_form = [gram_kernel.is_faster(model, start, training) for start in starts]
        stack = list(compress(starts, in_gram_form))
        stacked = iter(gram_kernel.descend(model, stack, training) if stack else ())
        return [
            next(stacked) if gram else numpy_kernel.descend(model, start, training)
            for start, gram in zip(starts, in_gram_form, strict=True)
        ]


def guarded(
    model: Trainable, starts: Sequence[Start], training: LocalTraining
) -> list[Descent | None]:
    """Take the steps, and return None for a site at which they diverge.

    With `training.backtrack`, such a site first tries lower learning rates. Sites that have come to
    the same rate try it in one stack.
    """
    descents: list[Descent | None] = [None] * len(starts)
    due = defaultdict(list)
    for at, start in enumerate(starts):
        due[training.of(start)].append(at)
    for _ in range(_MOST_TRIES if training.backtrack else 1):
        failed = defaultdict(list)
        for own, stack in due.items():
            tried = descend(model, [starts[at] for at in stack], own)
            for at, descent in zip(stack, tried, strict=True):
                if _succeeded(model, starts[at], descent, training.backtrack):
                    descents[at] = descent._replace(lr=own.lr)
                else:
                    lr = own.lr / (2 if np.isfinite(descent.after) else 16)
                    failed[replace(own, lr=lr)].append(at)
        if not failed:
            break
        due = failed
    return descents


def _succeeded(model: Trainable, start: Start, descent: Descent, strictly: bool) -> bool:
    """Say whether the steps have not diverged or, `strictly`, have not raised the objective.

    Even then, stochastic steps may raise it a little.
    """
    before, after, factor = descent.before, descent.after, _NOISE if strictly else DIVERGED
    slack = 100 * float(np.finfo(model.dtype).eps)  # rounding must not decide a retry
    lowered = after <= before + slack * (1 + before)
    if strictly and (lowered or descent.exact):
        return lowered
    if after <= factor * before < np.inf:
        return True
    zeros = np.zeros((len(start.rows), model.columns))
    return bool(after <= factor * model.losses(zeros, start.rows).mean())

"""Local training as the supervised methods share it."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from base.seeds import derive
from data.sites import Rows, Site
from models.sgd.descent import Attempt, backtrack, descend
from models.sgd.spec import Descent, Start, Steps
from strategies.engine.contract import Job

#: The default number of rounds for methods that average gradient steps.
ROUNDS = 30
#: Averaging has converged when a round changes the weights by less than this share.
SETTLED = 1e-7
_ADAM_RATES = 0.003, 0.001, 0.01, 0.03
#: Over a round's few steps, momentum goes about this many times as far.
_MOMENTUM_GAIN = 3


def rates(job: Job) -> tuple[float, ...]:
    """Return the step sizes to try, the usual one first."""
    train = job.settings.train
    if train.lr != "auto":
        return (train.lr,)
    if train.optimizer == "momentum":
        return tuple(rate / _MOMENTUM_GAIN for rate in job.model.rates)
    return _ADAM_RATES if train.optimizer == "adam" else job.model.rates


def steps_in(job: Job, round: int, rate: float) -> Steps:
    train = job.settings.train
    return Steps(rate * train.decay ** (round - 1), train.steps, train.batch, train.optimizer)


def seed_in(job: Job, round: int, site: Site) -> int:
    """All methods draw the same batches in the same round."""
    return derive(job.settings.seed, "batches", site.name, round)


def attempt(job: Job, starts: Sequence[Start], steps: Steps) -> list[Attempt]:
    """Take the steps at a few sites. Only `train.lr=auto` may lower their size."""
    return (backtrack if job.settings.train.lr == "auto" else descend)(job.model, starts, steps)


def sound(job: Job, attempt: Attempt) -> Descent:
    if attempt.sound:
        return attempt.descent
    if job.settings.train.lr != "auto":
        raise diverged(job.settings.train.lr)
    raise FedkinError(
        "no step size lowers its loss. Look for huge values in its rows, and for a model whose "
        "outputs are not finite."
    )


def diverged(rate: float) -> FedkinError:
    return FedkinError(
        f"training diverged with train.lr={rate:g}. Lower train.lr, or set train.lr=auto."
    )


def advance(job: Job, start: Start, steps: Steps) -> Array:
    """Return one site's weights after the steps."""
    return start.after(sound(job, *attempt(job, [start], steps)))


def train(
    job: Job,
    site: Site,
    weights: Array,
    round: int,
    *,
    rounds: int = 1,
    rows: Rows | None = None,
    rate: float | None = None,
    centre: Array | None = None,
    pull: float = 0.0,
) -> Array:
    """Take a site's steps of `rounds` rounds, from this one on."""
    weights = weights.astype(job.model.dtype, copy=False)
    rows = site.fitting if rows is None else rows
    for now in range(round, round + rounds):
        steps = steps_in(job, now, rate or rates(job)[0])
        # Treat the pull implicitly, so that a strong one cannot diverge.
        steps = replace(steps, rate=steps.rate / (1 + steps.rate * pull))
        start = Start(weights, rows, seed_in(job, now, site), centre, pull)
        weights = advance(job, start, steps)
    return weights


def relative_change(new: Array, old: Array) -> float:
    return float(np.linalg.norm(new - old) / (np.linalg.norm(new) or 1))

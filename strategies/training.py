"""Local training as the supervised methods share it."""

from dataclasses import replace

import numpy as np

from data.arrays import Array
from data.seeds import derive
from data.sites import Rows, Site
from models import training
from models.steps import Descent, Start, Steps
from strategies.contract import Job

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


def settle(job: Job, start: Start, steps: Steps, descent: Descent) -> tuple[Descent, float]:
    """Return a sound descent and its step size. Only `auto` may lower that."""
    if job.settings.train.lr == "auto":
        return training.retried(job.model, start, steps, descent)
    training.refuse_divergence(job.model, start, descent, job.settings.train.lr)
    return descent, steps.rate


def advance(job: Job, start: Start, steps: Steps) -> Array:
    """Return one site's weights after the steps."""
    (descent,) = training.descend(job.model, [start], steps)
    return start.after(settle(job, start, steps, descent)[0])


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

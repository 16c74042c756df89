"""Fine-tuning at a site."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from base.arrays import Array
from data.sites import Rows, Site
from models.sgd.spec import Start
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Count
from strategies.shared.training import local_training, seed_in, train_sites

#: The numbers of steps to choose from, in half decades.
STEPS = (0, 1, 3, 10, 30, 100)
_START = Inputs("trunk[trunk]", "head[head]", {"lr": Amount})


def fine_tune(job: Job, site: Site, weights: Array, steps: int, lr: float) -> Array:
    """Return the weights after so many steps, taken in the same stages as in `try_tuning`."""
    stages = [*(count for count in STEPS if count < steps), steps]
    return list(_path(job, site, site.fitting, weights, stages, lr))[-1]


@declare("finetuning.tune", _START | Inputs(options={"steps": Count}), own="weights[parameters]")
def tune(job: Job, site: Site, given: Given) -> Part:
    """Take further steps from the group's model.

    Reveals the site's own model.
    """
    weights = np.concatenate([given["trunk"], given["head"]])
    return Part({"weights": fine_tune(job, site, weights, given["steps"], given["lr"])})


@declare("finetuning.try_tuning", _START, own=f"losses[{len(STEPS)}], rows")
def try_tuning(job: Job, site: Site, given: Given) -> Part:
    """Fine-tune on the training rows, and validate after each number of `STEPS`.

    Reveals the validation loss after each number of steps, and the validation rows' count.
    """
    training, validation = site.holdout
    start = np.concatenate([given["trunk"], given["head"]])
    path = _path(job, site, training, start, STEPS, given["lr"])
    losses = [job.model.loss(weights, validation) for weights in path]
    return Part({"losses": np.array(losses), "rows": len(validation)})


def _path(
    job: Job, site: Site, rows: Rows, weights: Array, stages: Sequence[int], lr: float
) -> Iterator[Array]:
    """Yield the weights after each number of steps in `stages`, which begin with 0."""
    yield weights
    for done, count in pairwise(stages):
        training = local_training(job, 1, lr)
        training = replace(training, steps=count - done, when="fine-tuning", stragglers=0)
        start = Start(weights, rows, seed_in(job, -count, site))
        weights = start.after(*train_sites(job, [site], [start], training))
        yield weights

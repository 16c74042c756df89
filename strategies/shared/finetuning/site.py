"""Fine-tuning at a site."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from base.arrays import Array
from data.sites import Rows, Site
from models.sgd.spec import Start
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, declare
from strategies.shared.training import advance, seed_in, steps_in

#: The numbers of steps to choose from.
STEPS = (0, 1, 3, 10, 30, 100)


def fine_tune(job: Job, site: Site, weights: Array, steps: int, rate: float) -> Array:
    stages = [*(count for count in STEPS if count < steps), steps]
    return list(_path(job, site, site.fitting, weights, stages, rate))[-1]


@declare("finetuning.tune")
def tune(job: Job, site: Site, given: Given) -> Part:
    weights = np.concatenate([given["trunk"], given["head"]])
    return Part({"weights": fine_tune(job, site, weights, given["steps"], given["rate"])})


@declare("finetuning.try_tuning")
def try_tuning(job: Job, site: Site, given: Given) -> Part:
    """Report the validation loss after each of `STEPS` on the training rows."""
    training, validation = site.holdout
    start = np.concatenate([given["trunk"], given["head"]])
    path = _path(job, site, training, start, STEPS, given["rate"])
    losses = [job.model.loss(weights, validation) for weights in path]
    return Part({"losses": np.array(losses), "rows": len(validation)})


def _path(
    job: Job, site: Site, rows: Rows, weights: Array, stages: Sequence[int], rate: float
) -> Iterator[Array]:
    yield weights
    for done, count in pairwise(stages):
        steps = replace(steps_in(job, 1, rate), count=count - done)
        weights = advance(job, Start(weights, rows, seed_in(job, -count, site)), steps)
        yield weights

"""Local training as the supervised methods share it."""

import numpy as np

from data.arrays import Array
from data.sites import Site
from models.training import descend
from strategies.contract import Job

#: The default number of rounds for methods that average gradient steps.
ROUNDS = 30
#: Averaging has converged when a round changes the weights by less than this share.
SETTLED = 1e-7


def train(
    job: Job,
    site: Site,
    weights: Array,
    round: int,
    *,
    rounds: int = 1,
    centre: Array | None = None,
    pull: float = 0.0,
) -> Array:
    """Take a site's steps. All methods draw the same batches in the same round."""
    rng = job.rng("batches", site.name, round)
    settings = job.settings.train
    return descend(
        job.model, weights, site.fitting, settings, rng, rounds=rounds, centre=centre, pull=pull
    )


def relative_change(new: Array, old: Array) -> float:
    return float(np.linalg.norm(new - old) / (np.linalg.norm(new) or 1))

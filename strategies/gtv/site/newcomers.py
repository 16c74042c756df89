"""GTVMin at a site that took no part in the fit."""

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.linear.model import Linear
from strategies.engine import Given, Job, Part, declare
from strategies.gtv.maths.neighbourhood import among_neighbours
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.site.objectives import Objectives, on_objectives
from strategies.shared.training import ROUNDS

_EXACT_ITERATIONS = 1000


@declare("gtv.rank_models", own="best[count], rows")
def rank_models(job: Job, site: Site, given: Given) -> Part:
    """Reveals which sites' models have the lowest loss on a newcomer's rows, and its row count."""
    losses = np.array([trial.loss for trial in job.model.trials(given["models"], site.fitting)])
    best = np.argsort(losses, kind="stable")[: given["count"]]
    return Part({"best": best, "rows": len(site.fitting)})


@declare("gtv.fit_newcomer", own="weights[parameters]")
@on_objectives
def fit_newcomer(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Minimise GTVMin's objective with the neighbours fixed. Reveals the newcomer's own model."""
    weights, labelled = given["start"], objectives.counts[:, None] > 0
    if labelled.any():
        iterations = _EXACT_ITERATIONS if isinstance(job.model, Linear) else ROUNDS
        around = given["anchors"], PENALTIES[job.settings.gtv.penalty], given["strengths"]
        fitted = among_neighbours(objectives.prox, *around, given["scale"], weights, iterations)
        weights = np.where(labelled, fitted, weights)
    return {"weights": weights}

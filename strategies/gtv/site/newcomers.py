"""GTVMin at a site that took no part in the fit."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.linear.model import Linear
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, batch_step, declare
from strategies.gtv.maths.neighbourhood import settle
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.site.objectives import Objectives, answer
from strategies.shared.training import ROUNDS

_EXACT_ITERATIONS = 1000


@declare("gtv.rank_models")
def rank_models(job: Job, site: Site, given: Given) -> Part:
    """Name the models of the lowest loss on the site's rows."""
    losses = np.array([trial.loss for trial in job.model.trials(given["models"], site.fitting)])
    best = np.argsort(losses, kind="stable")[: given["count"]]
    return Part({"best": best, "rows": len(site.fitting)})


@declare("gtv.settle_in")
@batch_step
def settle_in(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Minimise GTVMin's objective over the site's own model, with its neighbours' held fixed."""
    penalty = PENALTIES[job.settings.gtv.penalty]
    iterations = _EXACT_ITERATIONS if isinstance(job.model, Linear) else ROUNDS

    def work(objectives: Objectives, at: slice) -> dict[str, Array]:
        weights, labelled = each["start"][at], objectives.counts[:, None] > 0
        if labelled.any():
            around = each["anchors"][at], penalty, each["strengths"][at]
            own = settle(objectives.prox, *around, common["scale"], weights, iterations)
            weights = np.where(labelled, own, weights)
        return {"weights": weights}

    return answer(job, sites, common, work)

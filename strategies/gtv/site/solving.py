"""What the solvers and the search ask of a site."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array, lengths, times
from data.sites import Site
from models.linear.model import Linear
from models.linear.stack import Stack
from strategies.engine.contract import Job, Part
from strategies.engine.parallel import site_by_site
from strategies.engine.steps import Given, batch_step, declare
from strategies.gtv.site.objectives import Objectives, answer

#: An eigenvalue below this share of the largest is rounding error.
_FLAT = 1e-12


@declare("gtv.measure")
@batch_step
def measure(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Report the rows; for a linear model, also the inputs' spread and the objective at zero."""

    def work(objectives: Objectives, at: slice) -> dict[str, Array]:
        if not isinstance(job.model, Linear):
            return {"rows": objectives.counts}
        spectra = objectives.spectra()
        spectra[spectra < _FLAT * spectra[:, -1:]] = 0
        losses, gradients = objectives.evaluate(np.zeros((len(spectra), job.model.size)))
        spread = np.column_stack([spectra[:, 0], spectra.mean(axis=1), spectra[:, -1]])
        own = {
            "rows": objectives.counts,
            "loss": losses,
            "slope": gradients[:, -1],
            "spread": spread,
        }
        if common["moments"]:
            assert isinstance(objectives, Stack)
            moments = objectives.moments()
            own["moments"] = np.stack([moments[:, -1], np.linalg.diagonal(moments)], axis=1)
        return own

    return answer(job, sites, common, work)


@declare("gtv.solve")
@batch_step
def solve(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Minimise the objective + pull / 2 * |w - centre|^2.

    The gradient there is pull * (centre - w), so its `error` is all that the server lacks.
    """

    def work(objectives: Objectives, at: slice) -> dict[str, Array]:
        centres, pulls = each["centre"][at], each["pull"][at]
        weights = objectives.prox(centres, pulls, each.get("start", each["centre"])[at])
        losses, gradients = objectives.evaluate(weights)
        errors = lengths(gradients - times(pulls, centres - weights))
        return {"weights": weights, "loss": losses, "error": errors}

    return answer(job, sites, common, work)


@declare("gtv.evaluate")
@batch_step
def evaluate(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Report the objective at the weights, and so many `derivatives`."""

    def work(objectives: Objectives, at: slice) -> dict[str, Array]:
        weights = each["weights"][at]
        losses, gradients = objectives.evaluate(weights)
        own = {"loss": losses} | ({"gradient": gradients} if common["derivatives"] else {})
        if common["derivatives"] == 2:
            assert isinstance(objectives, Stack)
            own["hessian"] = objectives.hessians(weights)
        return own

    return answer(job, sites, common, work)


@declare("gtv.validate")
@batch_step
def validate(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Sum each candidate's losses on the validation rows, and their products for a paired test."""

    def one(at: int) -> Part:
        rows, candidates = sites[at].holdout[1], each["candidates"][at]
        if not len(rows):
            return Part()
        losses = np.array([trial.losses for trial in job.model.trials(candidates, rows)], float)
        sums = {"losses": losses.sum(axis=1), "products": losses @ losses.T}
        return Part(sums=sums | {"rows": np.array(len(rows))})

    return site_by_site(job, sites, one)

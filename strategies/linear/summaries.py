"""The summaries that a search runs on."""

from dataclasses import dataclass

import numpy as np

from base.arrays import Array, dots
from strategies.engine import Job, Plan, State, ask
from strategies.linear import newton
from strategies.linear.folds import FOLDS
from strategies.linear.quadratics import Quadratic, Summary

#: A search needs the quadratics only to hold near the fit. Budgets.
_ROUNDS, _TOLERANCE = 6, 0.03
#: A site's residual variance is drawn to that of all, as if by so many rows. Rule of thumb.
_PRIOR_ROWS = 5
#: The most rounds at the sites of a fit that goes on from `auto`'s search. A budget.
WARM_ROUNDS = 6


@dataclass(frozen=True)
class Holdout:
    """Each site's loss on the rows that a search trains on, chooses by, and fits in the end."""

    training: Quadratic
    validation: Quadratic
    whole: Quadratic
    counts: Array
    """(sites, classes): the training rows."""

    def pooled(self, job: Job, training: bool = False) -> Array:
        """Return the one model of all rows, or of the training rows."""
        model, total = job.model, (self.training if training else self.whole).sum()
        return total.ridged(model.ridge * model.penalised).minimum(model.penalised)


def paired(job: Job, validation: Quadratic, models: Array, usual: Array) -> tuple[Array, Array]:
    """Return each site's summed loss under each of its `models`, and those sums' covariances.

    No row's own loss is at hand. But where a site's `usual` model holds, the difference of two
    losses has the variance dispersion * (v - w)' H (v - w): that is the information identity.
    """
    sites = np.arange(len(usual))
    offsets = models - models[sites, usual][:, None]
    near, products = validation.shifted(models[sites, usual]), offsets @ validation.hessian
    losses = near.value[:, None] + dots(offsets, near.gradient[:, None] + products / 2)
    dispersions = np.ones(len(usual))
    if job.model.family.dispersed:
        overall = near.value.sum() / max(near.rows.sum(), 1)
        dispersions = (
            2 * np.maximum(near.value + _PRIOR_ROWS * overall, 0) / (near.rows + _PRIOR_ROWS)
        )
    if job.schema.people:  # at worst, a person's rows say no more than one of them does
        dispersions = dispersions * job.schema.rows / job.schema.people
    return losses, dispersions[:, None, None] * (products @ offsets.mT)


@dataclass(frozen=True)
class Summaries:
    """Each site's loss on each fold, near its weights under the mixed model."""

    folds: Summary
    counts: Array
    """(folds, sites, classes)."""
    folds_are_given: bool
    """Whether the user's split column marks validation rows."""

    def holdout(self, without: int | None = None) -> Holdout:
        """Validate on the first fold or, in cross-validation, on that after the one left out."""
        numbers, inner = np.arange(FOLDS), 0 if without is None else (without + 1) % FOLDS
        whole, sites = numbers != without, self.folds.sites
        training = whole & (numbers != inner)
        counts = self.counts[training].sum(axis=0)
        return Holdout(sites.sum(training), sites[inner], sites.sum(whole), counts)


def summarise(job: Job) -> Plan[Summaries]:
    """Ask for each site's whole quadratic on each fold."""
    varying, job = np.arange(job.model.size), job.varied({"settings": {"mixed.slopes": "each"}})
    if job.model.family.quadratic:
        request = newton.summary_request(
            job, newton.first_point(job, varying), varying, newton.BY_FOLD, 1
        )
        arrays = newton.received(job, (yield from ask(job, request)), varying)
    else:
        state: State = yield newton.Mixing(job, _ROUNDS, varying, _TOLERANCE, newton.BY_FOLD)
        arrays = state.arrays
    return Summaries(
        newton.summary_of(arrays, varying), arrays["counts"], bool(arrays["laid_down"])
    )

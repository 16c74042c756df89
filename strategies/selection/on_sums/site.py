"""Cross-validating a shared linear model at home."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from data.schema.splits import Use
from data.sites import Rows, Site
from models.linear.deviation import conditional_mode
from models.linear.model import Linear
from models.linear.solving import solve_alone
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Count
from strategies.linear.folds import FOLDS, in_folds
from strategies.linear.model import linear
from strategies.linear.site import expand
from strategies.selection.comparison import maths
from strategies.selection.comparison.site import paired_sums

_FITS = Inputs(
    """commons[fits, parameters], variances[fits, parameters],
    covariances[fits, parameters, parameters]"""
)


class Shared(NamedTuple):
    """A mixed or pooled fit. Its variances and covariance are relative to the dispersion."""

    common: Array
    variances: Array
    """Of each weight between the sites, or 0."""
    covariance: Array
    """Of the common weights. It is 0 for a site whose rows had no part in them."""


def own_pairs(model: Linear, site: Site, fits: list[Shared], ridge: float) -> maths.Paired:
    """Pair the losses of shared models with those of the site alone, on all its rows.

    There is one of the `fits` for each fold, and the last is for the test rows.
    """
    shared = (_without(model, site, fit, [at])[0] for at, fit in enumerate(fits))
    each = zip(_parts(site), _alone(model, site, ridge), shared, strict=True)
    sums = [
        paired_sums(model, site, training, held, *(model.outputs(w, held.x) for w in weights))
        for (training, held), *weights in each
        if len(held)
    ]
    return maths.Paired(*np.reshape(sums, (-1, len(maths.Paired._fields))).sum(axis=0)[:, None])


@declare(
    "comparison.leave_folds_out",
    _FITS | Inputs(options={"ridges": list[Amount], "candidates": Count}),
    sums=f"losses[candidates, {FOLDS}], rows",
)
def leave_folds_out(job: Job, site: Site, given: Given) -> Part:
    """Reveals the total of fitted rows, and their loss in each fold under each candidate."""
    model, folds = linear(job), [*range(FOLDS)]
    each = [_without(model, site, fit, folds) for fit in _fits(given)]
    each += [[*_alone(model, site, ridge)] for ridge in given["ridges"]]
    losses = np.zeros((len(each), FOLDS))
    for fold, (_, held) in zip(folds, _parts(site), strict=False):
        for at, weights in enumerate(each if len(held) else ()):
            outputs = model.outputs(weights[fold], held.x)
            losses[at, fold] = model.family.errors(outputs, held.y, site.target, held.weights).sum()
    return Part(sums={"losses": losses, "rows": np.array(len(site.fitting))})


@declare(
    "comparison.contrast_at_home",
    _FITS | Inputs(options={"ridge": Amount, "usual": Amount}),
    sums=f"weighed[{len(maths.Weighed._fields)}]",
)
def contrast_at_home(job: Job, site: Site, given: Given) -> Part:
    """Reveals totals over the sites: of their rows, of their mean losses alone, together and
    without inputs, and of the variances of their gains.
    """
    paired = own_pairs(linear(job), site, _fits(given), given["ridge"])
    weighed = maths.weigh(paired, job.model.family.dispersed, given["usual"])
    return Part(sums={"weighed": np.array(weighed)})


def _fits(given: Given) -> list[Shared]:
    return [*map(Shared, given["commons"], given["variances"], given["covariances"])]


def _parts(site: Site) -> list[tuple[Rows, Rows]]:
    """Return the training and the held-out rows of each fold, and then the fitted and test rows."""
    folds = [(in_folds(site, ~x), in_folds(site, x)) for x in np.eye(FOLDS, dtype=bool)]
    return [*folds, (site.fitting, site.rows(Use.TEST))]


def _alone(model: Linear, site: Site, ridge: float) -> Iterator[Array]:
    ridged, start = model.model_copy(update={"ridge": ridge}), np.zeros(model.size)
    if site.schema.counts:
        start[-model.columns :] = model.log_odds(site.schema.counts)
    return (solve_alone(ridged, training, start)[0] for training, _ in _parts(site))


def _without(model: Linear, site: Site, fit: Shared, folds: list[int]) -> list[Array]:
    """Return the site's weights as they would be if the fit had not seen each of these folds."""
    varying, weights, parts = np.flatnonzero(fit.variances), fit.common.copy(), _parts(site)
    precisions = 1 / fit.variances[varying]
    deviation, own = conditional_mode(model, site.fitting, weights, precisions, varying)
    weights[varying] += deviation
    whole, identity = expand(model, weights, site.fitting, np.inf)[0], np.eye(model.size)
    # The deviation follows the common weights, and has a variance of its own.
    following = identity - identity[:, varying] @ own @ whole.hessian[varying]
    covariance = following @ fit.covariance @ following.T
    covariance[np.ix_(varying, varying)] += own
    found = []
    for rest in (expand(model, weights, parts[at][0], np.inf)[0] for at in folds):
        gradient = whole.gradients(weights) - rest.gradients(weights)
        left = identity - covariance @ (whole.hessian - rest.hessian)
        found.append(weights + np.linalg.lstsq(left, covariance @ gradient)[0])
    return found

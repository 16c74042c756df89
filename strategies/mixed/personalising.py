"""A site's own linear model around a shared one, found at home. Nothing leaves the site.

The shared model is the mean of a normal prior. How wide that is, and whether the shared model is of
any use, the site's own cross-validation decides. A few rows cannot, so the candidates are averaged,
each by its prior chance and its held-out likelihood.
"""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array
from data.sites import Rows
from models.linear.model import Linear
from strategies.mixed.site import posterior

_FOLDS = 5
#: The most weights for Newton's method. A budget.
_FACTORED = 400
#: Multiples of the prior variances of the intercepts and the slopes, with their chances.
_SHARED = {(1, 1): 0.6, (0.1, 0.1): 0.1, (10, 1): 0.1, (10, 10): 0.08, (100, 100): 0.02}
#: The same without the shared model. The intercepts are then almost free.
_ALONE = {(100, 1): 0.04, (100, 30): 0.04, (1000, 3000): 0.02}
#: Where a run has no variances: relative to the dispersion of squared error. Rules of thumb.
_INTERCEPT, _SLOPE = 0.1, 0.004


class Personal(NamedTuple):
    weights: Array
    shared: bool
    """False if the site does better without the shared model."""


def personalise(model: Linear, rows: Rows, centre: Array, variances: Array | None) -> Personal:
    """`variances` are the weights' between sites, relative to the dispersion, if known."""
    if not len(rows):
        return Personal(centre, True)
    is_slope = model.penalised > 0
    usual = np.where(is_slope, _SLOPE, _INTERCEPT) * (1 if model.family.quadratic else 5)
    known = usual if variances is None else variances

    def prior(around: Array, base: Array, factors: tuple[float, float]) -> tuple[Array, Array]:
        # A variance of 0 in the run must not keep a site from widening it.
        base = np.maximum(base, usual) if factors[1] > 1 else base
        return around, 1 / (base * np.where(is_slope, factors[1], factors[0]))

    priors = [prior(centre, known, x) for x in _SHARED]
    priors += [prior(np.zeros_like(centre), usual, x) for x in _ALONE]
    chances = np.log([*_SHARED.values(), *_ALONE.values()])
    chances = scipy.special.softmax(chances + _held_out(model, rows, priors))
    shared = bool(chances[: len(_SHARED)].sum() >= 0.5)
    chances[: len(_SHARED)] *= shared
    used = np.flatnonzero(chances > 1e-3 * chances.sum())
    fits = [_mode(model, rows, *priors[at]) for at in used]
    return Personal(np.average(fits, axis=0, weights=chances[used]), shared)


def _held_out(model: Linear, rows: Rows, priors: list[tuple[Array, Array]]) -> Array:
    """Return each prior's cross-validated log likelihood, in which a person counts once."""
    people, family = rows.people, model.family
    count = int(people.max()) + 1
    if count < 3:
        return np.zeros(len(priors))
    folds = np.random.default_rng(0).permutation(count)[people] % _FOLDS
    losses, misfits = np.zeros((2, len(priors)))
    for fold in np.unique(folds):
        training, held = rows.take(folds != fold), rows.take(folds == fold)
        for at, prior in enumerate(priors):
            outputs = model.outputs(_mode(model, training, *prior), held.x)
            terms = outputs, family.response(held.y, outputs), held.weights
            losses[at] += family.value(*terms)
            misfits[at] += family.misfit(*terms)
    if family.quadratic:
        return np.asarray(-count / 2 * np.log(losses + 1e-300))
    dispersion = max(2 * misfits.min() / len(rows), 1) if family.dispersed else 1
    return np.asarray(-losses / dispersion * count / len(rows))


def _mode(model: Linear, rows: Rows, centre: Array, precisions: Array) -> Array:
    if model.size <= _FACTORED:
        return np.asarray(
            centre + posterior(model, rows, model.outputs(centre, rows.x), precisions)[0]
        )
    plain, scales = model.model_copy(update={"ridge": 0}), precisions**-0.5

    def objective(offset: Array) -> tuple[float, Array]:
        value, gradient = plain.objective(centre + scales * offset, rows)
        return len(rows) * value + offset @ offset / 2, len(rows) * scales * gradient + offset

    options = {"maxiter": 200, "ftol": 1e-7}
    found = scipy.optimize.minimize(
        objective, 0 * centre, jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(centre + scales * found.x)

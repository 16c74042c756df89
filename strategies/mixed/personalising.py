"""A site's own linear model around a shared one, found at home. Nothing leaves the site.

The shared model is the mean of a normal prior. How wide that is, and whether the shared model is of
any use, the site's own cross-validation decides. A few rows cannot, so the candidates are averaged,
each by its prior probability and its held-out likelihood.
"""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeAlias

import numpy as np
import scipy

from base.arrays import Array
from data.sites import Rows
from models.linear.deviation import conditional_mode
from models.linear.model import Linear
from models.linear.solving import solve_alone

_FOLDS = 5
#: The evidence of few people is discounted as if for the weights, up to so many. Tuned.
_LUCKY = 10
#: The most weights for Newton's method. A budget.
_FACTORED = 400
#: Multiples of the prior variances of the intercepts and the slopes, with their probabilities.
_SHARED = {(1, 1): 0.6, (0.1, 0.1): 0.1, (10, 1): 0.1, (10, 10): 0.08, (100, 100): 0.02}
#: The site's own models, as `local` fits them: the ridges on its summed loss, with probabilities.
_ALONE = {0.001: 0.03, 0.1: 0.04, 3: 0.03}
#: Where a run has no variances: relative to the dispersion of squared error. Rules of thumb.
_INTERCEPT, _SLOPE = 0.1, 0.004

_Fitter: TypeAlias = Callable[[Rows], Array]


class Personal(NamedTuple):
    weights: Array
    shared: bool
    """False if the site does better without the shared model."""


def personalise(model: Linear, rows: Rows, centre: Array, variances: Array | None) -> Personal:
    """Fit a site's own weights around the shared `centre`.

    `variances` are the weights' between sites, relative to the dispersion, if they are known.
    """
    if not len(rows):
        return Personal(centre, True)
    is_slope = model.penalised > 0
    usual = np.where(is_slope, _SLOPE, _INTERCEPT) * (1 if model.family.quadratic else 5)
    known = usual if variances is None else variances

    def around(factors: tuple[float, float]) -> _Fitter:
        # A variance of 0 in the run must not keep a site from widening it.
        base = np.maximum(known, usual) if factors[1] > 1 else known
        return partial(_mode, model, centre, 1 / (base * np.where(is_slope, *factors[::-1])))

    scales = _scales(rows)
    fitters = [*map(around, _SHARED)]
    fitters += [partial(_alone, model, ridge, scales) for ridge in _ALONE]
    probabilities = np.log([*_SHARED.values(), *_ALONE.values()])
    probabilities = scipy.special.softmax(probabilities + _held_out(model, rows, fitters))
    shared = bool(probabilities[: len(_SHARED)].sum() >= 0.5)
    if not shared:
        probabilities[: len(_SHARED)] = 0
    used = np.flatnonzero(probabilities > 1e-3 * probabilities.sum())
    fits = [fitters[at](rows) for at in used]
    return Personal(np.average(fits, axis=0, weights=probabilities[used]), shared)


def _held_out(model: Linear, rows: Rows, fitters: list[_Fitter]) -> Array:
    """Return each one's cross-validated log likelihood, in which a person counts once."""
    people, family = rows.people, model.family
    count = int(people.max()) + 1
    if count < 3:
        return np.zeros(len(fitters))
    folds = np.random.default_rng(0).permutation(count)[people] % _FOLDS
    losses, misfits = np.zeros((2, len(fitters)))
    for fold in np.unique(folds):
        training, held = rows.take(folds != fold), rows.take(folds == fold)
        for at, fitter in enumerate(fitters):
            outputs = model.outputs(fitter(training), held.x)
            terms = outputs, family.response(held.y, outputs), held.weights
            losses[at] += family.value(*terms)
            misfits[at] += family.misfit(*terms)
    # A few rows can fit a model of many weights by luck, even when they are held out.
    trusted = count**2 / (count + min(model.size, _LUCKY))
    if family.quadratic:
        return np.asarray(-trusted / 2 * np.log(losses + 1e-300))
    dispersion = max(2 * misfits.min() / len(rows), 1) if family.dispersed else 1
    return np.asarray(-losses / dispersion * trusted / len(rows))


def _alone(model: Linear, ridge: float, scales: Array, rows: Rows) -> Array:
    own = model.model_copy(update={"ridge": ridge / len(rows)})
    weights = solve_alone(own, replace(rows, x=rows.x * (1 / scales)))[0]
    weights[model.places[:, :-1]] /= scales
    return weights


def _scales(rows: Rows) -> Array:
    """Return the standard deviation of each input that has more than two values, and else 1.

    A noisy release may have scaled a number wrongly, which must not spoil the site's own model.
    """
    if not isinstance(x := rows.x, np.ndarray):
        return np.ones(x.shape[1])
    many = ((x > x.min(axis=0)) & (x < x.max(axis=0))).any(axis=0)
    return np.where(many, np.sqrt(x.var(axis=0) + 0.1 / len(x)), 1)


def _mode(model: Linear, centre: Array, precisions: Array, rows: Rows) -> Array:
    if model.size <= _FACTORED:
        return np.asarray(centre + conditional_mode(model, rows, centre, precisions)[0])
    plain, scales = model.model_copy(update={"ridge": 0}), precisions**-0.5

    def objective(offset: Array) -> tuple[float, Array]:
        value, gradient = plain.objective(centre + scales * offset, rows)
        return len(rows) * value + offset @ offset / 2, len(rows) * scales * gradient + offset

    options = {"maxiter": 200, "ftol": 1e-7}
    found = scipy.optimize.minimize(
        objective, 0 * centre, jac=True, method="L-BFGS-B", options=options
    )
    return np.asarray(centre + scales * found.x)

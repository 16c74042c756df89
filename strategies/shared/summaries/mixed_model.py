"""The linear mixed model on quadratics: its posterior, and its variances by MacKay's rule.

Variances are relative to the dispersion, as in lme4. The rule sets each to its weights' sum of
squares over their effective degrees of freedom. Its fixed point is the REML estimate.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots
from strategies.shared.summaries.quadratics import Summary

#: This share of the Hessian's diagonal settles weights that are collinear, as one-hot levels are.
_JITTER = 1e-9
#: Bounds on a variance, as multiples of the one with which a typical site's weight is half its own.
_LEAST, _MOST = 1e-8, 1e10
#: The variances have converged when no weight's share of a degree of freedom changes by more.
_SETTLED = 1e-5
#: The fewest degrees of freedom that the residual variance rests on. Rule of thumb.
_RESIDUAL_FREEDOM = 2
#: A large model gets fewer iterations: so many multiplications, but this many at least. Budgets.
_WORK, _FEWEST = 3_000_000_000, 30


class Prior(NamedTuple):
    variances: Array
    """Of each varying weight, between the sites."""
    ridge: float
    """The weight of the common weights' squared length, beside the loss of all rows."""


class Terms(NamedTuple):
    dispersed: bool
    """Whether the target's variance has a factor that is not known."""
    slopes: str
    """As `mixed.slopes`."""
    tune_ridge: bool


class Posterior(NamedTuple):
    common: Array
    deviations: Array
    """(sites, varying)."""
    freedom: Array
    """Each varying weight's effective degrees of freedom, over all sites."""
    common_freedom: Array


class Estimate(NamedTuple):
    posterior: Posterior
    prior: Prior
    dispersion: float
    converged: bool


def balanced(summary: Summary) -> Array:
    """Return the variances at which a typical site's rows weigh as much as the prior."""
    curvatures = summary.total.hessian.diagonal()[summary.varying]
    curvatures = np.where(curvatures > 1e-20 * curvatures.max(initial=0), curvatures, 1)
    return np.asarray(max(np.count_nonzero(summary.sites.rows), 1) / curvatures)


def posteriors(
    summary: Summary, variances: Array, ridges: list[float], penalised: Array
) -> list[Posterior]:
    """Return one for each ridge. The deviations are eliminated first, by Schur's complement."""
    total, sites, size = summary.total, summary.sites, len(penalised)
    inverses = np.linalg.inv(sites.hessian[..., summary.varying] + np.diag(1 / variances))
    gains, alone = inverses @ sites.hessian, -np.matvec(inverses, sites.gradient)
    stacked, diagonal = gains.reshape(-1, size), total.hessian.diagonal()
    hessian = total.hessian - sites.hessian.reshape(-1, size).T @ stacked
    jitter = _JITTER * np.where(diagonal > 0, diagonal, 1)
    gradient = total.gradient - sites.gradient.ravel() @ stacked

    def posterior(ridge: float) -> Posterior:
        precisions = 2 * ridge * penalised + jitter
        covariance = np.linalg.inv(hessian + np.diag(precisions))
        common = -covariance @ gradient
        doubts = np.linalg.diagonal(inverses) + dots(stacked @ covariance, stacked).reshape(
            alone.shape
        )
        freedom = 1 - precisions * covariance.diagonal()
        return Posterior(common, alone - gains @ common, (1 - doubts / variances).sum(0), freedom)

    return [*map(posterior, ridges)]


def updated(deviations: Array, freedom: Array, unit: Array, is_slope: Array, slopes: str) -> Array:
    """Apply MacKay's rule. Slopes that are `alike` have one variance, as a multiple of `unit`."""
    squares = np.square(deviations).sum(axis=0)
    variances = squares / np.maximum(freedom, 1e-12)
    if slopes == "alike":
        shared = (squares / unit)[is_slope].sum() / max(freedom[is_slope].sum(), 1e-12)
        variances[is_slope] = unit[is_slope] * shared
    return np.asarray(variances)


def _dispersion(summary: Summary, found: Posterior) -> float:
    """Return the residual variance. Degrees of freedom that are lacking count as unexplained.

    Otherwise a model with more weights than rows would take its exact fit for an absence of noise.
    """
    total, rows, at_zero = summary.total, float(summary.total.rows), float(summary.total.value)
    left = rows - found.freedom.sum() - found.common_freedom.sum()
    loss = max(summary.at(found.common, found.deviations), 1e-12 * at_zero)
    at_mean = at_zero - total.gradient[-1] ** 2 / (2 * total.hessian[-1, -1] or 1)
    loss += max(_RESIDUAL_FREEDOM - left, 0) * max(at_mean, 0) / max(rows, 1)
    return float(2 * loss / max(left, _RESIDUAL_FREEDOM)) or 1.0


def estimate(
    summary: Summary,
    penalised: Array,
    prior: Prior,
    terms: Terms,
    iterations: int = 300,
    share: int = 1,
) -> Estimate:
    """Go on from `prior` until the variances have settled, within a `share` of the budget."""
    dispersed, slopes, tune_ridge = terms
    work = summary.sites.hessian.size * len(penalised) + len(penalised) ** 3
    iterations = min(iterations, max(_WORK // work, _FEWEST) // share)
    unit, sites = balanced(summary), max(np.count_nonzero(summary.sites.rows), 1)
    before = np.array(np.inf)
    for iteration in range(iterations + 1):
        (found,) = posteriors(summary, prior.variances, [prior.ridge], penalised)
        dispersion = 1.0
        if dispersed:
            dispersion = _dispersion(summary, found)
        shares = np.append(found.freedom / sites, found.common_freedom.mean())
        if (converged := bool(abs(shares - before).max() < _SETTLED)) or iteration == iterations:
            break
        is_slope = penalised[summary.varying] > 0
        variances = updated(found.deviations, found.freedom, unit, is_slope, slopes) / dispersion
        ridge, before = prior.ridge, shares
        if tune_ridge and (length := float(penalised @ found.common**2)):
            ridge = dispersion * max(float(penalised @ found.common_freedom), 1e-12) / (2 * length)
            ridge = min(ridge, _MOST * float(summary.total.hessian.diagonal().max()))
        prior = Prior(np.clip(variances, _LEAST * unit, _MOST * unit), ridge)
    return Estimate(found, prior, dispersion, converged)

"""The REML estimate of a mixed model's variances, by Fisher scoring.

Variances are relative to the dispersion, as in lme4. At the estimate, each equals its weights' sum
of squares over their effective degrees of freedom (MacKay, 1992). A step towards it needs only sums
over the sites, so every fitting path uses `VarianceSearch`.
"""

from collections import deque
from collections.abc import Iterable
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array

#: Bounds on a variance, as multiples of its `typical_variances`.
_LEAST, _MOST = 1e-8, 1e10
#: A variance is not identified if it has less than this share of the degrees of freedom that a
#: typical site would give it.
_UNIDENTIFIED = 1e-6
#: Nor is a direction with less than this share of a single variance's information. That is above
#: the error on sums, where the sites know the common weights' covariance only from the last step.
_FLAT = 1e-3
#: BFGS learns from so many of the last steps, if they were shorter than about one standard error,
#: and the score changed by at most this multiple of what was expected.
_MEMORY, _NEAR, _STEEPEST = 3, 1.0, 10
#: A step is not halved if it is expected to change the deviance by less than this.
_SLIGHT = 1e-3


class Prior(NamedTuple):
    variances: Array
    """Of each varying weight, between the sites."""
    ridge: float
    """The weight of the common weights' squared length, beside the loss of all rows."""


class Specification(NamedTuple):
    """What is to be estimated."""

    penalised: Array
    """1 for each weight that the ridge applies to, and 0 for the intercepts."""
    dispersed: bool
    """Whether the target's variance has a factor that is not known."""
    alike: bool
    """Whether the slopes share one variance, as a multiple of their `typical_variances`."""
    tune_ridge: bool

    def design(self, varying: Array) -> Array:
        """Return a row for each varying weight, with a 1 in its variance parameter's column."""
        shared = (self.penalised[varying] > 0) & self.alike
        design = np.column_stack([np.eye(len(varying))[:, ~shared], shared])
        return np.asarray(design[:, design.any(axis=0)])


class Components(NamedTuple):
    """What the posterior says about some variances. Each is summed over the sites."""

    squares: Array
    """Of the weights that have each variance."""
    freedom: Array
    """Their effective degrees of freedom."""
    information: Array
    """Twice the Fisher information of the variances' logs."""


class Statistics(NamedTuple):
    """What the update of the variances needs of the posterior."""

    deviations: Components
    ridge: Components
    """The ridge is half the inverse of one more variance, that of the penalised common weights."""
    freedom: float
    """The effective degrees of freedom of all weights."""
    misfit: float
    """The loss that the dispersion is estimated from."""


def typical_variances(curvatures: Array, sites: int) -> Array:
    """Return the variances at which a typical site's rows weigh as much as the prior.

    `curvatures` is the diagonal of all sites' Hessian in the varying weights.
    """
    return np.asarray(
        sites / np.where(curvatures > 1e-24 * curvatures.max(initial=0), curvatures, 1)
    )


def resolution(covariances: Array, variances: Array) -> Array:
    """Return how far the rows, and not the prior, decide deviations of this posterior covariance.

    Its diagonal has their effective degrees of freedom, and its squared entries the `information`.
    """
    roots = np.sqrt(variances)
    return np.asarray(np.eye(len(roots)) - covariances / np.outer(roots, roots))


def of_ridge(common: Array, resolved: Array, penalised: Array) -> Components:
    """Return the ridge's component. `resolved` is the common weights' covariance times Hessian."""
    block = resolved[np.ix_(penalised > 0, penalised > 0)]
    return Components(penalised @ common**2, np.trace(block), np.sum(block * block.T))


class _Iterate(NamedTuple):
    parameters: Array
    """Each is a variance, as a multiple of the typical one."""
    score: Array
    """Twice the gradient of the log likelihood."""


class VarianceSearch:
    """Fisher scoring, with the variances kept from falling below 0.

    Scoring works on the variances and not their logs, so that one can reach 0 or leave it in a
    single step. With few sites the Fisher information is far from the observed one, so BFGS
    corrects it. A step that lowers the likelihood is halved.
    """

    def __init__(self, spec: Specification, varying: Array, sites: int, tolerance: float) -> None:
        """The variances have converged once no share of a degree of freedom changes by more than
        the `tolerance`.
        """
        self._spec, self._sites, self._tolerance = spec, sites, tolerance
        self._design = spec.design(varying)
        self._shares = np.array(np.inf)
        self._past = deque[_Iterate](maxlen=_MEMORY + 1)
        self._accepted: _Iterate | None = None

    def has_converged(self, statistics: Statistics) -> bool:
        """Compare these statistics with the last ones."""
        common = statistics.ridge.freedom / len(self._spec.penalised)
        shares = np.append(statistics.deviations.freedom / self._sites, common)
        before, self._shares = self._shares, shares
        return bool(abs(shares - before).max() < self._tolerance)

    def step(
        self, prior: Prior, statistics: Statistics, dispersion: float, typical: Array
    ) -> Prior:
        """Return the next prior, given the posterior under this one."""
        (squares, freedom, information), ridge = statistics.deviations, statistics.ridge
        # The sums lack the information between sites. This restores it in a balanced design.
        information = information * self._sites / max(self._sites - 1, 1)
        variances, units, design = prior.variances, typical, self._design
        if self._spec.tune_ridge:
            squares, freedom = np.append(squares, ridge.squares), np.append(freedom, ridge.freedom)
            variances = np.append(variances, 0.5 / prior.ridge)
            units = np.append(units, typical.min() / self._sites)
            information = scipy.linalg.block_diag(information, ridge.information)
            design = scipy.linalg.block_diag(design, 1)
        multiples = variances / units
        jacobian = design / multiples[:, None]  # of the variances' logs in the parameters
        score = (squares / variances / dispersion - freedom) @ jacobian
        self._past.append(now := _Iterate(multiples @ design / design.sum(axis=0), score))
        if self._accepted and _has_overshot(self._accepted, now):
            new = np.sqrt((1 + self._accepted.parameters) * (1 + now.parameters)) - 1
        else:
            # The rows say nothing about the variance of a level that only one site has. It is 0.
            identified = (freedom > _UNIDENTIFIED * np.minimum(multiples, 1)) @ design > 0
            information = jacobian.T @ information @ jacobian
            identified &= information.diagonal() > 0  # a secure sum can round it to 0
            new = _scoring_step(information, self._past, identified)
            self._accepted = now
        new = units * np.clip(design @ new, _LEAST, _MOST)
        if not self._spec.tune_ridge:
            return Prior(new, prior.ridge)
        return Prior(new[:-1], 0.5 / float(new[-1]))


def _has_overshot(start: _Iterate, end: _Iterate) -> bool:
    """Whether the likelihood has fallen, by the trapezoid rule in log(1 + parameter)."""
    step = np.log1p(end.parameters) - np.log1p(start.parameters)
    first, last = (float(x.score * (1 + x.parameters) @ step) for x in (start, end))
    return first > _SLIGHT and first + last < 0


def _scoring_step(information: Array, past: Iterable[_Iterate], free: Array) -> Array:
    """Maximise the likelihood's quadratic model at the last iterate, in the `free` parameters.

    They cannot fall below 0, and the others are 0.
    """
    new, information = np.zeros(len(free)), information[np.ix_(free, free)]
    if not free.any():
        return new
    scales = np.sqrt(abs(information.diagonal()))
    sizes, axes = np.linalg.eigh(information / np.outer(scales, scales))
    # Where two variances explain the same thing, this keeps noise from changing their split.
    information = axes * np.where(sizes > _FLAT, sizes, 1) @ axes.T
    scaled = [(x.parameters[free] * scales, x.score[free] / scales) for x in past]
    for (start, first), (end, last) in pairwise(scaled):
        information = _bfgs_update(information, end - start, first - last)
    (now, score), (sizes, axes) = scaled[-1], np.linalg.eigh(information)
    roots = np.sqrt(np.maximum(sizes, _FLAT / 10))
    target = now @ axes * roots + score @ axes / roots
    new[free] = scipy.optimize.nnls((axes * roots).T, target, maxiter=30 * len(now))[0] / scales
    return new


def _bfgs_update(hessian: Array, step: Array, change: Array) -> Array:
    """Return the damped update, which stays positive definite (Nocedal and Wright, 18.3)."""
    expected = hessian @ step
    length = step @ expected
    if not 0 < length <= _NEAR or change @ change > _STEEPEST**2 * expected @ expected:
        return hessian
    if step @ change < 0.2 * length:
        share = 0.8 * length / (length - step @ change)
        change = share * change + (1 - share) * expected
    gained, lost = np.outer(change, change) / (step @ change), np.outer(expected, expected) / length
    return np.asarray(hessian + gained - lost)

"""The slower path, without summaries: L-BFGS on the sites' summed gradients.

Each site finds its own deviation, so the server minimises over the common weights alone. Between
such minimisations it sets the variances anew.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.engine import Job, Plan, Request, ask
from strategies.mixed.site import fit_deviation
from strategies.shared.summaries.mixed_model import updated
from strategies.shared.summaries.newton import Point

ROUNDS = 300  # a budget
#: The pairs of steps and changes of gradient that L-BFGS keeps. Memory is cheap beside exchanges.
_MEMORY = 50
#: A minimisation ends with a step that promises less than this share of the objective.
_LAST_STEP = 1e-12
#: Until the variances have settled, it is rougher, and takes at most so many exchanges.
_ROUGH, _ROUGH_ROUNDS = 1e-6, 8
#: They have settled when no weight's share of a degree of freedom changes by more.
_SETTLED = 3e-3
_ARMIJO = 1e-4


class Descended(NamedTuple):
    point: Point
    variances: Array
    dispersion: float
    rounds: int
    converged: bool


class _Tangent(NamedTuple):
    point: Point
    objective: float
    gradient: Array
    sums: dict[str, Array]


def descend(job: Job, varying: Array, rounds: int) -> Plan[Descended]:
    """With nothing `varying`, this is the pooled fit."""
    rows, sites = job.schema.rows, max(job.schema.sites, 1)
    point, variances = Point.first(job, varying), np.full(len(varying), sites / rows)
    done, settled, before, dispersion = 0, not len(varying), np.array(np.inf), 1.0
    while True:
        effort = (
            (rounds - done, _LAST_STEP) if settled else (min(_ROUGH_ROUNDS, rounds - done), _ROUGH)
        )
        at, used, converged = yield from _minimise(job, point, varying, variances, *effort)
        point, done = at.point, done + used
        if settled or done >= rounds:
            return Descended(point, variances, dispersion, done, settled and converged)
        # The common weights take one site's share of the degrees of freedom.
        freedom = np.maximum(at.sums["freedom"] * (1 - 1 / sites), 1e-12)
        if job.model.family.dispersed:
            left = rows - freedom.sum() - min(job.model.size, rows / 2)
            dispersion = 2 * float(at.sums["loss"]) / max(left, 1) or 1.0
        settled, before = abs(freedom - before).max() < _SETTLED * sites, freedom
        is_slope, slopes = job.model.penalised[varying] > 0, job.settings.mixed.slopes
        variances = updated(point.deviations, freedom, np.ones(len(varying)), is_slope, slopes)
        variances = np.clip(variances / dispersion, 1e-8 * sites / rows, 1e8)


def _minimise(
    job: Job, start: Point, varying: Array, variances: Array, rounds: int, tolerance: float
) -> Plan[tuple[_Tangent, int, bool]]:
    penalties = job.model.ridge * job.schema.rows * job.model.penalised

    def tangent(common: Array) -> Plan[_Tangent]:
        shared = {"common": common, "varying": varying, "precisions": 1 / variances}
        options = {"apart": len(varying) > 0, "derivatives": True}
        # A sum that lacks a site is of another objective, which would mislead the line search.
        replies = yield from ask(job, Request(fit_deviation, shared, {}, options, attendance="all"))
        deviations, sums = replies.own.get("deviation", start.deviations), replies.sums
        objective = sums["loss"] + (deviations**2 / variances).sum() / 2 + penalties @ common**2
        gradient = sums["gradient"] + 2 * penalties * common
        return _Tangent(Point(common, deviations), float(objective), gradient, sums)

    at, pairs, share = (yield from tangent(start.common)), list[tuple[Array, Array]](), 1.0
    diagonal = at.sums["curvatures"] + 2 * penalties
    scales = 1 / np.where(diagonal > 0, diagonal, np.inf)
    for used in range(1, rounds + 1):
        step = _direction(at.gradient, pairs, scales)
        if (promise := step @ at.gradient) <= tolerance * at.objective or used == rounds:
            break
        new = yield from tangent(at.point.common - share * step)
        if new.objective > at.objective - _ARMIJO * share * promise:
            share /= 4
            continue
        moved, turned = new.point.common - at.point.common, new.gradient - at.gradient
        pairs = [*pairs[1 - _MEMORY :], (moved, turned)] if moved @ turned > 0 else pairs
        at, share = new, 1.0
    return at, used, bool(promise <= tolerance * at.objective)


def _direction(gradient: Array, pairs: list[tuple[Array, Array]], scales: Array) -> Array:
    """The two-loop recursion, from the inverse of the Hessian's diagonal."""
    shares = []
    for moved, turned in reversed(pairs):
        shares.append(moved @ gradient / (moved @ turned))
        gradient = gradient - shares[-1] * turned
    step = scales * gradient
    for moved, turned in pairs[-1:]:
        step *= moved @ turned / (turned @ (scales * turned))
    for (moved, turned), share in zip(pairs, reversed(shares), strict=True):
        step += (share - turned @ step / (moved @ turned)) * moved
    return np.asarray(step)

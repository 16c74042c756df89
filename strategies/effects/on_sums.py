"""The mixed model's effects under secure sums. Each site eliminates its own deviation."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from strategies.effects.maths import mixed
from strategies.effects.maths.pooled import Estimates, Normal
from strategies.effects.site import marginalise_robustly, measure_scores
from strategies.engine import Job, Plan, Request, State, ask
from strategies.linear import newton
from strategies.linear.basis import ROUNDING
from strategies.linear.marginal import MarginalFit, Solution
from strategies.linear.model import linear, varying_weights
from strategies.linear.path import Path
from strategies.linear.quadratics import Point, Summary


class OnSums(NamedTuple):
    solution: Solution
    normal: Normal
    estimates: Estimates
    variances: Array
    """Of each weight, between the sites."""


def mixed_on_sums(
    job: Job, pooled: State, summary: Summary, contrasts: Array, people: int, scoring: Json
) -> Plan[OnSums]:
    """Go on from the `pooled` fit and its `summary`. `scoring` has `measure_scores`' options."""
    matrix, fitted = pooled.arrays.get("basis"), varying_weights(job)
    varying = np.setdiff1d(fitted, (yield from _constant_within_sites(job, pooled, summary)))
    fit = MarginalFit(job, varying, Path.SUMS).after(pooled["common"], matrix)
    solution, dispersed = (yield from fit.plan()), job.model.family.dispersed
    if scoring["robust"] and not job.model.ridge:
        offered = newton.offered(solution.point, varying, matrix, precisions=1 / solution.variances)
        sums = (yield from ask(job, Request(measure_scores, **offered, options=scoring))).sums
        meat = mixed.corrected(sums["score_covariance"], fit.estimate, people)
        total = replace(summary.total, hessian=fit.sums["plain_hessian"])
        shared = {"fitted": solution.point.common, "fitted_precisions": 1 / solution.variances}
        fit = MarginalFit(job, varying, Path.SUMS).after(solution.point.common, matrix)
        fit = fit.on(marginalise_robustly, shared | mixed.design_effect(total, meat, people))
        dispersed, converged = False, (yield from fit.plan()).converged
        solution = solution._replace(converged=solution.converged and converged)

    found, total = fit.estimate, replace(summary.total, hessian=fit.sums["plain_hessian"])
    common = mixed.Common(total, fit.sums["total_hessian"], summary.basis, found, dispersed)
    contrasts = contrasts @ summary.basis.matrix
    estimates = common.estimates(contrasts, (yield from fit.between(common.directions(contrasts))))
    variances, stored = np.zeros(job.model.size), np.full(len(fitted), ROUNDING)
    variances[varying] = found.dispersion * found.prior.variances
    stored[np.isin(fitted, varying)] = solution.variances
    point = Point(found.point.common, np.zeros((len(job.sites), len(fitted))))
    solution = solution._replace(point=point, variances=stored)
    return OnSums(solution, common.normal, estimates, variances)


def _constant_within_sites(job: Job, pooled: State, summary: Summary) -> Plan[Array]:
    """Return the weights of the inputs that the sites' own intercepts leave nothing of."""
    nothing, places = np.empty(0, int), linear(job).places[:, :-1]
    request = newton.summary_request(job, newton.point_of(pooled), nothing, newton.WHOLE, np.inf)
    options = request.options | {"stratified": job.model.family.has_intercept}
    sums = (yield from ask(job, replace(request, options=options))).sums
    left, whole = sums["total_hessian"][0].diagonal(), summary.basis.diagonal(summary.total.hessian)
    return places[:, left[places[0]] <= 1e-9 * whole[places[0]]].ravel()

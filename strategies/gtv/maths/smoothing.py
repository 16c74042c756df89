"""The server's problem: a quadratic for each site, plus the graph's term.

It is solved by an ADMM on the edges' differences, which needs only the penalty's value and
proximal map. Under a bound on the norm, it also projects a copy of each model.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, lengths, squares, times
from strategies.gtv.maths.coupling import Coupling, Penalty, Solution, projected
from strategies.gtv.maths.graph import Graph, group_means
from strategies.gtv.maths.systems import system

_RELAXATION = 1.6  # over-relaxation, at OSQP's default
#: The stiffness of an edge whose ends have met, as a multiple of a site's. Tuned.
_FUSED = 3
#: The iteration at which stiffnesses are first set anew.
_FIRST_REVIEW = 8
#: The stiffness of the bound on a model that it does not hold, as a share of a site's. Tuned.
_SLACK = 1e-3
#: Up to so many parameters, single entries are made equal too, as `l1` needs.
_ENTRYWISE = 1000


class Quadratics(NamedTuple):
    """For each site, the function gradient' (z - point) + (z - point)' metric (z - point) / 2."""

    points: Array
    gradients: Array
    metric: Array
    """A positive number, or a positive definite matrix, for each site."""
    scale: float
    """Its typical size."""


def smooth(
    coupling: Coupling, sites: Quadratics, start: Solution, accuracy: float, iterations: int
) -> Solution:
    """Minimise the quadratics plus the coupling, to about `accuracy` in that objective."""
    graph, penalty, (models, duals) = coupling.graph, coupling.penalty, start
    right = np.asarray(times(sites.metric, sites.points) - sites.gradients, models.dtype)
    differences, ceiling, review = coupling.incidence @ models, _FUSED * sites.scale, 0
    edges, size = len(graph.edges), models.shape[1]
    # `sigma` is ADMM's penalty for each edge, and `scaled` the dual variables divided by it.
    sigma, scaled = np.ones((), models.dtype), duals
    for iteration in range(iterations):
        if iteration == review:  # ever more rarely, so that the iteration converges
            review, duals = max(2 * review, _FIRST_REVIEW), sigma * scaled
            stiffness = secants(penalty, coupling.strengths, differences[:edges], ceiling)
            metric, holds = sites.metric, lengths(duals[edges:])
            if coupling.radius:  # a Lagrange multiplier is the bound's curvature along the sphere
                holds = np.where(
                    holds, holds / coupling.radius + ceiling / _FUSED, _SLACK * sites.scale
                )
                metric = metric + np.multiply.outer(holds, np.eye(size) if metric.ndim > 1 else 1)
            solve = system(graph, stiffness, metric, models)
            sigma = np.append(stiffness, holds).astype(models.dtype)[:, None]
            scaled = duals / sigma
        models = solve(right + coupling.divergence @ (sigma * (differences - scaled)), models)
        mismatch = coupling.incidence @ models - differences
        wanted = differences + _RELAXATION * mismatch + scaled
        before, differences = differences, coupling.prox(wanted, stiffness)
        scaled, moved = wanted - differences, sigma * (differences - before)
        primal_residual = float(np.vdot(sigma * mismatch, mismatch))
        dual_residual = float(np.vdot(moved, moved)) / sites.scale
        if primal_residual + dual_residual <= accuracy:
            break
        if iteration + 1 == review and primal_residual > 100 * dual_residual:
            ceiling *= 10  # long chains of equal models agree slowly
    models = equalised(graph, models, differences[:edges])
    return Solution(projected(models, coupling.radius), sigma * scaled)


def secants(penalty: Penalty, strengths: Array, differences: Array, ceiling: float) -> Array:
    """Return each edge's secant curvature: its penalty's mean curvature up to its difference."""
    values = 2 * penalty.value(differences, strengths).astype(float)
    spans = squares(differences).astype(float)
    soft = (values > 0) & (values < ceiling * spans)
    return np.asarray(np.divide(values, spans, out=np.full(len(spans), ceiling), where=soft))


def equalised(graph: Graph, models: Array, differences: Array) -> Array:
    """Make entries equal whose `differences` vanish. With a large alpha, rounding would cost."""
    fused = abs(differences) <= np.finfo(models.dtype).eps * abs(models).max(axis=0)
    whole, size = fused.min(axis=1), models.shape[1]
    if size > _ENTRYWISE or np.count_nonzero(fused) == size * np.count_nonzero(whole):
        parts = graph.keeping(whole).components
        return group_means(models, parts)[parts] if whole.any() else models
    edges, columns = np.nonzero(fused)
    entries = Graph(models.size, graph.edges[edges] * size + columns[:, None], np.ones(len(edges)))
    means = group_means(models.reshape(-1, 1), entries.components)
    return means[entries.components].reshape(models.shape)

"""How far a solution is from the optimum, by what the sites last said of their objectives.

A site's tangent, with the least and the most that its objective can bend, gives a parabola below
that objective and one above. Neither depends on when or where the tangent was taken. So the
certificate needs no exchange of its own, and no round in which every site answers.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots, lengths, squares, times
from strategies.gtv.maths.coupling import Coupling, Solution
from strategies.gtv.maths.metric import Metric


class Tangents(NamedTuple):
    points: Array
    values: Array
    gradients: Array
    errors: Array
    """How far each slope may be from the gradient."""


class Bends(NamedTuple):
    """Bounds on the eigenvalues of each site's Hessian, at any weights. Both are 0 without rows."""

    floors: Array
    ceilings: Array
    nothing: float
    """An objective below this counts as zero."""

    @property
    def certifiable(self) -> bool:
        return bool(self.floors[self.ceilings > 0].all())


def objective(coupling: Coupling, models: Array, tangents: Tangents, ceilings: Array) -> float:
    """Bound the objective at `models` from above."""
    offsets = models - tangents.points
    rise = dots(tangents.gradients, offsets) + _doubt(offsets, tangents, ceilings)
    return float(np.sum(tangents.values + rise)) + coupling.value(models)


def gap(coupling: Coupling, solution: Solution, tangents: Tangents, bends: Bends) -> float:
    """Bound (objective - minimum) / objective, by weak duality at the solution's duals."""
    models, labelled = solution.models, bends.ceilings > 0
    upper = max(objective(coupling, models, tangents, bends.ceilings), bends.nothing)
    offsets = models - tangents.points
    unbalanced = tangents.gradients + coupling.graph.divergence @ solution.duals
    above = dots(unbalanced, offsets) + _doubt(offsets, tangents, bends.ceilings)
    below = (lengths(unbalanced) + tangents.errors)[labelled] ** 2 / (2 * bends.floors[labelled])
    known = coupling.slack(solution) + max(float(np.sum(above[labelled] + below)), 0)
    # A site without rows has no parabola. But at some optimum, it lies in the box around the
    # others, and strong convexity says how far those are from theirs. Each bound gives a better.
    total, loose = upper, np.abs(unbalanced[~labelled]).sum(axis=0)
    for _ in range(5):
        reach = np.sqrt(2 * total / bends.floors[labelled].min(initial=np.inf))
        total = min(total, known + float(loose @ (np.ptp(models, axis=0) + reach)))
    return total / upper


def residual(
    coupling: Coupling, solution: Solution, tangents: Tangents, bend: float, shape: Metric | None
) -> float:
    """Return how far the conditions of a stationary point fail, relative to the models' size.

    With a `shape`, lengths are those in which the objectives bend alike in all directions.
    """

    def size(rows: Array, exponent: float = 0.5) -> float:
        return float(np.linalg.norm(times(shape.power(exponent), rows) if shape else rows))

    (models, duals), graph = solution, coupling.graph
    unbalanced = size(tangents.gradients + graph.divergence @ duals, -0.5)
    unbalanced += float(np.linalg.norm(tangents.errors))
    differences = graph.incidence @ models
    thresholds = (coupling.strengths / bend).astype(models.dtype)
    strain = differences - coupling.penalty.prox(differences + duals / bend, thresholds)
    worst = max(size(models - tangents.points), unbalanced / bend, float(np.linalg.norm(strain)))
    return worst / (size(models) or 1)


def _doubt(offsets: Array, tangents: Tangents, ceilings: Array) -> Array:
    """Return the most by which each objective can exceed its tangent."""
    return np.asarray(tangents.errors * lengths(offsets) + ceilings / 2 * squares(offsets))

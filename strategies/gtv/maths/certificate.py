"""How far a solution is from the optimum, by what the sites last said of their objectives.

A site's tangent, with bounds on its Hessian's eigenvalues, gives a quadratic below the objective
and one above. Neither depends on when or where the tangent was taken. So the certificate needs no
exchange of its own, and no round in which every site answers.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots, lengths, squares, times
from strategies.gtv.maths.coupling import Coupling, Solution
from strategies.gtv.maths.systems import Metric


class Tangents(NamedTuple):
    points: Array
    values: Array
    gradients: Array
    errors: Array
    """How far each of those may be from the true gradient."""


class CurvatureBounds(NamedTuple):
    """Bounds on the eigenvalues of each site's Hessian, at any weights. Both are 0 without rows."""

    least: Array
    """The constant of strong convexity."""
    most: Array
    """The gradient's Lipschitz constant."""
    nothing: float
    """An objective below this counts as zero."""

    @property
    def certifiable(self) -> bool:
        return bool(self.least[self.most > 0].all())


def objective(coupling: Coupling, models: Array, tangents: Tangents, most: Array) -> float:
    """Bound the objective at `models` from above."""
    offsets = models - tangents.points
    rise = dots(tangents.gradients, offsets) + _doubt(offsets, tangents, most)
    return float(np.sum(tangents.values + rise)) + coupling.value(models)


def gap(
    coupling: Coupling, solution: Solution, tangents: Tangents, bounds: CurvatureBounds
) -> float:
    """Bound (objective - minimum) / objective, by weak duality at the solution's duals."""
    models, labelled = solution.models, bounds.most > 0
    upper = max(objective(coupling, models, tangents, bounds.most), bounds.nothing)
    offsets = models - tangents.points
    unbalanced = tangents.gradients + coupling.graph.divergence @ solution.duals
    above = dots(unbalanced, offsets) * labelled + _doubt(offsets, tangents, bounds.most)
    below = (lengths(unbalanced) + tangents.errors)[labelled] ** 2 / (2 * bounds.least[labelled])
    known = coupling.slack(solution) + max(float(above.sum() + below.sum()), 0)
    # A site without rows has no such quadratic. But at some optimum, it lies in the box around the
    # others, and strong convexity says how far those are from theirs. Each bound gives a better.
    total, loose = upper, np.abs(unbalanced[~labelled]).sum(axis=0)
    for _ in range(5):
        reach = np.sqrt(2 * total / bounds.least[labelled].min(initial=np.inf))
        total = min(total, known + float(loose @ (np.ptp(models, axis=0) + reach)))
    return total / upper


def residual(
    coupling: Coupling, solution: Solution, tangents: Tangents, scale: float, shape: Metric | None
) -> float:
    """Return how far the conditions of a stationary point fail, relative to the models' size.

    `scale` is the typical curvature. With a `shape`, lengths are those in which it is uniform.
    """

    def size(rows: Array, exponent: float = 0.5) -> float:
        return float(np.linalg.norm(times(shape.power(exponent), rows) if shape else rows))

    (models, duals), graph = solution, coupling.graph
    unbalanced = size(tangents.gradients + graph.divergence @ duals, -0.5)
    unbalanced += float(np.linalg.norm(tangents.errors))
    differences = graph.incidence @ models
    thresholds = (coupling.strengths / scale).astype(models.dtype)
    strain = differences - coupling.penalty.prox(differences + duals / scale, thresholds)
    worst = max(size(models - tangents.points), unbalanced / scale, float(np.linalg.norm(strain)))
    return worst / (size(models) or 1)


def _doubt(offsets: Array, tangents: Tangents, most: Array) -> Array:
    """Return the most by which each objective can exceed its tangent."""
    return np.asarray(tangents.errors * lengths(offsets) + most / 2 * squares(offsets))

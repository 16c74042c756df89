"""How far a solution is from the optimum, by what the sites last said of their objectives.

A site's tangent, with bounds on its Hessian's eigenvalues, gives a quadratic below the objective
and one above. Neither depends on when or where the tangent was taken. So the certificate needs no
exchange of its own, and no round in which every site answers.

Cross-entropy is not strongly convex in its intercepts, which have no ridge. Their curvature at the
tangent's point stands in for that. A classifier's gap is therefore 1 until the slope in every
site's intercepts is below that curvature.
"""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots, lengths, squares, times
from strategies.gtv.maths.coupling import Coupling, Solution
from strategies.gtv.maths.systems import Metric


class Tangents(NamedTuple):
    """Each site's last reported value and gradient of its objective, and where it took them."""

    points: Array
    values: Array
    gradients: Array
    errors: Array
    """How far each of those may be from the true gradient."""
    curvatures: Array
    """The least curvature in the intercepts at each point, where the bounds leave those out."""


class CurvatureBounds(NamedTuple):
    """Bounds on the eigenvalues of each site's Hessian, at any weights. Both are 0 without rows."""

    convexity: Array
    """The constant of strong convexity."""
    smoothness: Array
    """The gradient's Lipschitz constant."""
    negligible: float
    """An objective below this counts as zero."""
    intercepts: int = 0
    """So many last entries are cross-entropy's intercepts, for which `convexity` does not hold."""

    @property
    def certifiable(self) -> bool:
        return bool(self.convexity[self.smoothness > 0].all())


def objective(coupling: Coupling, models: Array, tangents: Tangents, smoothness: Array) -> float:
    """Bound the objective at `models` from above."""
    offsets = models - tangents.points
    rise = dots(tangents.gradients, offsets) + _most_excess(offsets, tangents, smoothness)
    return float(np.sum(tangents.values + rise)) + coupling.value(models)


def gap(
    coupling: Coupling, solution: Solution, tangents: Tangents, bounds: CurvatureBounds
) -> float:
    """Bound (objective - minimum) / objective, by weak duality at the solution's duals."""
    models, smoothness, labelled = solution.models, bounds.smoothness, bounds.smoothness > 0
    upper = max(objective(coupling, models, tangents, smoothness), bounds.negligible)
    offsets = models - tangents.points
    forces = coupling.divergence @ solution.duals
    unbalanced = tangents.gradients + forces
    # What no curvature holds in check is `loose`: a force on an entry whose optimum is only known
    # to lie within a box. The box grows with the other sites' distances, as their errors do.
    loose = np.abs(unbalanced[~labelled]).sum(axis=0)
    corners = np.concatenate([models, tangents.points[labelled]])
    if coupling.radius:  # clipping a model to a box keeps it within the bound if the box holds 0
        corners = np.pad(corners, ((0, 1), (0, 0)))
    boxed, errors = float(loose @ np.ptp(corners, axis=0)), np.linalg.norm(loose) + tangents.errors
    if (free := bounds.intercepts) > 1:
        # Softmax ignores a shift of a site's intercepts. Shifts that close the gaps between the
        # sites' ranges lower every penalty, so at some optimum those ranges overlap and contain 0.
        flat = float(np.abs(forces[labelled, -free:].sum(axis=1)).sum())
        unbalanced[:, -free:] -= unbalanced[:, -free:].mean(axis=1, keepdims=True)
        if (flat := flat + float(loose[-free:].sum())) > 0:
            span = np.ptp(tangents.points[labelled, -free:], axis=1).sum()
            boxed += flat * float(span + np.abs(models[:, -free:]).max())
            errors = errors + 2**0.5 * flat
    above = dots(unbalanced, offsets) * labelled + _most_excess(offsets, tangents, smoothness)
    some = CurvatureBounds(bounds.convexity[labelled], smoothness[labelled], 0, free)
    below = _most_decrease(
        unbalanced[labelled], errors[labelled], tangents.curvatures[labelled], some
    )
    total = coupling.slack(solution) + max(float(above.sum() + below.sum()), 0) + boxed
    return min(total, upper) / upper


def _most_decrease(
    slopes: Array, errors: Array, curvatures: Array, bounds: CurvatureBounds
) -> Array:
    """Bound how far each objective, tilted to these slopes, falls below its tangent's point."""
    if not (free := bounds.intercepts):
        return np.asarray((lengths(slopes) + errors) ** 2 / (2 * bounds.convexity))
    # First move the intercepts alone to their optimum. Over a distance t, their curvature keeps
    # exp(-rate * t) of itself: the generalised self-concordance of cross-entropy.
    slope, rate = lengths(slopes[:, -free:]) + errors, 1 if free == 1 else 2**0.5
    if (rate * slope >= curvatures).any():
        return np.full(len(slopes), np.inf)
    work = slope * -np.log1p(-rate * slope / curvatures) / rate
    # By cocoercivity, that changes the weights' slopes by at most the root. The ridge holds those.
    rest = lengths(slopes[:, :-free]) + errors + np.sqrt(bounds.smoothness * work)
    return np.asarray(work / 2 + rest**2 / (2 * bounds.convexity))


def residual(
    coupling: Coupling, solution: Solution, tangents: Tangents, scale: float, shape: Metric | None
) -> float:
    """Return how far the conditions of a stationary point fail, relative to the models' size.

    `scale` is the typical curvature. With a `shape`, lengths are those in which it is uniform.
    """

    def size(rows: Array, exponent: float = 0.5) -> float:
        return float(np.linalg.norm(times(shape.power(exponent), rows) if shape else rows))

    models, duals = solution
    unbalanced = size(tangents.gradients + coupling.divergence @ duals, -0.5)
    unbalanced += float(np.linalg.norm(tangents.errors))
    differences = coupling.incidence @ models
    strain = differences - coupling.prox(differences + duals / scale, scale)
    worst = max(size(models - tangents.points), unbalanced / scale, float(np.linalg.norm(strain)))
    return worst / (size(models) or 1)


def _most_excess(offsets: Array, tangents: Tangents, smoothness: Array) -> Array:
    """Return the most by which each objective can exceed its tangent."""
    return np.asarray(tangents.errors * lengths(offsets) + smoothness / 2 * squares(offsets))

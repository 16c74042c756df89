"""Models for sites whose neighbours' models are given."""

from collections.abc import Callable

import numpy as np

from base.arrays import Array, lengths, squares
from strategies.gtv.maths.coupling import Coupling, Penalty, projected
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.smoothing import Quadratics, secants, smooth

#: A given model is held this many times as firmly as an edge pulls, and a free one as loosely.
_FIRM = 1e9
_ACCURACY = 1e-14
#: Numbers to work through, and the least and most iterations.
_WORK = 1e8
_ITERATIONS = 10, 1000


def interpolate(
    graph: Graph, penalty: Penalty, models: Array, given: Array, radius: float = 0
) -> Array:
    """Choose the other models so that the graph's term is least: a weighted mean, or a median.

    One that no path leads to from a given model gets their mean.
    """
    if given.all() or not given.any():
        return models
    models = np.where(reached(graph, given)[:, None], models, models[given].mean(axis=0))
    coupling = Coupling(graph.keeping(~given[graph.edges].min(axis=1)), penalty, 1.0, radius)
    if not (before := coupling.value(models)):
        return models
    spans = squares(coupling.graph.incidence @ models)
    scale = before / float(spans.sum())
    metric = np.where(given, _FIRM * scale, scale / _FIRM)
    iterations = int(np.clip(_WORK / (len(spans) * models.shape[1]), *_ITERATIONS))
    wide = models.astype(float)
    sites = Quadratics(wide, np.zeros_like(wide), metric, scale)
    found = smooth(coupling, sites, coupling.at_rest(wide), _ACCURACY * before, iterations).models
    found = np.where(given[:, None], models, found.astype(models.dtype))
    return found if coupling.value(found) < before else models


def reached(graph: Graph, given: Array) -> Array:
    """Return a mask of the sites to which a path leads from a `given` one."""
    return np.isin(graph.components, graph.components[given])


def fit_to_fixed_neighbours(
    prox: Callable[[Array, Array, Array], Array],
    anchors: Array,
    penalty: Penalty,
    strengths: Array,
    scale: float,
    start: Array,
    iterations: int,
    radius: float = 0,
) -> Array:
    """Minimise each site's objective + sum_j strength_j * phi(w - anchor_j), as `smooth` would.

    `anchors` is (sites, neighbours, size), `prox(centres, pulls, starts)` the objectives', and
    `scale` their typical curvature. A `radius` bounds the norm of w.
    """
    sites, strengths = len(anchors), strengths.ravel()
    anchors, owners = anchors.reshape(len(strengths), -1), np.arange(sites).repeat(anchors.shape[1])

    def by_site(edges: Array) -> Array:
        return np.asarray(edges.reshape(sites, -1, edges.shape[1]).sum(axis=1))

    weights, differences = start, start[owners] - anchors
    duals, ceiling = np.zeros_like(differences), scale
    # The bound holds w to a copy that is `inside` it, with a stiffness and a dual variable.
    inside, hold, force = start, scale if radius else 0, np.zeros_like(start)
    for iteration in range(iterations):
        if iteration.bit_count() <= 1:  # ever more rarely, and firmer
            ceiling *= 1.5
            sigma = secants(penalty, strengths, differences, ceiling)[:, None]
            holds = hold + lengths(force)[:, None] / (radius or 1)
            pulls = by_site(sigma) + holds
        centres = (
            by_site(sigma * (anchors + differences) - duals) + holds * inside - force
        ) / pulls
        weights = prox(centres.astype(start.dtype), pulls[:, 0], weights)
        mismatch = weights[owners] - anchors - differences
        wanted = differences + mismatch + duals / sigma
        differences = penalty.prox(wanted, strengths / sigma[:, 0])
        duals = sigma * (wanted - differences)
        moved = 0
        if radius:
            before, inside = inside, projected(weights + force / holds, radius)
            force, moved = force + holds * (weights - inside), abs(weights - before).max()
        if max(abs(mismatch).max(), moved) <= 1e-12 * abs(weights).max():
            break
    return projected(weights, radius)

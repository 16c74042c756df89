"""Choosing the groups.

The alpha that predicts best seldom fuses them: a penalty strong enough for that also draws the
groups towards each other. So the path only proposes partitions. Each gets a model per group, free
of the penalty, and those are validated.
"""

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Plan
from strategies.gtv.maths import partitions
from strategies.gtv.maths.graph import group_means
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.search import Path, validated

#: The most partitions to refit; the coarsest are kept.
_MOST = 12  # a budget
_MOST_FOR_NETWORKS = 3  # a budget


def of_solution(fitting: Fitting, models: Array) -> Array:
    """Group the sites whose models are equal or, where the fit makes none equal, close."""
    fusing = fitting.losses.exact and fitting.job.settings.gtv.penalty != "squared"
    cut = partitions.fused if fusing else partitions.separated
    return cut(fitting.graph, models, fitting.resolution(models))


def choose_groups(fitting: Fitting, path: Path) -> Plan[tuple[Array, list[Json]]]:
    """Return the fewest groups that validate about as well as any, and the evidence."""
    sites, best = fitting.graph.sites, path.solved[path.best].models
    if path.validation is None:
        return of_solution(fitting, best), []
    proposed = _proposals(fitting, path)
    starts = [group_means(best, groups)[groups] for groups in proposed]
    refits = yield from fitting.explore("refit groups", [*map(fitting.tying, proposed)], starts)
    candidates = [np.zeros(sites, int), *proposed, np.arange(sites)]
    models = [one.models for one in (path.solved[-1], *refits, path.solved[0])]
    if (validation := (yield from validated(fitting, models))) is None:
        return of_solution(fitting, best), []
    counts = np.array([groups.max() + 1 for groups in candidates])
    order = np.lexsort((validation.losses, counts))
    evidence = [
        {"groups": int(counts[at]), "validation_loss": float(validation.losses[at])} for at in order
    ]
    return candidates[validation.simplest(order)], evidence


def _proposals(fitting: Fitting, path: Path) -> list[Array]:
    """Return the distinct partitions that the path's solutions suggest, the coarsest first."""
    graph, most = fitting.graph, _MOST if fitting.losses.exact else _MOST_FOR_NETWORKS
    found = [graph.components] + [
        cut(graph, one.models, fitting.resolution(one.models))
        for one in path.solved[1:-1]
        for cut in (partitions.fused, partitions.separated)
    ]
    distinct = {groups.astype(int).tobytes(): groups for groups in found}.values()
    proper = [groups for groups in distinct if 0 < groups.max() < graph.sites - 1]
    return sorted(proper, key=np.max)[:most]

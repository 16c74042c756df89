"""Choosing alpha and the groups on validation rows, along the path from local to global models."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Plan, Request, ask
from strategies.gtv.maths import partitions
from strategies.gtv.maths.graph import group_means
from strategies.gtv.server.fitting import Fitting, Solved
from strategies.gtv.site.solving import validate
from strategies.linear.summaries import paired
from strategies.shared.search import rank

#: The alphas to try, in half decades from the one at which the penalty and the losses have about
#: equal curvature. Each site alone, and one model for all, are always tried too.
_LADDER = range(-4, 6)  # a budget
#: The most further steps at each end, which unscaled inputs need.
_MOST_MORE = 5
#: Each of a network's candidates costs as much as a whole fit.
_NETWORK_LADDER = range(-2, 3, 2)  # a budget
#: Losses that differ by less than this share do so by rounding.
_SAME_LOSS = 1e-6
#: The most partitions to refit; the coarsest are kept.
_PARTITIONS = 12  # a budget
_NETWORK_PARTITIONS = 3  # a budget


class Validation(NamedTuple):
    """The candidates' validation losses, over all sites' rows, since one site's are too few."""

    losses: Array
    """Each candidate's mean."""
    covariance: Array
    """Of those means."""

    @property
    def best(self) -> int:
        """The candidate with the lowest loss. Of equals, the later one wins."""
        return len(self.losses) - 1 - rank(self.losses[::-1], _SAME_LOSS)[0]

    def simplest(self, order: Array) -> int:
        """Return the first candidate in `order` within one paired standard error of the best."""
        best, variances = self.best, self.covariance.diagonal()
        errors = np.sqrt(np.maximum(variances + variances[best] - 2 * self.covariance[best], 0))
        return int(order[rank(self.losses[order], _SAME_LOSS, errors[order])[0]])


def validated(fitting: Fitting, candidates: Sequence[Array]) -> Plan[Validation | None]:
    """Return nothing if no site that answered has a validation row."""
    job, each = fitting.job, {"candidates": np.stack(candidates, axis=1)}
    if held_out := fitting.losses.validation:
        best = np.argmin([held_out.at(models).sum() for models in candidates])
        totals, covariances = paired(
            job, held_out, each["candidates"], np.full(len(job.sites), best)
        )
        count = held_out.rows.sum()
        means = np.maximum(totals.sum(axis=0), 0) / max(count, 1)
        return Validation(means, covariances.sum(axis=0) / count**2) if count else None
    request = Request(validate, each=each, options={"count": len(candidates)})
    if not (sums := (yield from ask(job, request)).sums):
        return None
    rows, means = float(sums["rows"]), sums["losses"] / sums["rows"]
    return Validation(means, (sums["products"] / rows - np.outer(means, means)) / max(rows - 1, 1))


class Path(NamedTuple):
    """The solutions for a sequence of alphas, and the best among them."""

    alphas: list[float]
    """Rising from 0, which is each site alone, to infinity, which is one model for all."""
    solved: list[Solved]
    validation: Validation | None
    best: int


def walk(fitting: Fitting) -> Plan[Path]:
    """Fit every candidate on the training rows, side by side, and validate them."""
    middle = round(2 * np.log10(fitting.balance))
    ladder = _LADDER if fitting.losses.exact else _NETWORK_LADDER
    # With unscaled inputs, each direction has a balance of its own.
    more = min(round(np.log10(fitting.losses.unevenness)), _MOST_MORE)
    ladder = range(ladder.start - more, ladder.stop + more, ladder.step)
    halves = [middle + step for step in ladder if len(fitting.graph.edges)]
    alphas = [0, *(float(f"{3 if x % 2 else 1}e{x // 2}") for x in halves), np.inf]  # 0.3, 1, 3
    solved = yield from fitting.explore("try alphas", [*map(fitting.coupling, alphas)])
    validation = yield from validated(fitting, [one.models for one in solved])
    balanced = int(np.argmin(abs(np.array(alphas) - fitting.balance)))
    return Path(alphas, solved, validation, validation.best if validation else balanced)


def of_solution(fitting: Fitting, models: Array) -> Array:
    """Group the sites whose models are equal or, where the fit makes none equal, close."""
    fusing = fitting.losses.exact and fitting.job.settings.gtv.penalty != "squared"
    cut = partitions.fused if fusing else partitions.separated
    return cut(fitting.graph, models, fitting.resolution(models))


def choose_groups(fitting: Fitting, path: Path) -> Plan[tuple[Array, list[Json]]]:
    """Return the fewest groups that validate about as well as any, and the evidence.

    The alpha that predicts best seldom fuses them: a penalty strong enough for that also draws the
    groups towards each other. So the path only proposes partitions. Each gets a model per group,
    free of the penalty, and those are validated.
    """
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
    graph, most = fitting.graph, _PARTITIONS if fitting.losses.exact else _NETWORK_PARTITIONS
    found = [graph.components] + [
        cut(graph, one.models, fitting.resolution(one.models))
        for one in path.solved[1:-1]
        for cut in (partitions.fused, partitions.separated)
    ]
    distinct = {groups.astype(int).tobytes(): groups for groups in found}.values()
    proper = [groups for groups in distinct if 0 < groups.max() < graph.sites - 1]
    return sorted(proper, key=np.max)[:most]

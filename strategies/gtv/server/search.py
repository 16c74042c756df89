"""The path from personal models through clustered ones to a global one, and its validation."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.engine import Plan, Request, ask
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
    if held := fitting.losses.validation:
        best = np.argmin([held.at(models).sum() for models in candidates])
        totals, covariances = paired(job, held, each["candidates"], np.full(len(job.sites), best))
        count = held.rows.sum()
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
    middle = round(2 * math.log10(fitting.balance))
    ladder = _LADDER if fitting.losses.exact else _NETWORK_LADDER
    # With unscaled inputs, each direction has a balance of its own.
    more = min(round(math.log10(fitting.losses.unevenness)), _MOST_MORE)
    ladder = range(ladder.start - more, ladder.stop + more, ladder.step)
    halves = [middle + step for step in ladder if len(fitting.graph.edges)]
    alphas = [0, *(float(f"{3 if x % 2 else 1}e{x // 2}") for x in halves), math.inf]  # 0.3, 1, 3
    solved = yield from fitting.explore("try alphas", [*map(fitting.coupling, alphas)])
    validation = yield from validated(fitting, [one.models for one in solved])
    balanced = int(np.argmin(abs(np.array(alphas) - fitting.balance)))
    return Path(alphas, solved, validation, validation.best if validation else balanced)

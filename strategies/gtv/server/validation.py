"""Comparing candidates, each a model for every site, on the validation rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.engine.contract import Job, Plan, Request, ask
from strategies.gtv.site.solving import validate


class Validation(NamedTuple):
    """All sites' rows decide together: one site's are too few."""

    losses: Array
    """Each candidate's mean."""
    covariance: Array
    """Of those means."""

    @property
    def best(self) -> int:
        """Rounding must not decide between equals, so the later one wins."""
        return int(np.flatnonzero(self.losses <= self.losses.min() * (1 + 1e-6))[-1])

    def as_good(self, errors: float) -> Array:
        """Mark the candidates within so many standard errors of the best, row against row."""
        best, own = self.best, self.covariance.diagonal()
        variances = np.maximum(own + own[best] - 2 * self.covariance[best], 0)
        return np.asarray(self.losses <= self.losses[best] + errors * np.sqrt(variances))


def validated(job: Job, candidates: Sequence[Array]) -> Plan[Validation | None]:
    """Return nothing if no site that answered has a validation row."""
    count = len(candidates)
    request = Request(
        validate,
        each={"candidates": np.stack(candidates, axis=1)},
        sums={"losses": (count,), "products": (count, count), "rows": ()},
    )
    if not (sums := (yield from ask(job, request)).sums):
        return None
    rows, means = float(sums["rows"]), sums["losses"] / sums["rows"]
    return Validation(means, (sums["products"] / rows - np.outer(means, means)) / max(rows - 1, 1))

"""Comparing candidates, each a model for every site, on the validation rows."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from strategies.engine import Job, Plan, Request, ask
from strategies.gtv.site.solving import validate
from strategies.shared.search import rank

#: Losses that differ by less than this share do so by rounding.
_SAME_LOSS = 1e-6


class Validation(NamedTuple):
    """All sites' rows decide together: one site's are too few."""

    losses: Array
    """Each candidate's mean."""
    covariance: Array
    """Of those means."""

    @property
    def best(self) -> int:
        """Of equals, the later one wins."""
        return len(self.losses) - 1 - rank(self.losses[::-1], _SAME_LOSS)[0]

    def simplest(self, order: Array) -> int:
        """The one-standard-error rule: the first in `order` that is as good, row against row."""
        best, variances = self.best, self.covariance.diagonal()
        errors = np.sqrt(np.maximum(variances + variances[best] - 2 * self.covariance[best], 0))
        return int(order[rank(self.losses[order], _SAME_LOSS, errors[order])[0]])


def validated(job: Job, candidates: Sequence[Array]) -> Plan[Validation | None]:
    """Return nothing if no site that answered has a validation row."""
    each = {"candidates": np.stack(candidates, axis=1)}
    request = Request(validate, each=each, options={"count": len(candidates)})
    if not (sums := (yield from ask(job, request)).sums):
        return None
    rows, means = float(sums["rows"]), sums["losses"] / sums["rows"]
    return Validation(means, (sums["products"] / rows - np.outer(means, means)) / max(rows - 1, 1))

"""Cross-validating the candidates at the sites: for networks, and without summaries."""

import math
from collections.abc import Collection
from dataclasses import replace

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from models.linear.model import Linear
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.selection.auto import site
from strategies.selection.auto.candidates import (
    CANDIDATES,
    ENOUGH,
    Candidate,
    Selected,
    candidates_for,
)
from strategies.shared.scoring import offer

#: A site with so many validation rows counts half as much as a large one. Rule of thumb.
_FEW = 3


class Selection(Procedure[Selected]):
    """All sites' rows make one choice together: a site's own would mostly choose noise."""

    name = "auto"

    def __init__(self, federation: Federation, job: Job, rows: int) -> None:
        super().__init__(federation, job)
        # A network costs too much to fit for several folds, and rules have seen all but the first.
        linear, split = isinstance(job.model, Linear) and not job.schema.rules, job.schema.split
        wanted = math.ceil(ENOUGH / (rows * (split.validation or 0.2)))
        self._folds = min(wanted, split.folds) if linear else 1
        self._candidates = [one for name in CANDIDATES for one in candidates_for(name, job)]

    def plan(self) -> Plan[Selected]:
        folds = yield from self._usable_folds()
        if not folds:
            return unvalidated(self.federation, CANDIDATES)
        plans = [self._on_fold(one, fold) for one in self._candidates for fold in folds]
        ends = yield from together(self.job, "cross-validate", plans)
        by_fold = np.reshape(ends, (-1, len(folds), 2, len(self.job.sites)))
        totals, rows = by_fold.sum(axis=1).swapaxes(0, 1)
        # A site that missed an exchange must not flatter the candidates that it did not score.
        counts = np.where((rows == rows[0]).all(axis=0), rows[0], 0)
        if not counts.any():
            raise FedkinError("No site answered for all of strategy=auto's candidates. Run again.")
        means = totals / np.maximum(counts, 1)
        scores = self.job.model.family.as_headline(means)
        means = np.average(scores, axis=1, weights=counts / (counts + _FEW))
        return Selected.by(self._candidates, means, len(folds), int(counts.sum()))

    def _usable_folds(self) -> Plan[list[int]]:
        request = Request(site.count_rows, options={"folds": self._folds})
        rows = (yield from ask(self.job, request)).own["rows"].sum(axis=0)
        return [fold for fold in range(self._folds) if rows[fold].all()]

    def _on_fold(self, candidate: Candidate, fold: int) -> Plan[Array]:
        """Return each site's total loss on the fold, and its rows there."""
        job = self.job.varied({"settings": candidate.settings, "fold": fold})
        method = CANDIDATES[candidate.strategy](replace(self.federation, muted=True), job)
        fit = yield from method.fit()
        replies = yield from ask(job, Request(site.validate, **offer(fit)))
        return np.array([replies.over(name, np.zeros(len(job.sites))) for name in ("loss", "rows")])


def unvalidated(federation: Federation, names: Collection[str]) -> Selected:
    federation.warn(
        "Too few labelled rows are left to compare methods on, so strategy=auto takes "
        f"{next(iter(names))}. Add rows, or lower data.test."
    )
    return Selected.of([Candidate(name, {}) for name in names])

"""Cross-validating the candidates side by side, and ranking them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from models.linear.model import Linear
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.selection.auto import site
from strategies.shared.scoring import offer
from strategies.shared.search import rank

#: Of equals, the first wins.
CANDIDATES = {method.name: method for method in (FedAvg, IFCA, FineTune, GTVMin, Local)}
_RIDGES = 0.001, 0.01, 0.1  # in decades from the default
#: A site alone has the fewest rows. Unless it does its best, sharing looks too good. Tuned.
_RIDGES_ALONE = 0.001, 0.01, 0.03, 0.1, 0.3, 1.0
#: Further folds are validated on until they hold about so many rows. Rule of thumb.
_ENOUGH = 1000
#: A site with so many validation rows counts half as much as a large one. Rule of thumb.
_FEW = 3


@dataclass(frozen=True)
class Candidate:
    strategy: str
    settings: Json
    validation_loss: float | None = None


@dataclass(frozen=True)
class Selected:
    """`auto` in result.json."""

    strategy: str
    settings: Json
    folds: int
    rows: int
    """Those that were validated on."""
    evidence: list[Candidate]
    """The best first."""

    @classmethod
    def of(cls, ranked: list[Candidate], folds: int = 0, rows: int = 0) -> "Selected":
        return cls(ranked[0].strategy, ranked[0].settings, folds, rows, ranked)

    def settings_of(self, strategy: str) -> Json:
        return next((one.settings for one in self.evidence if one.strategy == strategy), {})


class Selection(Procedure[Selected]):
    """All sites' rows make one choice together: a site's own would mostly choose noise."""

    name = "auto"

    def __init__(self, federation: Federation, job: Job, rows: int) -> None:
        super().__init__(federation, job)
        # A network costs too much to fit for several folds.
        linear, split = isinstance(job.model, Linear), job.schema.split
        wanted = math.ceil(_ENOUGH / (rows * (split.validation or 0.2)))
        self._folds = min(wanted, split.folds) if linear else 1
        self._candidates = [Candidate(x, some) for x in CANDIDATES for some in _settings(x, job)]

    def plan(self) -> Plan[Selected]:
        folds = yield from self._usable_folds()
        if not folds:
            self.federation.warn(
                "Too few labelled rows are left to compare methods on, so strategy=auto takes "
                f"{next(iter(CANDIDATES))}. Add rows, or lower data.test."
            )
            return Selected.of([Candidate(name, {}) for name in CANDIDATES])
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
        losses = [float(f"{loss:.6g}") for loss in means]  # rounding must not decide between equals
        ranked = [replace(self._candidates[at], validation_loss=losses[at]) for at in rank(losses)]
        return Selected.of(ranked, len(folds), int(counts.sum()))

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


def _settings(strategy: str, job: Job) -> list[Json]:
    """Return the settings to try. What the user has changed stays as it is."""
    changed, choices = job.settings.changed(), dict[str, Sequence[Any]]()
    if isinstance(job.model, Linear) and "model.ridge" not in changed:
        choices["model.ridge"] = _RIDGES_ALONE if strategy == Local.name else _RIDGES
    if isinstance(job.model, Linear) and strategy == GTVMin.name and "gtv.penalty" not in changed:
        choices["gtv.penalty"] = "l2", "squared"
    return [dict(zip(choices, values, strict=True)) for values in product(*choices.values())]

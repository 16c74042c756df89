"""Rehearsing the candidates side by side, and ranking them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from models.linear.model import Linear
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.engine.contract import Job, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.engine.together import together
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.selection.auto import site
from strategies.shared.method import Method
from strategies.shared.scoring import offer

#: Of equals, the first wins.
CANDIDATES = FedAvg, IFCA, FineTune, GTVMin, Local
_RIDGES = 0.001, 0.01, 0.1
#: A site alone has the fewest rows. It must do its best, or sharing would look better than it is.
_RIDGES_ALONE = 0.001, 0.01, 0.03, 0.1, 0.3, 1.0
#: Further folds are validated on until they hold about so many rows.
_ENOUGH = 1000
#: A site with so many validation rows counts half as much as a large one.
_FEW = 3


class Candidate(NamedTuple):
    method: type[Method]
    settings: Json
    loss: float | None = None


@dataclass(frozen=True)
class Ranking:
    candidates: list[Candidate]
    """The best first."""
    folds: int = 0
    rows: int = 0
    """Those that were validated on."""

    def settings_of(self, method: type[Method]) -> Json:
        return next((one.settings for one in self.candidates if one.method is method), {})

    def account(self) -> Json:
        rows = [
            {"strategy": method.name, "settings": settings, "validation_loss": loss}
            for method, settings, loss in self.candidates
        ]
        chosen = {
            "strategy": self.candidates[0].method.name,
            "settings": self.candidates[0].settings,
        }
        return chosen | {"folds": self.folds, "rows": self.rows, "evidence": rows}


class Selection(Procedure[Ranking]):
    """All sites' rows make one choice together: a site's own would mostly choose noise."""

    name = "auto"

    def __init__(self, federation: Federation, job: Job, rows: int) -> None:
        super().__init__(federation, job)
        # A network's rehearsal costs too much to repeat.
        linear, split = isinstance(job.model, Linear), job.schema.split
        wanted = math.ceil(_ENOUGH / (rows * (split.validation or 0.2)))
        self._folds = min(wanted, split.folds) if linear else 1
        self._candidates = [Candidate(x, own) for x in CANDIDATES for own in _settings(x, job)]

    def plan(self) -> Plan[Ranking]:
        folds = yield from self._usable_folds()
        if not folds:
            self.federation.warn(
                "Too few labelled rows are left to compare methods on, so strategy=auto takes "
                f"{CANDIDATES[0].name}. Add rows, or lower data.test."
            )
            return Ranking([Candidate(method, {}) for method in CANDIDATES])
        plans = [self._rehearse(one, fold) for one in self._candidates for fold in folds]
        ends = yield from together(self.job, "rehearse", plans)
        totals, rows = (
            np.reshape(ends, (-1, len(folds), 2, len(self.job.sites))).sum(axis=1).swapaxes(0, 1)
        )
        # A site that missed an exchange must not flatter the candidates that it did not score.
        counts = np.where((rows == rows[0]).all(axis=0), rows[0], 0)
        if not counts.any():
            raise FedkinError("No site answered for all of strategy=auto's candidates. Run again.")
        means = totals / np.maximum(counts, 1)
        scores = means if self.job.model.classes else np.sqrt(means)
        losses = np.average(scores, axis=1, weights=counts / (counts + _FEW)).tolist()
        # Rounding must not decide between equals.
        scored = [
            x._replace(loss=float(f"{loss:.6g}"))
            for x, loss in zip(self._candidates, losses, strict=True)
        ]
        return Ranking(sorted(scored, key=lambda one: one.loss or 0), len(folds), int(counts.sum()))

    def _usable_folds(self) -> Plan[list[int]]:
        request = Request(
            site.count_rows, options={"folds": self._folds}, own={"rows": (self._folds, 2)}
        )
        rows = (yield from ask(self.job, request)).own["rows"].sum(axis=0)
        return [fold for fold in range(self._folds) if rows[fold].all()]

    def _rehearse(self, candidate: Candidate, fold: int) -> Plan[Array]:
        """Return each site's total loss on the fold, and its rows there."""
        job = self.job.varied({"settings": candidate.settings, "fold": fold})
        fit = yield from candidate.method(replace(self.federation, muted=True), job).fit()
        own = {"loss": (), "rows": ()}
        replies = yield from ask(job, Request(site.validate, **offer(fit), own=own))
        return np.array([replies.over(name, np.zeros(len(job.sites))) for name in own])


def _settings(method: type[Method], job: Job) -> list[Json]:
    """Return the settings to try. What the user has changed stays as it is."""
    changed, choices = job.settings.changed(), dict[str, Sequence[Any]]()
    if isinstance(job.model, Linear) and "model.ridge" not in changed:
        choices["model.ridge"] = _RIDGES_ALONE if method is Local else _RIDGES
    if isinstance(job.model, Linear) and method is GTVMin and "gtv.penalty" not in changed:
        choices["gtv.penalty"] = "l2", "squared"
    return [dict(zip(choices, own, strict=True)) for own in product(*choices.values())]

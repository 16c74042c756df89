"""What `strategy=auto` chooses among, and the record of its choice."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

from numpy.typing import ArrayLike

from base.arrays import Array, Json
from models.linear.model import Linear
from strategies.baselines.server import FedAvg, FineTune, Local
from strategies.engine import Job
from strategies.gtv.server.method import GTVMin
from strategies.ifca.server.method import IFCA
from strategies.linear.model import varying_inputs
from strategies.mixed.server import Mixed, Pooled
from strategies.shared.method import Method
from strategies.shared.search import rank

#: Of equals, the first wins.
CANDIDATES: dict[str, type[Method]] = {x.name: x for x in (FedAvg, IFCA, FineTune, GTVMin, Local)}
#: These two take part for linear models, unless summaries are forbidden.
ON_SUMMARIES: dict[str, type[Method]] = {x.name: x for x in (Mixed, Pooled)} | CANDIDATES
#: Further folds are validated on until they hold about so many rows. Rule of thumb.
ENOUGH = 1000
_RIDGES = "auto", 0.01, 0.1  # in decades from the default
#: A site alone has the fewest rows. Unless it does its best, sharing looks too good. Tuned.
_RIDGES_ALONE = 1e-8, 1e-5, 1e-4, 0.001, 0.01, 0.03, 0.1, 0.3, 1.0, 10.0
#: Beside the loss of all rows, so that they fall with the rows.
_RIDGES_POOLED = 1e-4, 0.3, 3, 30, 300
#: Beyond so many parameters of all sites, GTVMin costs several times all other networks. A budget.
_MOST_COUPLED = 1_000_000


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

    @classmethod
    def by(
        cls,
        candidates: list[Candidate],
        losses: Array,
        folds: int,
        rows: int,
        margins: ArrayLike = 0,
    ) -> "Selected":
        # Rounding errors must not decide between equals.
        rounded = [float(f"{loss:.6g}") for loss in losses]
        ranked = [
            replace(candidates[at], validation_loss=rounded[at]) for at in rank(rounded, 0, margins)
        ]
        return cls.of(ranked, folds, rows)

    def settings_of(self, strategy: str) -> Json:
        return next((one.settings for one in self.evidence if one.strategy == strategy), {})


def candidates_for(strategy: str, job: Job) -> list[Candidate]:
    """Return the strategy under each of the settings to try. What the user has set stays."""
    changed, choices = job.settings.changed(), dict[str, Sequence[Any]]()
    if isinstance(job.model, Linear) and "model.ridge" not in changed and strategy != Mixed.name:
        pooled = [float(f"{ridge / job.schema.rows:.1g}") for ridge in _RIDGES_POOLED]
        ridges: Json = {Local.name: _RIDGES_ALONE, Pooled.name: pooled}
        choices["model.ridge"] = ridges.get(strategy, _RIDGES)
    if isinstance(job.model, Linear) and strategy == GTVMin.name and "gtv.penalty" not in changed:
        choices["gtv.penalty"] = "l2", "squared"
    if not isinstance(job.model, Linear):
        given = job.settings.data.coordinates or any(key.startswith("gtv.") for key in changed)
        if (
            strategy == GTVMin.name
            and len(job.sites) * job.model.size > _MOST_COUPLED
            and not given
        ):
            return []
        if strategy == IFCA.name:  # it takes no steps of its own where none help
            choices["ifca.finetune"] = (True,)
    if strategy == Mixed.name and "mixed.slopes" not in changed:
        choices["mixed.slopes"] = ("none", "alike", "each") if varying_inputs(job) else ("none",)
    if strategy == Mixed.name:
        choices["mixed.shrink"] = (True,)
    every = product(*choices.values())
    return [Candidate(strategy, dict(zip(choices, values, strict=True))) for values in every]

"""A run's sequence of fits: the choice, the strategy, its baselines, and their comparison."""

from typing import NamedTuple

from flwr.serverapp import Grid

from base.arrays import Json
from server_app.startup.session import Session
from strategies.registry import AUTO, choose_methods
from strategies.selection.auto.server import Candidate, Ranking, Selection
from strategies.selection.comparison.server import ALONE, Comparison
from strategies.shared.method import Outcome


class Fits(NamedTuple):
    outcomes: dict[str, Outcome]
    """By name, the strategy's first."""
    baselines: list[str]
    auto: Json | None
    comparison: Json | None


def fit_all(grid: Grid, session: Session) -> Fits:
    federation, job, data = session
    _, candidates, baselines = choose_methods(job.settings)
    for kind in dict.fromkeys(candidates + baselines):
        kind(federation, job).check()

    ranking = Ranking([Candidate(candidates[0], {})])
    if len(candidates) > 1:
        selection = Selection(federation, job, sum(site["rows"] for site in data["sites"].values()))
        selection.start(grid)
        ranking = selection.outcome

    auto, lead = job.settings.strategy == AUTO, ranking.candidates[0].method
    outcomes = {}
    for kind in dict.fromkeys([lead, *baselines]):
        chosen = ranking.settings_of(kind) | ({"strategy": lead.name} if auto else {})
        method = kind(federation, job.varied({"settings": chosen}))
        method.start(grid)
        outcomes[kind.name] = method.outcome

    compared = None
    shared = len(outcomes) > 1 and len(job.sites) > 1
    if shared and ALONE in outcomes and job.schema.target.task != "clustering":
        comparison = Comparison(federation, outcomes)
        comparison.start(grid)
        # The verdict is on the method that validation rows or the user put first.
        ranked = [*(one.method.name for one in ranking.candidates), *outcomes]
        first = next(name for name in ranked if name in outcomes and name != ALONE)
        compared = {"strategy": first} | comparison.outcome
    names = [kind.name for kind in baselines if auto or kind is not lead]
    return Fits(outcomes, names, ranking.account() if auto else None, compared)

"""A run's sequence of fits: the choice, the strategy, its baselines, and their comparison."""

from typing import NamedTuple

from flwr.serverapp import Grid

from server_app.startup.session import Session
from strategies.registry import AUTO, choose_methods
from strategies.selection.auto.server import Candidate, Selected, Selection
from strategies.selection.comparison.server import ALONE, Compared, Comparison
from strategies.shared.method import Outcome


class Fits(NamedTuple):
    outcomes: dict[str, Outcome]
    """By name, the strategy's first."""
    baselines: list[str]
    auto: Selected | None
    comparison: Compared | None


def fit_all(grid: Grid, session: Session) -> Fits:
    federation, job, data = session
    _, candidates, baselines = choose_methods(job.settings)
    methods = {kind.name: kind for kind in candidates + baselines}
    for kind in methods.values():
        kind(federation, job).check()
    selected = Selected.of([Candidate(candidates[0].name, {})])
    if len(candidates) > 1:
        selected = Selection(federation, job, data.rows).outcome_on(grid)

    auto, lead, outcomes = job.settings.strategy == AUTO, selected.strategy, {}
    for name in dict.fromkeys([lead, *(kind.name for kind in baselines)]):
        chosen = selected.settings_of(name) | ({"strategy": lead} if auto else {})
        method = methods[name](federation, job.varied({"settings": chosen}))
        outcomes[name] = method.outcome_on(grid)

    compared = None
    shared = len(outcomes) > 1 and len(job.sites) > 1
    if shared and ALONE in outcomes and job.schema.target.task != "clustering":
        # The verdict is on the method that validation rows or the user put first.
        ranked = [*(one.strategy for one in selected.evidence), *outcomes]
        first = next(name for name in ranked if name in outcomes and name != ALONE)
        compared = Comparison(federation, outcomes, first).outcome_on(grid)
    names = [kind.name for kind in baselines if auto or kind.name != lead]
    return Fits(outcomes, names, selected if auto else None, compared)

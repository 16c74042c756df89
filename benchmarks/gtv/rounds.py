"""Every solver's rounds to the optimum that CVXPY finds, on 36 problems."""

import math
import warnings
from dataclasses import replace
from itertools import product
from statistics import median
from typing import NamedTuple
from unittest.mock import patch

from benchmarks.gtv.pooled import Pooled
from benchmarks.gtv.setups import as_settings, stations, three_blocks
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from strategies.engine import Replies, State
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.server.solvers import SOLVERS
from strategies.gtv.server.solvers.base import Solver

_GAP = 1e-6
_USUAL = 0.01, 0.3, 30
_ALPHAS = {"linear": _USUAL, "3 rows": _USUAL, "logistic": (0.001, 0.03, 3), "FMI": _USUAL}


class Count(NamedTuple):
    """Rounds; infinite if the cap came first."""

    true: float
    certified: float


def trial(
    kind: str, penalty: str, alpha: float, seed: int, participation: float, cap: int, delay: int = 0
) -> dict[str, Count]:
    rows = {"linear": 10, "3 rows": 3, "logistic": 20}.get(kind)
    problem = three_blocks(seed, rows, kind == "logistic") if rows else stations(seed)
    problem = replace(problem, penalty=penalty, alpha=alpha)
    with warnings.catch_warnings(action="ignore"):  # Clarabel doubts its last digits
        best = problem.objective(problem.solve())
    way = {"participation": participation, "gtv.delay": delay}
    return {
        name: _count(problem, best, {"gtv.solver": name, **way}, cap)
        for name, solver in SOLVERS.items()
        if (penalty == "squared" or not solver.squared_only)
        and (participation == 1 or name != "newton")
        and (solver.delayed or not delay)
    }


def _count(problem: Pooled, best: float, way: dict[str, object], cap: int) -> Count:
    update, first = Solver.update, math.inf

    def watched(solver: Solver, state: State, replies: Replies) -> State:
        nonlocal first
        new = update(solver, state, replies)
        if first == math.inf and problem.objective(new["models"]) <= best * (1 + _GAP):
            first = state.round + 1
        return new

    effort = {"gtv.tolerance": _GAP, "rounds": cap}
    with (
        patch.object(Solver, "update", watched),
        as_settings(problem) as settings,
        completed(settings, way, effort) as run,
    ):
        return Count(first, run.result["rounds"] if run.result["converged"] else math.inf)


def everyone(plan: Plan) -> None:
    cap = 100 if plan.quick else 2000
    cases = [
        (kind, penalty, alpha, plan.first_seed, 1, cap)
        for kind, alphas in _ALPHAS.items()
        for penalty, alpha in product(PENALTIES, alphas)
    ]
    trials, rows = on_all_cores(trial, cases), []
    for at in range(0, len(cases), 3):
        row, own = {"problem": ", ".join(cases[at][:2])}, [trials[x] for x in cases[at : at + 3]]
        cells = {name: " / ".join(_shown(x[name].true) for x in own) for name in own[0]}
        rows.append(row | {name: cells.get(name, "") for name in SOLVERS})
    for field, label in zip(Count._fields, ("median", "median, certified"), strict=True):
        counts = {s: [getattr(x[s], field) for x in trials.values() if s in x] for s in SOLVERS}
        rows.append({"problem": label} | {s: _shown(median(x)) for s, x in counts.items()})
    print_table(f"Rounds to a gap of {_GAP:g} at three alphas; x is not in {cap}", rows)


def sampled(plan: Plan) -> None:
    cap, shares = 300 if plan.quick else 5000, (1, 0.5, 0.2)
    cases = list(product(["linear"], ("squared", "l2"), [0.3], [plan.first_seed], shares, [cap]))
    rows = [
        {"penalty": penalty, "participation": share}
        | {s: " / ".join(map(_shown, counts.get(s, ()))) for s in SOLVERS if s != "newton"}
        for (_, penalty, _, _, share, _), counts in on_all_cores(trial, cases).items()
    ]
    print_table(f"Rounds to a gap of {_GAP:g}, true / certified; x is not in {cap}", rows)


def delayed(plan: Plan) -> None:
    cap, delays = 300 if plan.quick else 5000, plan.cases((0, 1, 5, 20), 2)
    penalties = "squared", "l2"
    cases = list(product(["linear"], penalties, [0.3], [plan.first_seed], [1], [cap], delays))
    rows = [
        {"penalty": case[1], "delay": case[-1]}
        | {s: " / ".join(map(_shown, counts.get(s, ()))) for s in SOLVERS if SOLVERS[s].delayed}
        for case, counts in on_all_cores(trial, cases).items()
    ]
    print_table(f"Rounds to a gap of {_GAP:g}, true / certified; x is not in {cap}", rows)


def _shown(rounds: float) -> str:
    return f"{rounds:g}" if rounds < math.inf else "x"

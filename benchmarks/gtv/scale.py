"""Many sites: the solve against CVXPY's on the pooled problem, and a whole run's cost."""

import tempfile
import time
from pathlib import Path
from typing import Any
from unittest.mock import patch

from benchmarks.gtv.setups import as_settings, models_of, plane
from benchmarks.plan import Plan
from benchmarks.tools import completed, cost_of_command, print_table
from strategies.engine import Plan as Phases
from strategies.gtv.server.fitting import Fitting, Solved

_GAP = 1e-4


def measure(plan: Plan) -> None:
    rows = [_row(sites, plan.first_seed) for sites in (1000, 10_000)[: 1 if plan.quick else 2]]
    print_table(f"Planar 5-NN, l2, to a gap of {_GAP:g}", rows)


def _row(sites: int, seed: int) -> dict[str, object]:
    problem, solve, seconds = plane(seed, sites), Fitting.solve, []

    def timed(*arguments: Any) -> Phases[Solved]:
        """Everything from the first round to the last counts: sites, messages and server."""
        start = time.perf_counter()
        solved = yield from solve(*arguments)
        seconds.append(time.perf_counter() - start)
        return solved

    with as_settings(problem) as given, tempfile.TemporaryDirectory() as out:
        settings = given | {"gtv.tolerance": _GAP}
        words = [f"{key}={value}" for key, value in settings.items()]
        whole, peak = cost_of_command([*words, f"out={Path(out, 'given')}"])
        learning, most = cost_of_command(
            [*words, "gtv.graph=models", f"out={Path(out, 'learned')}"]
        )
        with patch.object(Fitting, "solve", timed), completed(settings) as run:
            rounds, reached = run.result["rounds"], problem.objective(models_of(run))
    start = time.perf_counter()
    best = problem.solve()
    central = time.perf_counter() - start
    return {
        "sites": f"{sites:,}",
        "rounds": rounds,
        "true gap": f"{reached / problem.objective(best) - 1:.0e}",
        "solve": f"{seconds[0]:.1f} s",
        "CVXPY": f"{central:.1f} s",
        "ratio": f"{central / seconds[0]:.1f}",
        "whole command": f"{whole:.1f} s, {peak:.2f} GB",
        "its ratio": f"{central / whole:.1f}",
        "with a learned graph": f"{learning:.1f} s, {most:.2f} GB",
    }

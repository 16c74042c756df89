"""How often the planted groups are found."""

import csv
import tempfile
from collections.abc import Sequence
from itertools import product
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import numpy as np
from sklearn.metrics import adjusted_rand_score

from benchmarks.ifca.setups import LIMITS, SMOOTH, USUAL, PatchyGrid, planted
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from fedkin.config import merge, parse_word

_SEEDS = 10
_CLEAR = "4 rotations, Dirichlet(0.5)", "5 regressions"
_RIVALS = {
    "`ifca`": "",
    "`ifca`, the paper's start": "ifca.start=random ifca.prune=false ifca.clusters=4",
    "`oneshot`": "strategy=oneshot",
    "`oneshot`, k = 4": "strategy=oneshot ifca.clusters=4",
    "`sattler`": "strategy=sattler",
    "`fedavg`": "strategy=fedavg",
}


class Outcome(NamedTuple):
    ari: float
    k: int
    search: int
    """Exchanges that are not training rounds of the final fit, set-up and scoring aside."""
    weak: bool
    accuracy: float


def trial(name: str, way: str, seed: int) -> Outcome:
    setup, rng = (USUAL | LIMITS | SMOOTH)[name], np.random.default_rng(seed)
    grid = PatchyGrid(20, setup.absence, rng) if setup.absence else None
    with tempfile.TemporaryDirectory() as folder:
        files = setup.write(rng, Path(folder)) if setup.write else {}
        settings = merge(setup.settings, files, {"seed": seed}, *map(parse_word, way.split()))
        with completed(settings, grid=grid) as run, (run.path / "history.csv").open() as history:
            found = [group or 0 for group in run.groups.values()]
            exchanges = sum(row["strategy"] == "ifca" for row in csv.DictReader(history))
            return Outcome(
                adjusted_rand_score([*map(planted, run.groups)], found),
                len(set(found)),
                exchanges - run.result["rounds"] - 1,
                run.result["details"].get("weak", False),
                run.result["test"].get("accuracy", np.nan),
            )


def usual(plan: Plan) -> None:
    _report("groups", plan.cases(USUAL, 2), plan.seeds(_SEEDS))


def limits(plan: Plan) -> None:
    _report("limits", plan.cases(LIMITS, 2), plan.seeds(_SEEDS))


def weak(plan: Plan) -> None:
    names, seeds = plan.cases([*SMOOTH, *_CLEAR], 2), plan.seeds(5)
    done = on_all_cores(trial, product(names, [""], seeds))
    rows = [
        {"set-up": name, "k": _span([run.k for run in runs]), "weak": sum(run.weak for run in runs)}
        for name, runs in ((name, [done[name, "", seed] for seed in seeds]) for name in names)
    ]
    print_table(f"weak: of {len(seeds)} seeds", rows)


def rivals(plan: Plan) -> None:
    names, seeds = plan.cases(list(USUAL)[:4]), plan.seeds(1)
    done = on_all_cores(trial, product(names, _RIVALS.values(), seeds))

    def cell(name: str, way: str) -> str:
        ari, *_, accuracy = np.mean([done[name, way, seed] for seed in seeds], axis=0)
        return f"{ari:.2f} / {100 * accuracy:.1f}"

    rows = [
        {"": title} | {name: cell(name, way) for name in names} for title, way in _RIVALS.items()
    ]
    print_table("rivals: ARI / test accuracy in %", rows)


def _report(title: str, names: Sequence[str], seeds: range) -> None:
    done, rows = on_all_cores(trial, product(names, [""], seeds)), []
    for name in names:
        ari, k, search, *_ = zip(*(done[name, "", seed] for seed in seeds), strict=True)
        rows.append(
            {
                "set-up": name,
                "exact": ari.count(1),
                "mean ARI": f"{fmean(ari):.2f}",
                "k": _span(k),
                "exchanges": _span(search),
            }
        )
    print_table(f"{title}: of {len(seeds)} seeds", rows)


def _span(values: Sequence[int]) -> str:
    return " to ".join(map(str, sorted({min(values), max(values)})))

"""Rotated MNIST at the paper's sizes. A site's model is scored on MNIST's own test images."""

from itertools import product
from statistics import fmean

import numpy as np

import fedkin
from base.arrays import Json
from benchmarks.datasets import need
from benchmarks.ifca.setups import planted
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, mnist, print_table

_SIZES = (4800, 50), (2400, 100), (1200, 200)
#: About so many rows of each rotation take part in a round.
_DRAWN = 2000
_ALONE = 12


def _ways(sites: int) -> dict[str, Json]:
    return {
        "`ifca`": {},
        "`ifca`, the paper's start": {"ifca": {"clusters": 4, "start": "random", "prune": False}},
        "true clusters": {"strategy": "fedavg", "data.sites": sites // 4, "data.groups": 1},
        "`fedavg`": {"strategy": "fedavg"},
        "`local`": {"strategy": "local", "data.sites": _ALONE},
    }


def trial(way: str, sites: int, rows: int, rounds: int, seed: int) -> float:
    settings = mnist() | {"data.sites": sites, "data.rows": rows, "data.test": 0, "train.lr": 0.1}
    share = min(_DRAWN / (sites // 4 * rows), 1) / (4 if way == "`fedavg`" else 1)
    settings |= {"rounds": rounds, "participation": share, "seed": seed}
    with completed(settings, _ways(sites)[way]) as run:
        return _accuracy(run)


def measure(plan: Plan) -> None:
    shrink, rounds, seed = (50, 30, plan.first_seed) if plan.quick else (1, 300, plan.first_seed)
    sizes, ways = [(sites // shrink, rows) for sites, rows in plan.cases(_SIZES)], list(_ways(0))
    done = on_all_cores(trial, ((way, *size, rounds, seed) for way, size in product(ways, sizes)))
    table = [
        {"": way} | {f"{m} x {n}": f"{100 * done[way, m, n, rounds, seed]:.2f}" for m, n in sizes}
        for way in ways
    ]
    print_table(f"rotated: accuracy in % after {rounds} rounds", table)


def _accuracy(run: fedkin.Run) -> float:
    with np.load(need("mnist.npz")) as arrays:
        images, labels = arrays["x_test"].reshape(-1, 28, 28), arrays["y_test"].astype(str)
    scores: dict[tuple[str, object], float] = {}

    def score(site: str) -> float:
        """Sites of one rotation and one model score the same."""
        key = planted(site), site if run.result["strategy"] == "local" else run.groups[site]
        if key not in scores:
            turned = np.rot90(images, int(key[0].removeprefix("rot")) // 90, axes=(1, 2))
            scores[key] = float(np.mean(run.predict({"image": turned}, site) == labels))
        return scores[key]

    return fmean(map(score, run.sites))

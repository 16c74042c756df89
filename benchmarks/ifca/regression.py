"""The paper's mixture of two regressions: how often the true weights are recovered."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from base.arrays import Json
from benchmarks.ifca.setups import as_npz
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table

_K, _SITES, _ROWS, _INPUTS = 2, 100, 100, 1000
_SEPARATIONS, _NOISES = (0.02, 0.1, 1.0), (0.1, 0.4)
_RAW = {"data.standardize": False, "data.test": 0, "model.ridge": 0}
_GRADIENTS = {"ifca.averaging": "gradients", "train.lr": 0.5, "rounds": 100}
_PAPER = {"clusters": _K, "start": "random", "restarts": 3, "prune": False, "recheck": 1}
_WAYS: dict[str, Json] = {
    "gradients, 3 random starts": _GRADIENTS | {"ifca": _PAPER},
    "gradients, own k": _GRADIENTS,
    "defaults, 200 rounds": {"rounds": 200},
}


def trial(way: str, separation: float, noise: float, seed: int) -> bool:
    """Succeed if, matched one to one, models end within 0.6 sigma of the truth on average."""
    rng, groups = np.random.default_rng(seed), np.arange(_SITES) % _K
    truth = separation * rng.integers(2, size=(_K, _INPUTS))
    x = rng.normal(size=(_SITES, _ROWS, _INPUTS))
    y = np.einsum("srd,sd->sr", x, truth[groups]) + noise * rng.normal(size=(_SITES, _ROWS))
    with (
        tempfile.TemporaryDirectory() as folder,
        completed(as_npz(x, y, groups, Path(folder)), _RAW, _WAYS[way], {"seed": seed}) as run,
    ):
        found = np.unique([run.parameters(site)["0.weight"][0] for site in run.sites], axis=0)
    distances = cdist(truth, found)
    return len(found) == _K and distances[linear_sum_assignment(distances)].mean() < 0.6 * noise


def measure(plan: Plan) -> None:
    seeds, separations, noises = plan.seeds(5), plan.cases(_SEPARATIONS), plan.cases(_NOISES)
    done = on_all_cores(trial, product(_WAYS, separations, noises, seeds))
    rows = [
        {"": way, "noise": noise}
        | {f"R = {r}": sum(done[way, r, noise, seed] for seed in seeds) for r in separations}
        for way, noise in product(_WAYS, noises)
    ]
    print_table(f"regression: successes of {len(seeds)}", rows)

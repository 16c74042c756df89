"""How often a site's interval holds its true gain, and how often its verdict is wrong."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

from benchmarks.gtv.setups import name, write
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from strategies.selection.comparison.maths import HELPED, HURT, UNKNOWN

_SITES, _INPUTS, _TRAINING, _FRESH = 100, 5, 40, 20_000
_TESTS = 10, 30, 100


def trial(task: str, tests: int, seed: int) -> list[list[bool]]:
    """Sites differ about as much as 40 rows can tell, so that FedAvg helps some and hurts some."""
    rng = np.random.default_rng(seed)
    truth = rng.normal(size=_INPUTS) / 2 + 0.3 * rng.normal(size=(_SITES, _INPUTS))

    def draw(site: int, rows: int) -> tuple[np.ndarray, np.ndarray]:
        x = rng.normal(size=(rows, _INPUTS))
        if task == "regression":
            return x, x @ truth[site] + 1.5 * rng.normal(size=rows)
        return x, (rng.random(rows) < expit(2 * x @ truth[site])).astype(int)

    uses = ["train"] * _TRAINING + ["test"] * tests
    lines = [
        [name(site), use, y, *x]
        for site in range(_SITES)
        for use, x, y in zip(uses, *draw(site, len(uses)), strict=True)
    ]
    header, found = ["site", "use", "y", *(f"x_{at}" for at in range(_INPUTS))], []
    with tempfile.TemporaryDirectory() as folder:
        data = {"path": write(Path(folder, "a.csv"), header, lines), "target": "y"}
        data |= {"site-column": "site", "split-column": "use", "standardize": "false"}
        settings = {"data": data, "model.ridge": 0.01}
        with (
            completed(settings, {"strategy": "local"}) as alone,
            completed(settings, {"strategy": "fedavg", "baselines": "local"}) as shared,
        ):
            for site, said in enumerate(
                shared.result["comparison"]["methods"]["fedavg"]["sites"].values()
            ):
                x, y = draw(site, _FRESH)
                own = (run.parameters(name(site)) for run in (alone, shared))
                z = np.array([x @ p["0.weight"][0] + p["0.bias"] for p in own])
                losses = (z - y) ** 2 if task == "regression" else np.logaddexp(0, z * (1 - 2 * y))
                gain, word = float((losses[0] - losses[1]).mean()), said["verdict"]
                missed = said["low"] is not None and not said["low"] <= gain <= said["high"]
                found.append([not missed, word == (HURT if gain > 0 else HELPED), word == UNKNOWN])
    return found


def measure(plan: Plan) -> None:
    seeds, cases = plan.seeds(10), list(product(("regression", "classification"), _TESTS))
    trials = on_all_cores(trial, [(*case, seed) for case in cases for seed in seeds])
    rows = []
    for task, tests in cases:
        shares = np.mean([trials[task, tests, seed] for seed in seeds], axis=(0, 1))
        names = "interval holds the gain", "wrong way", UNKNOWN
        rows.append(
            {"task": task, "test rows": tests}
            | {k: f"{x:.1%}" for k, x in zip(names, shares, strict=True)}
        )
    print_table(f"Verdicts on {_SITES * len(seeds)} sites", rows)

"""How often a site's interval holds its true gain, and how often a verdict is false."""

import tempfile
from itertools import product
from pathlib import Path

import numpy as np
from scipy.special import expit

from base.errors import FedkinError
from benchmarks.gtv.setups import name, write
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table
from strategies.selection.comparison.maths import HELPED, HURT, UNCONVERGED, UNKNOWN

_SITES, _INPUTS, _TRAINING, _FRESH = 100, 5, 40, 20_000
_TESTS = 10, 30, 100
_FUTILE = "normal noise", "heavy tails", "skewed noise", "rare events"
_FUTILE_SITES = 20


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


def futile(case: str, sites: int, tests: int, seed: int) -> tuple[bool, bool]:
    """Say whether any site is called helped, and whether any plain interval lies above 0.

    Sites differ a little in their level. Each one's training rows give its true model exactly, so
    sharing can only do harm.
    """
    rng, lines = np.random.default_rng(seed), []
    for site, level in enumerate(rng.uniform(-1, 1, sites)):
        x = np.resize([-1.0, 1.0], 400 if case == "rare events" else 20)
        new = rng.choice([-1.0, 1.0], tests)
        if case == "rare events":
            events = round(4 + 2 * level)  # in each half of the training rows
            y = (np.arange(len(x)) < 2 * events).astype(int)
            fresh = (rng.random(tests) < y.mean()).astype(int)
        else:
            noise = {
                "normal noise": rng.normal(size=tests),
                "heavy tails": rng.standard_t(3, tests),
                "skewed noise": rng.lognormal(size=tests) - np.exp(0.5),
            }
            y, fresh = x + 0.2 * level, new + 0.2 * level + noise[case]
        lines += [[name(site), "train", *row] for row in zip(y, x, strict=True)]
        lines += [[name(site), "test", *row] for row in zip(fresh, new, strict=True)]
    with tempfile.TemporaryDirectory() as folder:
        path = write(Path(folder, "a.csv"), ["site", "use", "y", "x"], lines)
        data = {"path": path, "target": "y", "site-column": "site", "split-column": "use"}
        settings = {"data": data, "model.ridge": 0, "train.steps": 30}
        with completed(settings, {"strategy": "fedavg", "baselines": "local"}) as run:
            said = run.comparison
    if (said["verdict"] == UNCONVERGED).any():
        raise FedkinError(f"With {case} and seed {seed}, a fit did not converge.")
    return bool((said["verdict"] == HELPED).any()), bool((said["low"] > 0).any())


def measure(plan: Plan) -> None:
    _coverage(plan)
    _false_verdicts(plan)


def _false_verdicts(plan: Plan) -> None:
    seeds, cases = plan.seeds(40), list(product(_FUTILE, plan.cases((30, 100))))
    trials = on_all_cores(
        futile, [(case, _FUTILE_SITES, tests, seed) for case, tests in cases for seed in seeds]
    )
    rows = []
    for case, tests in cases:
        shares = np.mean([trials[case, _FUTILE_SITES, tests, seed] for seed in seeds], axis=0)
        names = "any site called helped", "any interval above 0"
        rows.append(
            {"set-up": case, "test rows": tests}
            | {k: f"{x:.0%}" for k, x in zip(names, shares, strict=True)}
        )
    print_table(f"Where sharing cannot help: {len(seeds)} runs of {_FUTILE_SITES} sites", rows)


def _coverage(plan: Plan) -> None:
    seeds, cases = plan.seeds(3), list(product(("regression", "classification"), _TESTS))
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

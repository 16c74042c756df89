"""How often `compare`'s headline is right, and a site's interval holds its true gain."""

import tempfile
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
from scipy.special import expit

from base.arrays import Array
from base.errors import FedkinError
from benchmarks.gtv.setups import name, write
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table, result_of
from strategies.selection.comparison.maths import HELPED, UNCONVERGED

_INPUTS, _FRESH = 6, 5000
_FUTILE = "normal noise", "heavy tails", "skewed noise", "rare events"
_FUTILE_SITES = 20


class Setup(NamedTuple):
    sizes: list[int]
    spread: float
    """The standard deviation of each slope between the sites."""
    binary: bool = False


_SETUPS = {
    "80 sites of 13 rows": Setup([13] * 80, 0.05),
    "20 sites of 50 rows": Setup([50] * 20, 0.05),
    "20 sites of 10 to 150 rows, classes": Setup(
        [*np.geomspace(10, 150, 20, dtype=int)], 0.1, True
    ),
    "10 unrelated sites of 100 rows": Setup([100] * 10, 3),
}


def trial(case: str, seed: int) -> tuple[float, str, float]:
    """Return the true mean gain, the headline's verdict, and the share of intervals that hold."""
    rng, (sizes, spread, binary) = np.random.default_rng(seed), _SETUPS[case]
    slopes = 0.6 * rng.normal(size=_INPUTS) + spread * rng.normal(size=(len(sizes), _INPUTS))
    levels = max(spread, 0.4) * rng.normal(size=len(sizes))

    def draw(site: int, rows: int) -> tuple[Array, Array]:
        x = rng.normal(size=(rows, _INPUTS))
        return x, x @ slopes[site] + levels[site]

    lines = []
    for site, size in enumerate(sizes):
        x, z = draw(site, size)
        y = (rng.random(size) < expit(z)).astype(int) if binary else z + rng.normal(size=size)
        lines += [[name(site), *row] for row in zip(y, *x.T, strict=True)]
    header, losses = ["site", "y", *(f"x_{at}" for at in range(_INPUTS))], []
    with tempfile.TemporaryDirectory() as folder:
        data = {"path": write(Path(folder, "a.csv"), header, lines), "target": "y"}
        data |= {"site-column": "site", "standardize": "false"}
        settings = {"data": data, "model.name": "linear", "seed": seed}
        with completed(settings, {"strategy": "auto", "baselines": "local"}) as shared:
            result = result_of(shared)
            assert result.auto
            assert result.comparison
            with completed(
                settings, result.auto.settings_of("local"), {"strategy": "local"}
            ) as own:
                for site in range(len(sizes)):
                    x, z = draw(site, _FRESH)
                    models = (run.parameters(name(site)) for run in (own, shared))
                    u = np.array([x @ p["0.weight"][0] + p["0.bias"] for p in models])
                    each = np.logaddexp(0, u) - expit(z) * u if binary else (u - z) ** 2 + 1
                    losses.append(each.mean(axis=1))
    gains, (alone, together) = (
        result.comparison.methods[result.comparison.strategy],
        np.transpose(losses),
    )
    said = zip(gains.sites.values(), alone - together, strict=True)
    held = [
        x.low is not None and x.high is not None and x.low <= true <= x.high for x, true in said
    ]
    return float(np.mean(1 - together / alone)), gains.headline.verdict, float(np.mean(held))


def futile(case: str, sites: int, tests: int, seed: int) -> tuple[bool, bool]:
    """Say whether the headline is that FedAvg helped, and whether any site is called helped.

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
            said, average = run.comparison, run.result["comparison"]["methods"]["fedavg"]["average"]
    if (said["verdict"] == UNCONVERGED).any():
        raise FedkinError(f"With {case} and seed {seed}, a fit did not converge.")
    return average["verdict"] == HELPED, bool((said["verdict"] == HELPED).any())


def measure(plan: Plan) -> None:
    _coverage(plan)
    _false_verdicts(plan)


def _false_verdicts(plan: Plan) -> None:
    seeds, cases = plan.seeds(20), list(product(_FUTILE, plan.cases((30, 100))))
    trials = on_all_cores(
        futile, [(case, _FUTILE_SITES, tests, seed) for case, tests in cases for seed in seeds]
    )
    rows = []
    for case, tests in cases:
        shares = np.mean([trials[case, _FUTILE_SITES, tests, seed] for seed in seeds], axis=0)
        names = "headline says helped", "any site called helped"
        rows.append(
            {"set-up": case, "test rows": tests}
            | {k: f"{x:.0%}" for k, x in zip(names, shares, strict=True)}
        )
    print_table(f"Where sharing cannot help: {len(seeds)} runs of {_FUTILE_SITES} sites", rows)


def _coverage(plan: Plan) -> None:
    seeds, cases, rows = plan.seeds(20), plan.cases(_SETUPS), []
    trials = on_all_cores(trial, list(product(cases, seeds)))
    for case in cases:
        gains, verdicts, held = zip(*(trials[case, seed] for seed in seeds), strict=True)
        cells = {"true gain": np.mean(gains), "says helped": verdicts.count(HELPED) / len(seeds)}
        cells["sites' intervals hold"] = np.mean(held)
        rows.append({"set-up": case} | {key: f"{x:.0%}" for key, x in cells.items()})
    print_table(f"compare's verdicts in {len(seeds)} runs", rows)

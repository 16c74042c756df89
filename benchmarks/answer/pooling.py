"""A whole `fedkin run`, against a script that pools the same files and fits the same model."""

import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.plan import Plan
from benchmarks.tools import print_table

_SITES, _NUMBERS = 4, 18
_READING = """
import sys, pathlib, pandas as pd
files = sorted(pathlib.Path(sys.argv[1]).glob("*.csv"))
rows = pd.concat([pd.read_csv(x).assign(site=at) for at, x in enumerate(files)], ignore_index=True)
rows = pd.get_dummies(rows, drop_first=True, dtype=float)
x = rows.drop(columns=["y", "site"]).assign(intercept=1.0)
"""
_STATSMODELS = """
import statsmodels.api as sm
print(sm.Logit(rows["y"], x).fit().summary())
"""
_LIFELINES = """
import lifelines
lifelines.CoxPHFitter().fit(rows, "days", "y", strata="site").print_summary()
"""
_GPBOOST = """
import gpboost
model = gpboost.GPModel(group_data=rows["site"], likelihood="bernoulli_logit")
model.fit(y=rows["y"], X=x)
print(model.get_coef())
"""
#: By model: fedkin's settings, the rival and its script, and the target for the ratio of times.
MODELS = {
    "logistic": ("strategy=pooled", "statsmodels", _STATSMODELS, 1.5),
    "Cox": ("strategy=pooled data.time=days", "lifelines", _LIFELINES, 1),
    "random intercepts": ("strategy=mixed mixed.slopes=none", "GPBoost", _GPBOOST, 1),
}


def write(folder: Path, rows: int, survival: bool) -> None:
    """Write each site's 20 columns: numbers with four decimals, a category and the outcome."""
    rng = np.random.default_rng(0)
    weights = rng.normal(0, 0.3, _NUMBERS)
    for site in range(_SITES):
        x, arm = rng.normal(size=(rows, _NUMBERS)).round(4), rng.integers(3, size=rows)
        risk = np.exp(x @ weights + 0.2 * arm + rng.normal(0, 0.3))
        frame = pd.DataFrame(x).add_prefix("x").assign(arm=np.array(["low", "mid", "top"])[arm])
        if survival:
            event, end = rng.exponential(1000 / risk), rng.uniform(0, 2000, rows)
            frame = frame.drop(columns="x0").assign(days=np.ceil(np.minimum(event, end)))
        happened = event < end if survival else rng.random(rows) < risk / (1 + risk)
        frame.assign(y=happened.astype(int)).to_csv(folder / f"s{site}.csv", index=False)


def seconds(*arguments: str) -> tuple[float, float]:
    """Return the elapsed seconds and the CPU seconds of a Python process."""
    start, spent = time.perf_counter(), sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])
    subprocess.run([sys.executable, *arguments], check=True, capture_output=True)
    elapsed = time.perf_counter() - start
    return elapsed, sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2]) - spent


def measure(plan: Plan) -> None:
    table, rows = [], 10_000 if plan.quick else 250_000
    for model, (settings, rival, script, target) in MODELS.items():
        with tempfile.TemporaryDirectory() as folder:
            write(Path(folder), rows, survival=model == "Cox")
            command = ["-m", "fedkin", "run", f"data.path={folder}", "data.target=y"]
            # The two take turns, so that a change in the machine's load meets both.
            turns = [
                (
                    seconds(*command, *settings.split(), f"out={folder}/{turn}"),
                    seconds("-c", _READING + script, folder),
                )
                for turn in plan.seeds(5)
            ]
        ours, theirs = np.median(turns, axis=0)
        row = {"model": model, "rival": rival, "fedkin": f"{ours[0]:.1f} s"}
        row |= {"the rival": f"{theirs[0]:.1f} s", "ratio": f"{ours[0] / theirs[0]:.2f}"}
        table.append(
            row | {"ratio of CPU time": f"{ours[1] / theirs[1]:.2f}", "target": f"{target}"}
        )
    print_table(f"{_SITES} CSV files of {rows:,} rows and 20 columns", table)

"""Sacramento's house prices: a site per house, and held-out houses placed by their coordinates."""

import csv
import tempfile
from contextlib import ExitStack
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

import numpy as np

from benchmarks.datasets import need
from benchmarks.gtv.setups import name, write
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, print_table

_TARGET = "price_normalized"
_KNOWN = "beds", "baths", "sq__ft", "latitude", "longitude"
_RIDGES = 0.001, 0.01, 0.03, 0.1, 0.3
_TEST, _VALIDATION = 200, 150
_PENALTIES = "l2", "squared"


def trial(penalty: str, seed: int) -> tuple[float, float, float]:
    """Return the ridge that validation houses choose, its test error, and least squares'."""
    with need("sacramento.csv").open(encoding="utf-8") as file:
        rows = [[row[column] for column in (*_KNOWN, _TARGET)] for row in csv.DictReader(file)]
    houses = np.array(rows, float)
    test, fitted = np.split(np.random.default_rng(seed).permutation(len(houses)), [_TEST])
    uses = np.where(np.arange(len(fitted)) < _VALIDATION, "validation", "train")
    lines = ([name(at), use, *houses[at]] for at, use in zip(fitted, uses, strict=True))

    with tempfile.TemporaryDirectory() as folder, ExitStack() as runs:
        settings = {
            "strategy": "gtv",
            "data.path": write(Path(folder, "a.csv"), ["house", "use", *_KNOWN, _TARGET], lines),
            "data.site-column": "house",
            "data.split-column": "use",
            "data.target": _TARGET,
            "data.coordinates": "latitude,longitude",
            "gtv.penalty": penalty,
        }
        tried = [runs.enter_context(completed(settings, {"model.ridge": r})) for r in _RIDGES]
        run, predicted = min(tried, key=lambda run: run.result["details"]["validation_loss"]), []
        for at in test:
            house = dict(zip(_KNOWN, houses[at, :-1, None], strict=True))
            run.join(house, name(at))
            predicted.append(run.predict(house, name(at))[0])

    design, prices = np.column_stack([houses[:, :3], np.ones(len(houses))]), houses[:, -1]
    pooled = design[test] @ np.linalg.lstsq(design[fitted], prices[fitted])[0]
    ours, theirs = (fmean((guess - prices[test]) ** 2) for guess in (predicted, pooled))
    return run.result["settings"]["model.ridge"], ours, theirs


def measure(plan: Plan) -> None:
    seeds, rows = plan.seeds(10), []
    trials = on_all_cores(trial, product(_PENALTIES, seeds))
    for penalty in _PENALTIES:
        ridges, ours, pooled = zip(*(trials[penalty, seed] for seed in seeds), strict=True)
        chosen = ", ".join(f"{ridge:g}" for ridge in sorted(set(ridges)))
        rows.append({"fit": f"GTVMin, {penalty}", "ridges chosen": chosen, "error": _mean(ours)})
    rows.append({"fit": "least squares on all houses", "ridges chosen": "", "error": _mean(pooled)})
    print_table(f"Sacramento, over {len(seeds)} seeds", rows)


def _mean(errors: tuple[float, ...]) -> str:
    return f"{fmean(errors):.3f}" + (f" ± {stdev(errors):.3f}" if len(errors) > 1 else "")

"""Accuracy, exchanges and bytes on MNIST, under the four usual kinds of heterogeneity."""

import csv
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np

from base.arrays import Json
from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import completed, mnist, print_table

#: Every site fits 60 rows, of which a search validates on 12. The others are for testing.
_DEALT: Json = {"data.rows": 200, "data.test": 0.7, "data.validation": 0.06}
COLUMNS: dict[str, Json] = {
    "rotation": _DEALT | {"data.partition": "rotate"},
    "label skew": _DEALT | {"data.partition": "dirichlet", "data.skew": 0.1},
    "both": _DEALT | {"data.partition": "rotate", "data.skew": 0.1},
    "writers": {"data.partition": "natural", "data.rows": 100, "data.test": 0.4}
    | {"data.validation": 0.12},
}
#: A quarter of the default, as GTVMin keeps a vector of this size for every edge.
_HIDDEN = 50
_NORMALISED = {"model.name": f"{Path(__file__).parents[2]}/plugins/normalised.py:mlp"}
_NORMALISED["options"] = f"hidden={_HIDDEN}"
_NAMES = "auto ifca fedem gtv local fedavg finetune fedprox ditto fedrep oneshot sattler"
WAYS: dict[str, Json] = {f"`{name}`": {"strategy": name} for name in _NAMES.split()} | {
    "`ifca`, fine-tuned": {"ifca.finetune": True},
    "`fedavg`, with BatchNorm": {"strategy": "fedavg"} | _NORMALISED,
    "`fedbn`, with BatchNorm": {"strategy": "fedbn"} | _NORMALISED,
}


class Outcome(NamedTuple):
    accuracy: float
    exchanges: int
    megabytes: float
    """For each site, both ways, with all searches."""


def trial(way: str, column: str, sites: int, seed: int) -> Outcome:
    given = {"data.sites": sites, "model.hidden": _HIDDEN, "seed": seed}
    with completed(mnist(), COLUMNS[column], WAYS[way], given) as run:
        with (run.path / "history.csv").open(encoding="utf-8") as file:
            sent = sum(float(x["bytes_down"]) + float(x["bytes_up"]) for x in csv.DictReader(file))
        return Outcome(run.result["test"]["accuracy"], run.result["exchanges"], sent / sites / 1e6)


def measure(plan: Plan) -> None:
    sites, seeds, columns = 4 if plan.quick else 40, plan.seeds(3), plan.cases(COLUMNS)
    report(on_all_cores(trial, product(WAYS, columns, [sites], seeds)))


def report(done: dict[tuple[str, str, int, int], Outcome]) -> None:
    ways, columns, (sites,), seeds = (list(dict.fromkeys(x)) for x in zip(*done, strict=True))
    rows = []
    for way in ways:
        runs = np.array([[done[way, column, sites, seed] for seed in seeds] for column in columns])
        means, spreads = runs.mean(axis=1), runs.std(axis=1, ddof=len(seeds) > 1)
        cells = [
            f"{100 * x[0]:.1f} ± {100 * y[0]:.1f}" for x, y in zip(means, spreads, strict=True)
        ]
        _, exchanges, megabytes = means.mean(axis=0)
        costs = {"exchanges": f"{exchanges:.0f}", "MB a site": f"{megabytes:.0f}"}
        rows.append({"": way} | dict(zip(columns, cells, strict=True)) | costs)
    print_table(f"table: test accuracy in %, {sites} sites, {len(seeds)} seeds", rows)

"""One large site: the time and memory of a whole run, from its file."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.plan import Plan, on_all_cores
from benchmarks.tools import cost_of_command, print_table

_COLUMNS = 50
_RUNS = {
    "csv": ["strategy=ifca", "strategy=gtv data.positive=>0"],
    "decimal commas": ["strategy=fedavg"],
    "parquet": ["strategy=fedavg", "strategy=gtv", "strategy=auto"],
}


def write(folder: Path, rows: int, form: str) -> None:
    """Numbers have all 17 digits, which is the worst case."""
    rng = np.random.default_rng(0)
    weights = rng.normal(size=_COLUMNS)
    for site, count in {"large": rows, "small": 1000}.items():
        x = rng.normal(size=(count, _COLUMNS))
        frame = pd.DataFrame(x).add_prefix("x").assign(y=x @ weights + rng.normal(size=count))
        if form == "parquet":
            frame.to_parquet(folder / f"{site}.parquet")
        else:
            sep, decimal = ",." if form == "csv" else ";,"
            frame.to_csv(folder / f"{site}.csv", index=False, sep=sep, decimal=decimal)


def measure(plan: Plan) -> None:
    table, sizes = [], (1000, 10_000) if plan.quick else (100_000, 1_000_000)
    for form, runs in _RUNS.items():
        costs = {}
        for rows in sizes:
            with tempfile.TemporaryDirectory() as folder:
                # In another process: a child's peak memory starts at its parent's size.
                on_all_cores(write, [(Path(folder), rows, form)])
                for number, run in enumerate(runs):
                    words = [f"data.path={folder}", "data.target=y", f"out={folder}/{number}"]
                    costs[run, rows] = cost_of_command([*words, *run.split()])
        for run in runs:
            own = {f"{n:,} rows": "{:.0f} s, {:.2f} GB".format(*costs[run, n]) for n in sizes}
            growth = costs[run, sizes[1]][0] / costs[run, sizes[0]][0]
            table.append({"file": form, "settings": run} | own | {"growth": f"{growth:.1f}"})
    print_table(f"One site of {_COLUMNS} columns, beside one of 1,000 rows", table)

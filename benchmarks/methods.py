"""The supervised methods beside their baselines, with default settings."""

import argparse
import csv
import json
import tempfile
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from statistics import fmean, stdev
from typing import Any

from sklearn.metrics import adjusted_rand_score

import fedkin
from benchmarks.tools import HOME


@dataclass(frozen=True)
class Case:
    settings: dict[str, Any]
    score: str
    seeds: int
    extra: Callable[[fedkin.Run], dict[str, float]]


def rotations_found(run: fedkin.Run) -> dict[str, float]:
    rotations = [site.rpartition("-")[2] for site in run.groups]
    return {"groups against rotations, ARI": adjusted_rand_score(rotations, [*run.groups.values()])}


def persistence(run: fedkin.Run) -> dict[str, float]:
    """Score "tomorrow = today" on the run's test days, and count the run's exchanges."""
    first = json.loads((run.path / "model.json").read_bytes())["schema"]["split"]["cuts"][1]
    errors = defaultdict(list)
    with Path(run.result["settings"]["data.path"]).open(encoding="utf-8") as file:
        for row in csv.DictReader(file):
            if datetime.fromisoformat(row["day"]).replace(tzinfo=UTC).timestamp() >= first:
                errors[row["station"]].append((float(row["tmax_next"]) - float(row["tmax"])) ** 2)
    # The baselines come after the strategy, whose last exchange is the first scoring.
    with (run.path / "history.csv").open(encoding="utf-8") as file:
        scored = next(row for row in csv.DictReader(file) if row["phase"] == "score")
    return {
        "tomorrow = today, test.mse": fmean(map(fmean, errors.values())),
        "exchanges before the baselines": int(scored["exchange"]),
    }


def cases(home: Path) -> dict[str, Case]:
    mnist = {"name": "mnist", "home": home, "partition": "rotate", "sites": 80, "rows": 100}
    fmi = {
        "path": home / "fmi_next_day.csv",
        "site-column": "station",
        "target": "tmax_next",
        "order-by": "day",
        "coordinates": "lat,lon",
    }
    both: dict[str, Any] = {"baselines": "local,fedavg"}
    return {
        "digits": Case({"baselines": "gtv,finetune,fedavg,local"}, "accuracy", 5, rotations_found),
        "mnist": Case(both | {"data": mnist, "rounds": 30}, "accuracy", 3, rotations_found),
        # Nothing here is random: the split is by time, and linear models start at zero.
        "fmi": Case(both | {"strategy": "gtv", "data": fmi}, "mse", 1, persistence),
    }


def measure(case: Case, runtime: str) -> dict[str, list[float]]:
    figures = defaultdict(list)
    for seed in range(case.seeds):
        with tempfile.TemporaryDirectory() as out:
            run = fedkin.run(case.settings, seed=seed, out=out, runtime=runtime, quiet=True)
            for name, fit in (
                {run.result["strategy"]: run.result} | run.result["baselines"]
            ).items():
                figures[f"{name}, test.{case.score}"].append(fit["test"][case.score])
            for name, value in case.extra(run).items():
                figures[name].append(value)
    return figures


def main() -> None:
    known = cases(HOME)
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="+", choices=known)
    parser.add_argument("--runtime", default="embedded")
    arguments = parser.parse_args()
    for name in arguments.cases:
        print(f"{name}: mean and standard deviation over {known[name].seeds} seeds")
        for figure, values in measure(known[name], arguments.runtime).items():
            spread = f" ± {stdev(values):.3f}" if len(values) > 1 else ""
            print(f"  {figure:<32} {fmean(values):.3f}{spread}", flush=True)


if __name__ == "__main__":
    try:
        main()
    except fedkin.FedkinError as error:
        raise SystemExit(f"Error: {error}") from None

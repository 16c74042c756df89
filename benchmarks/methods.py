"""The supervised methods beside their baselines, with default settings."""

import csv
import json
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from functools import partial
from pathlib import Path
from statistics import fmean, stdev
from typing import Any, cast

from sklearn.metrics import adjusted_rand_score

import fedkin
from benchmarks.datasets import need
from benchmarks.plan import Plan, main
from benchmarks.tools import completed, mnist, print_table, result_of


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


def _digits() -> Case:
    return Case({"baselines": "gtv,finetune,fedavg,local"}, "accuracy", 5, rotations_found)


def _mnist() -> Case:
    settings = mnist() | {"data.sites": 80, "data.rows": 100, "baselines": "local,fedavg"}
    return Case(settings, "accuracy", 3, rotations_found)


def _fmi() -> Case:
    """Nothing here is random: the split is by time, and linear models start at zero."""
    data: dict[str, Any] = {
        "path": need("fmi_next_day.csv"),
        "site-column": "station",
        "target": "tmax_next",
    }
    data |= {"order-by": "day", "coordinates": "lat,lon"}
    return Case(
        {"strategy": "gtv", "baselines": "local,fedavg", "data": data}, "mse", 1, persistence
    )


def measure(name: str, describe: Callable[[], Case], plan: Plan) -> None:
    case, figures = describe(), defaultdict(list)
    shortened = {"rounds": 10} if plan.quick and case.score == "accuracy" else {}
    for seed in (seeds := plan.seeds(case.seeds)):
        with completed(case.settings, shortened, {"seed": seed}) as run:
            for strategy, fit in result_of(run).fits.items():
                figures[f"{strategy}, test.{case.score}"].append(cast(float, fit.test[case.score]))
            for figure, value in case.extra(run).items():
                figures[figure].append(value)
    rows = [
        {"": figure, "value": f"{fmean(own):.3f}" + (f" ± {stdev(own):.3f}" if own[1:] else "")}
        for figure, own in figures.items()
    ]
    print_table(f"{name}: over {len(seeds)} seeds", rows)


if __name__ == "__main__":
    cases = {"digits": _digits, "mnist": _mnist, "fmi": _fmi}
    main(__doc__, {name: partial(measure, name, case) for name, case in cases.items()})

"""`compare` on real tables, against what pooling all rows would give."""

import tempfile
import time
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.metrics import log_loss, root_mean_squared_error

import fedkin
from base.arrays import Array, Json
from benchmarks.answer import rivals
from benchmarks.datasets import need
from benchmarks.plan import Plan
from benchmarks.tools import completed, print_table, result_of
from server_app.report.formatting import format_number
from strategies.engine.parallel import cores

_TEST_SHARE = 0.25


class Table(NamedTuple):
    file: str
    site: str
    target: str
    ignore: tuple[str, ...] = ()
    positive: str = ""
    """For two classes, a query for the rows of the second."""


#: The smallest is first. Methods and their defaults were developed on their training rows.
TABLES = {
    "radon": Table("tables/radon.csv", "county", "log_radon"),
    "chemistry": Table("tables/chemistry.csv", "lea", "score"),
    "stays": Table("tables/stays.csv", "provnum", "los"),
    "pupils": Table("tables/pupils.csv", "schoolid", "math", ("childid",)),
    "weather": Table("tables/weather.csv", "origin", "temp"),
    "covid": Table(
        "tables/covid.csv", "clinic_name", "result", ("subject_id",), "result == 'positive'"
    ),
    "houses": Table("tables/houses.csv", "pctCollege", "price"),
    "exams": Table("tables/exams.csv", "school", "normexam"),
    "churn": Table("tables/churn.csv", "state", "churn", positive="churn == 1"),
    "loans": Table("tables/loans.csv", "state", "interest_rate"),
    "wages": Table("tables/wages.csv", "region", "log_wage"),
    "hotel": Table("tables/hotel.csv", "market_segment", "avg_price_per_room"),
}
OTHERS = {
    "heart": Table("heart_4_hospitals.csv", "hospital", "num", positive="num > 0"),
    "Sacramento": Table("sacramento.csv", "zip", "price", ("price_normalized",)),
    "FMI": Table("fmi_next_day.csv", "station", "tmax_next", ("day",)),
    "melanoma": Table("tables/melanoma.csv", "nation", "deaths"),
    # The days end at an infection, and so give it away.
    "infections": Table("tables/infections.csv", "center", "status", ("days",), "status == 1"),
}


class Rivals(NamedTuple):
    lightgbm: float
    mixed: float
    seconds: float
    """Of LightGBM, with its cross-validation."""


def rows_of(table: Table, seed: int | None) -> pd.DataFrame:
    """Return the rows of sites that have training rows. A seed draws a new split."""
    frame = pd.read_csv(need(table.file), dtype={table.site: str}).drop(columns=[*table.ignore])
    if "chol" in frame:  # 0 means not measured
        frame["chol"] = frame["chol"].replace(0, np.nan)
    if table.positive:
        frame[table.target] = frame.eval(table.positive).astype(int)
    if seed is not None:
        tested = np.random.default_rng(seed).random(len(frame)) < _TEST_SHARE
        frame["split"] = np.where(tested, "test", "train")
    return frame[frame[table.site].isin(frame.loc[frame["split"] == "train", table.site])]


def error(table: Table, frame: pd.DataFrame, predicted: Array) -> float:
    """Return the RMSE or log loss of all test rows together."""
    y = frame.loc[frame["split"] == "test", table.target]
    return float((log_loss if table.positive else root_mean_squared_error)(y, predicted))


def rivals_on(table: Table, frame: pd.DataFrame) -> Rivals:
    x, y = frame.drop(columns=[table.target, "split"]), frame[table.target].to_numpy(float)
    task = y, (frame["split"] == "train").to_numpy(), bool(table.positive), cores()
    sites = x[table.site].to_numpy()
    mixed = rivals.random_intercept(x.drop(columns=table.site), sites, *task)
    start = time.perf_counter()
    boosted = rivals.lightgbm(x, *task)
    seconds = time.perf_counter() - start
    return Rivals(error(table, frame, boosted), error(table, frame, mixed), seconds)


def trial(table: Table, seed: int | None) -> tuple[Json, float, float]:
    """Return the table's row, and the seconds of `compare` and of LightGBM."""
    frame = rows_of(table, seed)
    pooled, tests = rivals_on(table, frame), frame[frame["split"] == "test"]
    with tempfile.TemporaryDirectory() as folder:
        frame.to_csv(path := Path(folder, "rows.csv"), index=False)
        data = {"path": path, "site-column": table.site, "split-column": "split"}
        task = "classification" if table.positive else "regression"
        settings = {"data": data | {"target": table.target}, "task": task}
        start = time.perf_counter()
        run = fedkin.compare(settings, out=Path(folder, "run"), quiet=True)
        seconds, result = time.perf_counter() - start, result_of(run)
        predicted = run.probabilities(tests).iloc[:, 1] if table.positive else run.predict(tests)
        exchanges = {f"of {name}": _exchanges(settings, name) for name in ("pooled", "mixed")}
    ours = error(table, frame, predicted)
    row = {
        "pick": f"{result.lead}, {result.model['name']}",
        "compare": format_number(ours),
        "LightGBM": format_number(pooled.lightgbm),
        "GPBoost": format_number(pooled.mixed),
        "over the better": f"{ours / min(pooled.lightgbm, pooled.mixed):.3f}",
        "exchanges": result.exchanges,
        **exchanges,
        "seconds": f"{seconds:.1f}",
        "of LightGBM": f"{pooled.seconds:.1f}",
    }
    return row, seconds, pooled.seconds


def _exchanges(settings: Json, strategy: str) -> int:
    with completed(settings, {"strategy": strategy}) as run:
        return result_of(run).exchanges


def _print(title: str, tables: Mapping[str, Table], seed: int | None) -> None:
    # One after another, so that each fit has the same cores to itself.
    rows, ours, theirs = zip(*(trial(table, seed) for table in tables.values()), strict=True)
    named = [{"table": name} | row for name, row in zip(tables, rows, strict=True)]
    print_table(f"{title}: test RMSE or log loss", named)
    ratios = np.array([float(row["over the better"]) for row in rows])
    mean = np.exp(np.log(ratios).mean())
    print(f"\nThe ratios have a geometric mean of {mean:.3f}, and the worst is {max(ratios):.3f}.")
    print(
        f"\nIn all, compare took {sum(ours):.1f} s and LightGBM {sum(theirs):.1f} s: "
        f"{sum(ours) / sum(theirs):.1f} times as long, on {cores()} threads each."
    )


def measure(plan: Plan) -> None:
    _print("Real tables", dict(plan.cases(TABLES.items())), None)
    if not plan.quick:
        _print("Other tables, split at random", OTHERS, plan.first_seed)

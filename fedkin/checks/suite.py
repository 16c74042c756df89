"""The common checks. Each runs a strategy and yields what is wrong, with the usual cause."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from base.logs import log
from base.screen import progress
from fedkin.checks.case import Case, outcome, stored, weights_of
from fedkin.checks.grids import FaultyGrid, StoppedError, StoppingGrid, silence
from fedkin.config import Config, merge
from fedkin.runtimes.embedded import EmbeddedGrid
from models.families.cox import Cox
from strategies.engine.federation import AbsenceError
from strategies.registry import tasks_of
from strategies.shared.method import Method


def same_seed_same_result(case: Case) -> Iterator[str]:
    if outcome(case.run()) != outcome(case.plain):
        yield "two runs differ. Draw all randomness from job.rng."


def dealing_changes_nothing(case: Case) -> Iterator[str]:
    """Check that it does not matter how the sites are spread over nodes."""
    for nodes in 4, 9:
        dealt, plain = case.run(EmbeddedGrid(nodes)), case.plain
        if (
            dealt.groups != plain.groups
            or dealt.result["exchanges"] != plain.result["exchanges"]
            or not np.allclose(weights_of(dealt), weights_of(plain), atol=1e-6, rtol=1e-7)
        ):
            yield f"{nodes} nodes give another result than one. A step must not mix its sites."


def resumes_after_any_exchange(case: Case) -> Iterator[str]:
    last = case.plain.result["exchanges"]
    for stop in range(1, last):  # each attempt repeats the roll call, and gets one step further
        with suppress(StoppedError):
            case.run(StoppingGrid(min(stop, 2)), out="stopped", resume=True)
    resumed = case.run(out="stopped", resume=True)
    if outcome(resumed) != outcome(case.plain) or resumed.result["resumed_at"] != last - 1:
        yield "a resumed run differs. Keep nothing that cannot be derived again from the replies."


def saved_models_give_the_scores(case: Case) -> Iterator[str]:
    from sklearn import metrics

    scorers: dict[str, tuple[str, Callable[[Array, Array], float]]] = {
        "regression": ("mse", metrics.mean_squared_error),
        "classification": ("accuracy", metrics.accuracy_score),
        "count": ("deviance", metrics.mean_poisson_deviance),
        "survival": ("partial_log_loss", _partial_log_loss),
        "clustering": ("nmi", metrics.normalized_mutual_info_score),
    }
    name, score = scorers[case.plain.result["task"]]
    held_out = [site for site, x in case.plain.result["sites"].items() if x.get("held_out")]
    scored = (case.columns["use"] == "test") | np.isin(case.columns["site"], held_out)
    shuffled = np.random.default_rng(0).permutation(np.flatnonzero(scored))
    test = {column: cells[shuffled] for column, cells in case.columns.items()}
    predicted = case.plain.predict({k: x for k, x in test.items() if k not in ("y", "use")})
    y = np.column_stack([test["y"], test["days"]]) if "days" in test else test["y"]
    for site, entry in case.plain.result["sites"].items():
        rows = test["site"] == site
        if site in held_out and not entry["test"]:  # it has no model without its outcomes
            continue
        if not np.isclose(entry["test"][name], score(y[rows], predicted[rows])):
            yield f"the saved model of {site!r} does not give its reported {name}."


def _partial_log_loss(y: Array, predicted: Array) -> float:
    return float(Cox().value(predicted[:, None], y, np.ones(len(y)))) / len(y)


def test_rows_change_no_model(case: Case) -> Iterator[str]:
    rng, columns = np.random.default_rng(0), dict(case.columns)
    test, y = columns["use"] == "test", columns["y"]
    noises: dict[str, Array] = {"f": rng.normal(50, 9, len(y)), "i": rng.integers(2, size=len(y))}
    noise = noises.get(y.dtype.kind, rng.choice(["low", "odd"], len(y)))
    others: Json = {"y": noise, "x0": 1000.0, "kind": "mauve"}
    for name, cells in others.items():
        columns[name] = np.where(test, cells, columns[name])
    noisy = case.run(columns=columns)
    kept = slice(2 if noisy.result.get("effects") else None)  # their history is of all rows
    if (
        stored(noisy)[kept] != stored(case.plain)[kept]
        or noisy.result["test"] == case.plain.result["test"]
    ):
        yield "noise in the test rows changes the models. Use site.fitting and site.holdout alone."


def a_site_may_miss_rounds(case: Case) -> Iterator[str]:
    patchy = case.run(FaultyGrid(6, "s01", {2, 3}, silence), participation=1)
    runs, excused = [patchy], ""
    if patchy.history["sites"].min() == 6:  # it has no second round, so miss each exchange in turn
        excused = "s01"
        for exchange in range(3, patchy.result["exchanges"]):
            with suppress(AbsenceError):  # the exchange needs every site
                runs.append(case.run(FaultyGrid(6, "s01", {exchange}, silence, by="exchange")))
    for run in runs:
        scored = all(x["test"] for site, x in run.result["sites"].items() if site != excused)
        if not (scored and np.isfinite(weights_of(run)).all()):
            yield "a site is left without a sound model. `replies.index` says who answered."


def a_site_may_have_one_row_or_no_labels(case: Case) -> Iterator[str]:
    sites, y = case.columns["site"], case.columns["y"]
    kept = (sites != "s04") | (np.arange(len(y)) == np.argmax(sites == "s04"))
    columns = case.columns | {"y": np.where(sites == "s05", "", y.astype(str))}
    small = case.run(columns={name: cells[kept] for name, cells in columns.items()})
    if not np.isfinite(weights_of(small)).all():
        yield "the models are not finite. Mind a division by no rows."


CHECKS: tuple[Callable[[Case], Iterator[str]], ...] = (
    same_seed_same_result,
    dealing_changes_nothing,
    resumes_after_any_exchange,
    saved_models_give_the_scores,
    test_rows_change_no_model,
    a_site_may_miss_rounds,
    a_site_may_have_one_row_or_no_labels,
)


def check(
    strategy: str | type[Method], *configs: Config, quiet: bool = False, **settings: Any
) -> None:
    """Put a strategy through the checks for each of its tasks. Raise `FedkinError` if any fails."""
    given, failures = merge(*configs, settings, {"strategy": strategy}), []
    for task in [given["task"]] if "task" in given else tasks_of(given["strategy"]):
        with tempfile.TemporaryDirectory() as folder:
            case = Case(Path(folder), given | {"task": task})
            _ = case.plain  # if even this fails, its own error says most
            for one in CHECKS:
                name = f"{task}, {one.__name__.replace('_', ' ')}"
                try:
                    fault = next(one(case), "")
                except Exception as error:  # the strategy is the user's code
                    fault = f"{type(error).__name__}: {error}"
                with progress(quiet):
                    log.info("%s  %s", "FAILED" if fault else "ok    ", name)
                if fault:
                    failures.append(f"\n  {name}: {fault}")
    if failures:
        raise FedkinError(f"{given['strategy']} fails these checks:{''.join(failures)}")

"""The checks that every registered strategy passes."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import ArrayRecord
from flwr.serverapp.strategy import Strategy
from sklearn.metrics import normalized_mutual_info_score

from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.method import Method
from strategies.registry import METHODS

from support import (
    ROOT,
    FaultyGrid,
    ReversingGrid,
    StoppedError,
    StoppingGrid,
    as_file,
    regressions,
    silence,
    weights_of,
)

NETWORK = {"model.name": "mlp", "model.hidden": 8, "train.batch": 6, "train.steps": 3}
OWN_NETWORK = {"model.name": f"{ROOT}/tests/networks.py:noisy", "train.steps": 2, "train.lr": 0.1}
#: Beyond each method's defaults, the settings that take other paths through it.
VARIANTS = {
    "fmtc": [
        {"fmtc.p": 0.5, "participation": 0.7, "fmtc.map": "fourier", "fmtc.width": 30},
        {"fmtc.clusters": "auto", "fmtc.most-clusters": 3, "fmtc.ids": "common"},
        {"fmtc.align": False, "fmtc.axis": "site", "fmtc.solver": "gradient"},
        {"fmtc.map": "network", "model.hidden": 12, "train.steps": 2},
        {"fmtc.map": "landmarks", "fmtc.consensus": "average"},
    ],
    "ifca": [
        {"ifca.start": "random", "ifca.restarts": 2, "participation": 0.7, "ifca.recheck": 2},
        {"ifca.start": "random", "ifca.prune": False, "ifca.averaging": "gradients"},
        NETWORK | {"ifca.clusters": "auto", "ifca.head": 1, "ifca.pretrain": 1, "train.lr": 0.1},
        {"ifca.finetune": True, "train.optimizer": "adam", "train.lr": 0.03, "train.steps": 2},
    ],
    "sattler": [{"sattler.stationary": 1, "sattler.cosine": 1, "participation": 0.7}],
    "gtv": [
        {"gtv.solver": "fedrelax", "gtv.penalty": "squared", "gtv.alpha": 0.1, "gtv.graph": "kl"},
        {"gtv.solver": "primal-dual", "gtv.graph": "mmd", "participation": 0.7},
        {"gtv.solver": "newton", "gtv.penalty": "l1", "data.test-sites": 0.2},
        NETWORK | {"gtv.graph": "gradients"},
    ],
    "fedavg": [NETWORK | {"participation": 0.7, "train.lr": 0.05}, OWN_NETWORK],
}
CASES = [
    *({"strategy": method.name, "task": task} for method in METHODS for task in method.tasks),
    *({"strategy": name} | variant for name in VARIANTS for variant in VARIANTS[name]),
]


@pytest.fixture(params=CASES, ids=lambda case: "-".join(Path(str(x)).name for x in case.values()))
def case(request):
    """Return settings and their rows: two groups of sites, of unequal sizes."""
    frame = regressions([[2, -1, 0.5, 0], [-2, 1, 0.5, 1]] * 3, rows=[24, 32, 20, 28, 24, 16])
    frame["kind"] = np.resize(["red", "green", "blue", "red", "red"], len(frame))
    frame["use"] = np.resize(["train", "test", "train", "validation"], len(frame))
    if request.param.get("task") != "regression":
        frame["y"] = pd.cut(frame["y"], [-np.inf, -1, 1, np.inf], labels=["low", "mid", "high"])
    common = {"data.split-column": "use", "rounds": 4, "ifca.clusters": 2, "fmtc.clusters": 3}
    return as_file(frame) | common | {"gtv.neighbours": 2} | request.param, frame


def outcome(run):
    """Return all that a run stores, except where and how it ran."""
    result = {k: v for k, v in run.result.items() if k not in ("settings", "resumed_at")}
    files = ("weights.safetensors", "model.json", "history.csv")
    return result, [(run.path / name).read_bytes() for name in files]


def test_the_same_seed_gives_the_same_result(case, run):
    settings, _ = case
    assert outcome(run(settings, seed=3)) == outcome(run(settings, seed=3))


def test_reply_order_changes_nothing(case, run):
    settings, _ = case
    in_order = run(settings, grid=EmbeddedGrid(nodes=3))
    assert outcome(run(settings, grid=ReversingGrid(nodes=3))) == outcome(in_order)


@pytest.mark.parametrize("nodes", [4, 9])
def test_dealing_changes_nothing_beyond_rounding(case, run, nodes):
    settings, _ = case
    together, dealt = run(settings), run(settings, grid=EmbeddedGrid(nodes))
    np.testing.assert_allclose(weights_of(dealt), weights_of(together), atol=1e-6)
    assert dealt.groups == together.groups
    assert dealt.result["exchanges"] == together.result["exchanges"]


def test_resuming_after_any_exchange_gives_the_unbroken_result(case, run):
    settings = case[0] | {"baselines": "local"}
    unbroken = run(settings)
    settings |= {"out": "stopped", "resume": True}
    last = unbroken.result["exchanges"]
    for stop in range(1, last):  # each attempt repeats the roll call, and gets one step further
        with pytest.raises(StoppedError):
            run(settings, grid=StoppingGrid(min(stop, 2)))
        failed = json.loads(Path("stopped/result.json").read_text())
        assert (failed["status"], failed["exchanges"]) == ("failed", stop)
    resumed = run(settings, grid=StoppingGrid(2))
    assert outcome(resumed) == outcome(unbroken)
    assert resumed.result["resumed_at"] == last - 1


def test_a_saved_run_predicts_what_it_reported(case, run):
    settings, frame = case
    saved = run(settings)
    settings["data.path"].unlink()
    test = frame[frame["use"] == "test"].sample(frac=1, random_state=0)
    test = test.assign(prediction=saved.predict(test.drop(columns=["y", "use"])))
    for site, rows in test.groupby("site"):
        true, predicted = rows["y"].to_numpy(), rows["prediction"].to_numpy()
        if saved.result["task"] == "regression":
            name, score = "mse", np.mean((true - predicted) ** 2)
        elif saved.result["task"] == "classification":
            name, score = "accuracy", np.mean(true == predicted)
        else:
            name, score = "nmi", normalized_mutual_info_score(true, predicted)
        assert saved.result["sites"][site]["test"][name] == pytest.approx(score)


def test_noise_in_the_test_rows_changes_no_model(case, run):
    settings, frame = case
    clean, rng = run(settings), np.random.default_rng(0)
    test = frame["use"] == "test"
    numeric = frame["y"].dtype == float
    noise = rng.normal(50, 9, len(frame)) if numeric else rng.choice(["low", "odd"], len(frame))
    frame["y"] = np.where(test, noise, frame["y"])
    frame.loc[test, ["x0", "kind"]] = 1000.0, "mauve"
    as_file(frame)
    noisy = run(settings)
    assert outcome(noisy)[1] == outcome(clean)[1]
    assert noisy.result["test"] != clean.result["test"]


def test_a_site_may_miss_rounds(case, run):
    settings = case[0] | {"participation": 1}
    grid = FaultyGrid(nodes=6, site="s01", rounds={2, 3}, fault=silence)
    patchy = run(settings, grid=grid)
    assert np.isfinite(weights_of(patchy)).all()
    assert all(site["test"] for site in patchy.result["sites"].values())
    has_rounds = pd.read_csv(patchy.path / "history.csv")["round"].max() > 1
    assert any("'s01' gave no usable answer" in w for w in patchy.result["warnings"]) == has_rounds


def test_flowers_own_loop_can_drive_it(case, run, monkeypatch):
    settings, _ = case
    ours = run(settings)
    monkeypatch.setattr(
        Method, "start", lambda self, grid: Strategy.start(self, grid, ArrayRecord(), num_rounds=60)
    )
    assert outcome(run(settings)) == outcome(ours)


@pytest.mark.parametrize("name", [m.name for m in METHODS if "regression" in m.tasks])
def test_sites_with_one_row_or_no_labels_take_part(name, run):
    frame = regressions([[1, 2]] * 4, rows=[30, 30, 1, 5])
    frame.loc[frame["site"] == "s03", "y"] = np.nan
    saved = run(as_file(frame), {"ifca.clusters": 1}, strategy=name)
    assert np.isfinite(saved.predict({"x0": [1.0]}, site="s02")).all()
    assert any("'s03'" in warning for warning in saved.result["warnings"])
    if name == "local":
        assert "s03" not in saved.sites
    else:
        assert saved.predict({"x0": [1.0]}, site="s03")[0] == pytest.approx(3, abs=0.3)

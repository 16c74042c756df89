"""`strategy=auto`, and the verdict on each site."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import fedkin
from data.formats.frames import from_columns
from data.schema.splits import Split, Use
from data.schema.targets import Classes
from data.sites import Rows
from fedkin.checks.case import weights_of
from models.families.registry import FAMILIES

from support import as_file, blobs, regressions

RIDGE = {"model.ridge": 0.001, "rounds": 10}


def with_uses(frame, uses=("train", "test", "train", "validation", "train")):
    frame = frame.assign(use=np.resize(uses, len(frame)))
    return frame, as_file(frame) | {"data.split-column": "use"}


@given(st.integers(1, 40), st.sampled_from([0, 0.1, 0.2, 0.5]), st.integers(0, 9))
def test_the_folds_share_out_the_fitted_rows_and_never_use_a_test_row(rows, validation, seed):
    split, table = (
        Split(seed=seed, validation=validation, test=0.2),
        from_columns({"x": range(rows)}, ""),
    )
    uses = split.uses("a", table)
    folds = np.array(
        [split.model_copy(update={"fold": x}).uses("a", table) for x in range(split.folds)]
    )
    assert ((folds == Use.NONE) == (uses == Use.TEST)).all()
    assert ((folds == Use.TEST).sum(axis=0) == (uses != Use.TEST)).all()
    assert (folds[0, uses == Use.VALIDATION] == Use.TEST).all()


def test_cross_validation_in_time_never_looks_ahead():
    split = Split(order_by="t", cuts=(6, 8), earlier=4, fold=0)
    assert split.uses("a", from_columns({"t": range(10)}, "")).tolist() == [0] * 4 + [
        1,
        1,
        2,
        2,
        3,
        3,
    ]


@pytest.mark.slow
def test_a_candidates_loss_is_that_of_a_run_tested_on_the_validation_rows(run):
    frame, settings = with_uses(regressions([[1, 2, 0], [2, 1, 0]] * 2, rows=30, noise=1))
    settings |= {"data.standardize": False, "rounds": 5, "summaries": False}
    evidence = run(settings, strategy="auto").result["auto"]["evidence"]
    as_file(frame[frame["use"] != "test"].replace({"use": {"validation": "test"}}))
    for row in evidence:
        alone = run(settings, row["settings"], strategy=row["strategy"])
        assert row["validation_loss"] == pytest.approx(alone.result["test"]["rmse"], rel=1e-5)


@pytest.mark.parametrize(
    ("weights", "good"),
    [
        ([[2, -1, 1, 1, 0]] * 8, {"pooled", "mixed", "fedavg", "ifca", "gtv"}),
        ([[2, -1, 1, 1, 0], [-2, 1, 1, 0, 0]] * 4, {"ifca", "gtv"}),
    ],
)
def test_auto_shares_where_that_is_right_and_is_then_that_method(run, weights, good):
    settings = as_file(regressions(weights, rows=20, noise=0.7)) | RIDGE
    auto = run(settings, strategy="auto")
    chosen = auto.result["auto"]["strategy"]
    assert chosen in good
    named = run(settings, auto.result["auto"]["settings"], strategy=chosen)
    np.testing.assert_allclose(weights_of(auto), weights_of(named), atol=1e-3)
    new = regressions(weights[:1], seed=1).drop(columns="site")
    assert auto.join(new, "new") == named.join(new, "new")
    np.testing.assert_allclose(auto.predict(new, "new"), named.predict(new, "new"), atol=1e-2)


def test_auto_clusters_if_there_is_no_target(run):
    result = run(
        as_file(blobs(sites=3)), {"data.target": "", "data.ignore": "y"}, strategy="auto"
    ).result
    assert (result["auto"]["strategy"], result["details"]["clusters"]) == ("fmtc", 3)


@given(st.lists(st.tuples(st.integers(-3, 3), st.booleans()), min_size=1))
def test_auc_is_scikit_learns_with_ties_and_undefined_for_one_class(pairs):
    x, y = np.array(pairs, float).T
    rows, target = Rows(x[:, None], y), Classes(name="y", labels=("a", "b"))
    auc = FAMILIES["logistic"].scores(20.0 * rows.x, rows.y, target, rows.weights)["auc"]
    assert auc == (pytest.approx(roc_auc_score(y, x)) if 0 < y.mean() < 1 else None)


def test_an_undefined_score_is_left_out_of_the_mean_and_counted(run):
    frame = regressions([[1, 0], [1, 0], [0, 9]], rows=50, noise=1)
    saved = run(as_file(frame.assign(y=frame["y"] > 0)), strategy="fedavg")
    aucs = saved.scores["auc"]
    assert aucs.isna().tolist() == [False, False, True]
    assert saved.result["test"]["auc"] == pytest.approx(aucs.mean())
    assert saved.result["test_undefined"] == {"accuracy": 0, "auc": 1, "log_loss": 0, "brier": 0}
    assert "auc is undefined at 1 of these" in saved.summary()


@pytest.mark.slow
def test_the_four_hospitals_saved_in_four_ways(real_data, cli, tmp_path):
    heart = pd.read_csv(real_data / "heart_4_hospitals.csv")
    (folder := tmp_path / "hospitals").mkdir()
    own = {name: rows.drop(columns="hospital") for name, rows in heart.groupby("hospital")}
    own["cleveland"].to_excel(folder / "cleveland.xlsx", index=False, startrow=2)
    own["hungarian"].rename(columns=str.upper).to_parquet(folder / "hungarian.parquet")
    own["switzerland"].to_csv(folder / "switzerland.csv", sep=";", decimal=",", na_rep="?")
    own["va"].to_csv(folder / "va.txt", sep="\t", index=False, encoding="utf-16", na_rep="NA")
    words = "data.target=num", "data.positive=>0", "data.missing=chol:0", "model.ridge=0.01"
    cli("compare", *words, f"data.path={folder}", "out=four")
    one = f"data.path={real_data}/heart_4_hospitals.csv", "data.site-column=hospital"
    assert "Gain of" in cli("compare", *words, *one, "out=one")[1]
    four = fedkin.load("four")
    assert four.result["baselines"].keys() == {
        "pooled",
        "mixed",
        "local",
        "fedavg",
        "finetune",
        "ifca",
        "gtv",
    }
    pd.testing.assert_frame_equal(four.comparison, fedkin.load("one").comparison)


@pytest.mark.parametrize(
    ("hidden", "more", "coupled"), [(2, {}, True), (9, {}, False), (9, {"gtv.alpha": 1}, True)]
)
def test_for_a_network_auto_fine_tunes_ifca_and_spares_a_large_gtv(
    run, monkeypatch, hidden, more, coupled
):
    monkeypatch.setattr("strategies.selection.auto.candidates._MOST_COUPLED", 50)
    given = as_file(regressions([[1, 2], [-2, 1]] * 2)) | {"model.name": "mlp", "train.lr": 0.05}
    saved = run(given, more, {"model.hidden": hidden}, strategy="auto", rounds=2)
    tried = {x["strategy"]: x["settings"] for x in saved.result["auto"]["evidence"]}
    assert (tried["ifca"], "gtv" in tried) == ({"ifca.finetune": True}, coupled)

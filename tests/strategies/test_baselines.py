import json

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.linear_model import LogisticRegression, Ridge

from fedkin.checks.case import weights_of

from support import RAW, as_file, designs, regressions


@pytest.fixture
def frame():
    return regressions([[2, -1, 0], [1, 1, 1], [0, 3, -1]], rows=[10, 50, 25], noise=2)


def fitted(estimator, x, y):
    estimator.fit(x[:, :-1], y)
    return np.append(estimator.coef_, estimator.intercept_)


def test_fedavg_with_one_step_is_gradient_descent_on_the_pooled_rows(frame, run):
    steps = {"train.steps": 1, "train.lr": 0.1, "model.ridge": 0.5}
    saved = run(as_file(frame), RAW, steps, strategy="fedavg", rounds=3)
    x, y = (np.concatenate(parts) for parts in zip(*designs(frame), strict=True))
    w = np.zeros(3)
    for _ in range(3):
        w -= 0.1 * (2 * x.T @ (x @ w - y) / len(y) + 2 * 0.5 * w * [1, 1, 0])
    np.testing.assert_allclose(weights_of(saved), np.tile(w, (3, 1)))


def test_fine_tuning_is_a_step_from_fedavg_at_each_site(frame, run):
    settings = as_file(frame) | RAW | {"train.steps": 1, "train.lr": 0.1, "model.ridge": 0}
    w = weights_of(run(settings, strategy="fedavg"))[0]
    expected = [w - 0.1 * 2 * x.T @ (x @ w - y) / len(y) for x, y in designs(frame)]
    np.testing.assert_allclose(weights_of(run(settings, strategy="finetune")), expected)


def test_local_regression_is_each_sites_ridge_fit(frame, run):
    saved = run(as_file(frame), RAW, {"model.ridge": 0.1}, strategy="local")
    expected = [fitted(Ridge(0.1 * len(y)), x, y) for x, y in designs(frame)]
    assert saved.result["converged"]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-5)


def test_local_classification_is_each_sites_logistic_fit(frame, run):
    frame["y"] = (frame["y"] > 0).astype(int)
    saved = run(as_file(frame), RAW, {"model.ridge": 0.1}, strategy="local")
    expected = [
        fitted(LogisticRegression(C=1 / (0.2 * len(y)), tol=1e-10), x, y) for x, y in designs(frame)
    ]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-5)


def test_a_baseline_scores_as_it_would_alone(frame, run):
    beside = run(as_file(frame), strategy="gtv", baselines="local,fedavg").result["baselines"]
    for name in ("local", "fedavg"):
        assert beside[name]["sites"] == run(as_file(frame), strategy=name).result["sites"]


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["local", "gtv", "fedavg", "finetune", "ifca"])
def test_a_rare_risk_is_predicted_at_its_rate(run, strategy):
    frame = regressions([[1.5, -7]] * 4, rows=10_000, noise=0)
    frame["y"] = (np.random.default_rng(1).random(len(frame)) < expit(frame["y"])).astype(int)
    saved = run(as_file(frame), {"data.test": 0}, strategy=strategy)
    assert saved.result["model"]["ridge"] == pytest.approx(1e-5)
    expected = np.asarray(saved.probabilities(frame))[:, 1].sum()
    assert expected == pytest.approx(frame["y"].sum(), rel=0.02)


@pytest.mark.parametrize(("classes", "ridge"), [(0, 0), (0, "auto"), (2, "auto"), (3, "auto")])
def test_gtv_with_alpha_0_is_local_on_collinear_and_one_class_sites(run, classes, ridge):
    frame = regressions([[0, 1, 0]] * 4, rows=[60, 60, 20, 3], noise=1)
    frame["x1"] = frame["x0"] + 1e-3 * frame["x1"]
    if classes:
        frame["y"] = pd.qcut(frame["y"], classes, labels=False).where(frame["site"] < "s02", 0)
    settings = as_file(frame) | {"model.ridge": ridge, "data.test": 0}
    alone, apart = run(settings, strategy="local"), run(settings, {"gtv.alpha": 0}, strategy="gtv")
    assert alone.result["converged"]
    assert apart.result["converged"]
    np.testing.assert_allclose(weights_of(apart), weights_of(alone), rtol=1e-3, atol=1e-4)


def test_the_schema_counts_fitted_labelled_rows_and_an_export_does_not(frame, run):
    frame["y"] = (frame["y"] > 0).astype(int).where(frame["site"] != "s00")
    frame["part"] = np.where(frame.index % 5, "train", "test")
    saved = run(as_file(frame), {"data.split-column": "part"}, strategy="local")
    counts = frame.query("part == 'train'")["y"].value_counts().sort_index().tolist()
    for one, expected in ((saved, [60, 2, counts]), (saved.export("s01"), [0, 0, []])):
        schema = json.loads((one.path / "model.json").read_text())["schema"]
        assert [schema[key] for key in ("rows", "sites", "counts")] == expected

import numpy as np
import pytest
from sklearn.linear_model import LogisticRegression, Ridge

from fedkin.checks.case import weights_of

from support import RAW, as_file, designs, regressions


@pytest.fixture
def frame():
    return regressions([[2, -1, 0], [1, 1, 1], [0, 3, -1]], rows=[10, 50, 25], noise=2)


def test_fedavg_with_one_step_is_gradient_descent_on_the_pooled_rows(frame, run):
    steps = {"train.steps": 1, "train.lr": 0.1, "model.ridge": 0.5}
    saved = run(as_file(frame), RAW, steps, strategy="fedavg", rounds=3)
    x, y = (np.concatenate(parts) for parts in zip(*designs(frame), strict=True))
    w = np.zeros(3)
    for _ in range(3):
        w -= 0.1 * (2 * x.T @ (x @ w - y) / len(y) + 2 * 0.5 * w)
    np.testing.assert_allclose(weights_of(saved), np.tile(w, (3, 1)))


def test_fine_tuning_is_a_step_from_fedavg_at_each_site(frame, run):
    settings = as_file(frame) | RAW | {"train.steps": 1, "train.lr": 0.1, "model.ridge": 0}
    w = weights_of(run(settings, strategy="fedavg"))[0]
    expected = [w - 0.1 * 2 * x.T @ (x @ w - y) / len(y) for x, y in designs(frame)]
    np.testing.assert_allclose(weights_of(run(settings, strategy="finetune")), expected)


def test_local_regression_is_each_sites_ridge_fit(frame, run):
    saved = run(as_file(frame), RAW, {"model.ridge": 0.1}, strategy="local")
    expected = [Ridge(0.1 * len(y), fit_intercept=False).fit(x, y).coef_ for x, y in designs(frame)]
    assert saved.result["converged"]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-5)


def test_local_classification_is_each_sites_logistic_fit(frame, run):
    frame["y"] = (frame["y"] > 0).astype(int)
    saved = run(as_file(frame), RAW, {"model.ridge": 0.1}, strategy="local")
    expected = [
        LogisticRegression(C=1 / (0.2 * len(y)), fit_intercept=False, tol=1e-10).fit(x, y).coef_[0]
        for x, y in designs(frame)
    ]
    np.testing.assert_allclose(weights_of(saved), expected, atol=1e-5)


def test_a_baseline_scores_as_it_would_alone(frame, run):
    beside = run(as_file(frame), strategy="gtv", baselines="local,fedavg").result["baselines"]
    for name in ("local", "fedavg"):
        assert beside[name]["sites"] == run(as_file(frame), strategy=name).result["sites"]

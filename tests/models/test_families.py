"""Each loss against finite differences and scikit-learn, and a new one in every strategy."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import approx_fprime
from scipy.special import softmax
from sklearn import linear_model, metrics

from data.schema.targets import Classes, Quantity
from fedkin.checks.case import weights_of
from models.families.gaussian import Gaussian
from models.families.registry import FAMILIES

from support import RAW, ROOT, as_file, regressions


@pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)
@given(seed=st.integers(0, 2**32 - 1))
def test_the_derivatives_are_those_of_the_value(family, seed):
    rng, columns = np.random.default_rng(seed), family.columns(3)
    x, weights, flat = rng.normal(size=(7, 2)), rng.random(7), rng.normal(size=2 * columns)
    y = rng.integers(max(columns, 2), size=7).astype(float)

    def terms(flat):
        outputs = x @ flat.reshape(columns, 2).T
        return outputs, family.response(y, outputs), weights

    def gradient(flat):
        return (family.gradient(*terms(flat)).T @ x).ravel()

    by_differences = approx_fprime(flat, lambda flat: family.value(*terms(flat)))
    np.testing.assert_allclose(gradient(flat), by_differences, atol=1e-5)
    hessian = family.hessian(x, *terms(flat))
    np.testing.assert_allclose(hessian, approx_fprime(flat, gradient), atol=1e-5)
    least, most = family.curvature_bounds
    eigenvalues = np.linalg.eigvalsh(family.curvature(terms(flat)[0]))
    assert least - 1e-12 <= eigenvalues.min() <= eigenvalues.max() <= most + 1e-12


def test_the_gaussian_scores_are_in_the_targets_units():
    outputs, y = np.random.default_rng(0).normal(size=(2, 30))
    true, predicted = 3 * y + 7, 3 * outputs + 7
    scores = FAMILIES["gaussian"].scores(outputs[:, None], y, Quantity(name="y", shift=7, scale=3))
    assert scores["rmse"] == pytest.approx(metrics.root_mean_squared_error(true, predicted))
    assert scores["mse"] == pytest.approx(metrics.mean_squared_error(true, predicted))
    assert scores["r2"] == pytest.approx(metrics.r2_score(true, predicted))


def test_the_multinomial_scores_are_scikit_learns():
    rng = np.random.default_rng(0)
    outputs, y = rng.normal(size=(30, 3)), rng.integers(3, size=30).astype(float)
    scores = FAMILIES["multinomial"].scores(outputs, y, Classes(name="y", labels=list("abc")))
    chances = softmax(outputs, axis=1)
    assert scores["accuracy"] == pytest.approx(metrics.accuracy_score(y, chances.argmax(1)))
    assert scores["auc"] == pytest.approx(metrics.roc_auc_score(y, chances, multi_class="ovr"))
    assert scores["log_loss"] == pytest.approx(metrics.log_loss(y, chances))


class Poisson(Gaussian):
    """A loss without classes that is not squared error."""

    quadratic, curvature_bounds = False, (0, 50)

    def losses(self, outputs, response):
        return (np.exp(outputs) - response * outputs + 5)[..., 0]

    def derivatives(self, outputs, response):
        return np.exp(outputs) - response

    def curvature(self, outputs):
        return np.exp(outputs)[..., None]


@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "fedavg", "train.steps": 1, "rounds": 150},
        {"strategy": "local", "model.name": f"{ROOT}/tests/networks.py:linear"},
        {"strategy": "ifca", "ifca.clusters": 1, "train.batch": 59, "train.decay": 0.8},
        {"strategy": "gtv", "gtv.alpha": 0},
        {"strategy": "gtv", "gtv.alpha": 0, "gtv.solver": "newton"},
    ],
    ids=lambda settings: "-".join(map(str, settings.values()))[:20],
)
def test_a_new_family_is_all_that_the_strategies_need(run, monkeypatch, settings):
    monkeypatch.setitem(FAMILIES, "gaussian", Poisson())
    frame = regressions([[0.5, -0.3, 0.4]], rows=60)
    frame["y"] = np.random.default_rng(0).poisson(np.exp(frame["y"]))
    fitted = run(as_file(frame), RAW, {"task": "regression", "model.ridge": 0}, settings)
    exact = linear_model.PoissonRegressor(alpha=0, tol=1e-9).fit(frame[["x0", "x1"]], frame["y"])
    np.testing.assert_allclose(weights_of(fitted), [[*exact.coef_, exact.intercept_]], atol=3e-3)

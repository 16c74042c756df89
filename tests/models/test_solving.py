import numpy as np
import pytest
from scipy import sparse
from scipy.special import expit, softmax
from sklearn.linear_model import LogisticRegression, Ridge

from data.sites import Rows
from models.families.registry import FAMILIES
from models.linear import solving
from models.linear.model import Linear
from models.linear.solving import solve_alone

from support import loss_of


@pytest.fixture(params=["factored", "iterative"], autouse=True)
def system(request, monkeypatch):
    if request.param == "iterative":
        monkeypatch.setattr(solving, "_FACTORED", 0)


@pytest.mark.parametrize("classes", [0, 2, 3])
@pytest.mark.parametrize(("rows", "inputs"), [(60, 5), (9, 40)])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_scikit_learn_agrees_from_any_start(classes, rows, inputs, form):
    rng = np.random.default_rng(0)
    x = (rng.random((rows, inputs)) < 0.3).astype(float)
    y = np.arange(rows) % classes if classes else rng.normal(size=rows)
    model = Linear(inputs=inputs, ridge=0.01, **loss_of(classes))
    exact = LogisticRegression(C=50 / rows, tol=1e-12) if classes else Ridge(0.01 * rows)
    expected = np.append(exact.fit(x, y).coef_, exact.intercept_)
    for start in (None, 1.1 * expected, 100 * model.random(rng)):
        weights, converged = solve_alone(model, Rows(form(x), y), start)
        assert converged
        np.testing.assert_allclose(weights, expected, atol=1e-5)


@pytest.mark.parametrize("classes", [0, 2])
def test_without_a_ridge_units_and_collinearity_do_not_matter(classes):
    rng = np.random.default_rng(0)
    a, b, c, noise = rng.normal(size=(4, 200))
    y = (b + noise > 0) * 1.0 if classes else b + noise
    plain = np.column_stack([a, b, c])
    hard = np.column_stack([1e6 * a, a + 1e-4 * b, 1e-4 * c + 3, np.full(200, 0.1), a])
    outputs = []
    for x in (plain, hard):
        model = Linear(inputs=x.shape[1], ridge=0, **loss_of(classes))
        weights, converged = solve_alone(model, Rows(x, y))
        outputs.append(model.outputs(weights, x))
        assert converged
    np.testing.assert_allclose(*outputs, atol=1e-4)


def test_few_rows_without_a_ridge_are_fitted_exactly_or_have_no_optimum():
    x, y = np.random.default_rng(0).normal(size=(4, 9)), np.array([0.0, 1, 1, 0])
    model = Linear(inputs=9, ridge=0, **loss_of(0))
    weights, converged = solve_alone(model, Rows(x, y))
    assert converged
    np.testing.assert_allclose(model.predict(weights, x), y, atol=1e-6)
    assert not solve_alone(Linear(inputs=9, ridge=0, **loss_of(2)), Rows(x, y))[1]


@pytest.mark.parametrize("ridge", [0, 1e-6, 1e-3])
@pytest.mark.parametrize("rows", [1, 2, 3])
def test_counts_that_are_fitted_exactly_have_converged(rows, ridge):
    model = Linear(inputs=4, ridge=ridge, classes=0, family=FAMILIES["poisson"])
    for rng in map(np.random.default_rng, range(20)):
        x, y = rng.normal(size=(rows, 4)), rng.integers(1, 200, (rows, 2)) / [1, 100]
        weights, converged = solve_alone(model, Rows(x, y))
        assert converged
        np.testing.assert_allclose(model.predict(weights, x) * y[:, 1], y[:, 0], atol=0.2)


@pytest.mark.parametrize("ridge", [0, 1e-3])
def test_a_site_without_events_has_a_finite_optimum(ridge):
    x, y = np.random.default_rng(0).normal(size=(9, 2)), np.tile([0, 2.0], (9, 1))
    for family, expected in ("cox", 0), ("poisson", 0.5 / 18):
        model = Linear(inputs=2, ridge=ridge, classes=0, family=FAMILIES[family])
        weights, converged = solve_alone(model, Rows(x, y))
        assert converged
        np.testing.assert_allclose(model.predict(weights, x), expected, atol=1e-9)


@pytest.mark.parametrize("rows", [1, 3, 50])
@pytest.mark.parametrize("classes", [2, 3])
def test_a_class_without_rows_gets_about_half_of_one(rows, classes):
    x, y = np.random.default_rng(0).normal(size=(rows, 4)), np.arange(rows) % (classes - 1)
    model = Linear(inputs=4, ridge=0.01, **loss_of(classes))
    weights, converged = solve_alone(model, Rows(x, y))
    outputs = model.outputs(weights, x)
    assert converged
    assert 0.24 < (softmax(outputs, axis=1) if classes > 2 else expit(outputs))[:, -1].sum() < 0.5


@pytest.mark.parametrize("rows", [1, 3, 30])
def test_the_least_curvature_is_the_hessians(rows):
    x = np.random.default_rng(0).normal(2, size=(rows, 6))
    design = np.column_stack([x, np.ones(rows)])
    exact = np.linalg.eigvalsh(2 * design.T @ design / rows + np.diag([0.2] * 6 + [0]))[0]
    model = Linear(inputs=6, ridge=0.1, **loss_of(0))
    assert model.least_curvature(Rows(x, np.zeros(rows))) == pytest.approx(exact)

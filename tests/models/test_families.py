"""Each loss against finite differences and another library, and in every solver."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from lifelines.utils import concordance_index
from scipy.optimize import approx_fprime
from scipy.special import expit, softmax
from sklearn import linear_model, metrics
from statsmodels.duration.hazard_regression import PHReg

from data.schema.events import Counts, Survival
from data.schema.targets import EVENTS, Classes, Quantity
from fedkin.checks.case import weights_of
from models.families import calibration
from models.families.base import RowWise
from models.families.registry import FAMILIES

from support import RAW, ROOT, as_file, regressions

COX, TIMED = FAMILIES["cox"], Survival(name="y", time="days")
seeds = st.integers(0, 2**32 - 1)
each_family = pytest.mark.parametrize("family", FAMILIES.values(), ids=FAMILIES)


def draw(family, seed, rows=7):
    """Return inputs, targets, the rows' weights and flat parameters. Many times are tied."""
    rng, columns = np.random.default_rng(seed), family.columns(3)
    y = rng.integers(max(columns, 2), size=rows).astype(float)
    if family.task in EVENTS:
        y = np.column_stack([y, rng.integers(1, 5, rows)])
    return rng.normal(size=(rows, 2)), y, rng.random(rows), rng.normal(size=2 * columns)


@each_family
@given(seed=seeds)
def test_the_derivatives_are_those_of_the_value(family, seed):
    x, y, weights, flat = draw(family, seed)

    def terms(flat):
        outputs = x @ flat.reshape(-1, 2).T
        return outputs, family.response(y, outputs), weights

    def gradient(flat):
        return (family.gradient(*terms(flat)).T @ x).ravel()

    close = {"atol": 1e-5, "rtol": 1e-5}
    by_differences = approx_fprime(flat, lambda flat: family.value(*terms(flat)))
    np.testing.assert_allclose(gradient(flat), by_differences, **close)
    np.testing.assert_allclose(
        family.contributions(x, *terms(flat)).sum(0), by_differences, **close
    )
    hessian = family.hessian(x, *terms(flat))
    np.testing.assert_allclose(hessian, approx_fprime(flat, gradient), **close)
    turned = family.product(*terms(flat))(terms(flat)[0])
    np.testing.assert_allclose((turned.T @ x).ravel(), hessian @ flat, **close)
    if isinstance(family, RowWise):
        least, most = family.curvature_bounds
        eigenvalues = np.linalg.eigvalsh(family.curvature(terms(flat)[0]))
        assert least - 1e-12 <= eigenvalues.min() <= eigenvalues.max() <= most + 1e-12


@each_family
@given(seed=seeds)
def test_a_row_of_weight_0_counts_for_nothing(family, seed):
    x, y, weights, flat = draw(family, seed, rows=12)
    outputs, kept = x @ flat.reshape(-1, 2).T, weights > 0.3
    whole = outputs, family.response(y, outputs), weights * kept
    part = [array[kept] for array in whole]
    assert family.value(*whole) == pytest.approx(family.value(*part))
    np.testing.assert_allclose(family.gradient(*whole)[kept], family.gradient(*part), atol=1e-12)


@pytest.mark.parametrize("lead", [0, 50])
def test_the_multinomial_hessians_of_a_stack_keep_their_digits_where_a_class_is_certain(lead):
    rng, family = np.random.default_rng(0), FAMILIES["multinomial"]
    x, outputs = rng.normal(size=(2, 9, 3)), rng.normal(size=(2, 9, 4)) + lead * np.eye(4)[0]
    weights, factors = rng.random((2, 2, 9))
    chances, eye = softmax(outputs, axis=-1), np.eye(4)
    curvatures = chances[..., None] * np.where(
        eye, (chances @ (1 - eye))[..., None], -chances[..., None, :]
    )
    expected = np.einsum("sr,srjk,sra,srb->sjakb", weights * factors, curvatures, x, x)
    found = family.hessian(x, outputs, chances, weights, factors)
    np.testing.assert_allclose(found, expected.reshape(2, 12, 12), rtol=1e-9)
    diagonal = np.linalg.diagonal(curvatures) * weights[..., None]
    np.testing.assert_allclose(family.diagonal(outputs, chances, weights), diagonal, atol=1e-15)


@given(seed=seeds)
def test_the_partial_likelihood_is_statsmodels_with_efrons_ties(seed):
    x, y, _, flat = draw(COX, seed, rows=15)
    y[0, 0] = 1
    theirs, rest = PHReg(y[:, 1], x, y[:, 0], ties="efron"), (y, np.ones(15))
    gain = COX.value(np.zeros((15, 1)), *rest) - COX.value(outputs := x @ flat[:, None], *rest)
    assert gain == pytest.approx(theirs.loglike(flat) - theirs.loglike(np.zeros(2)))
    np.testing.assert_allclose(COX.hessian(x, outputs, *rest), -theirs.hessian(flat), atol=1e-9)


@given(seed=seeds)
def test_concordance_is_lifelines_with_ties_in_times_and_outputs(seed):
    x, y, *_ = draw(COX, seed, rows=25)
    y[:2], outputs = [[1, 1], [0, 2]], x[:, :1].round()
    theirs = concordance_index(y[:, 1], -outputs[:, 0], y[:, 0])
    assert COX.scores(outputs, y, TIMED, np.ones(25))["concordance"] == pytest.approx(theirs)
    assert COX.scores(outputs, y * [0, 1], TIMED, np.ones(25))["concordance"] is None


def test_the_gaussian_scores_are_in_the_targets_units():
    outputs, y, weights = np.random.default_rng(0).random((3, 30))
    pair, target = (3 * y + 7, 3 * outputs + 7), Quantity(name="y", shift=7, scale=3)
    mse = metrics.mean_squared_error(*pair, sample_weight=weights)
    assert FAMILIES["gaussian"].scores(outputs[:, None], y, target, weights) == pytest.approx(
        {"rmse": mse**0.5, "mse": mse, "r2": metrics.r2_score(*pair, sample_weight=weights)}
    )


@pytest.mark.parametrize(("name", "classes"), [("multinomial", 3), ("logistic", 2)])
def test_the_scores_of_classes_are_scikit_learns(name, classes):
    rng, family = np.random.default_rng(0), FAMILIES[name]
    outputs, y = rng.normal(size=(30, family.columns(classes))), rng.integers(classes, size=30)
    chances = softmax(outputs, axis=1) if classes > 2 else expit(outputs[:, 0])
    weighted = {"sample_weight": rng.random(30)}
    target = Classes(name="y", labels=list("abc")[:classes])
    assert family.scores(outputs, y, target, *weighted.values()) == pytest.approx(
        {
            "accuracy": metrics.accuracy_score(y, family.predict(outputs), **weighted),
            "auc": metrics.roc_auc_score(y, chances, multi_class="ovr", **weighted),
            "log_loss": metrics.log_loss(y, chances, **weighted),
            "brier": metrics.brier_score_loss(y, chances, **weighted),
        }
    )


def test_the_scores_of_counts_are_scikit_learns():
    rng = np.random.default_rng(0)
    outputs, y, weights = rng.normal(size=(30, 1)), rng.poisson(2, 30), rng.random(30)
    encoded, pair = np.column_stack([y, np.full(30, 3.0)]), (y, 3 * np.exp(outputs[:, 0]))
    assert FAMILIES["poisson"].scores(outputs, encoded, Counts(name="y"), weights) == pytest.approx(
        {
            "deviance": metrics.mean_poisson_deviance(*pair, sample_weight=weights),
            "d2": metrics.d2_tweedie_score(*pair, sample_weight=weights, power=1),
            "rmse": metrics.root_mean_squared_error(*pair, sample_weight=weights),
        }
    )


@pytest.mark.parametrize("power", [1, 2])
def test_calibration_shows_the_true_risk_at_each_predicted_one(power):
    rng = np.random.default_rng(0)
    outputs = rng.normal(size=(20, 2000, 1))
    y = rng.random((20, 2000)) < expit(outputs[..., 0]) ** power
    sums = sum(calibration.tally(*site, np.ones(2000), 1) for site in zip(outputs, y, strict=True))
    rows, predicted, observed = np.transpose(calibration.points(sums))
    assert (len(rows), rows.sum(), rows @ observed) == pytest.approx((10, y.size, y.sum()))
    np.testing.assert_allclose(observed, predicted**power, atol=0.025)


def test_calibration_tells_of_no_fewer_rows_than_the_minimum():
    outputs = np.linspace(-8, 8, 40)[:, None]
    sizes = calibration.tally(outputs, np.ones(40), np.ones(40), 8)[:, 0]
    assert set(sizes) == {0, 8}
    assert not calibration.tally(outputs[:4], np.ones(4), np.ones(4), 1).any()


def exact_fit(task, frame):
    """Give the rows a target of this task. Return the settings and the best slopes."""
    rng, x, weights = np.random.default_rng(0), frame[["x0", "x1"]], frame["weight"]
    if task == "survival":
        frame["days"] = np.ceil(rng.exponential(9 * np.exp(-frame["y"])))
        frame["y"] = rng.binomial(1, 0.8, len(frame))
        fitter = CoxPHFitter().fit(frame.drop(columns="site"), "days", "y", weights_col="weight")
        return {"data.time": "days"}, fitter.params_
    if task == "count":
        frame["years"] = rng.uniform(0.5, 2, len(frame))
        frame["y"] = rng.poisson(frame["years"] * np.exp(frame["y"]))
        model = linear_model.PoissonRegressor(alpha=0, tol=1e-9)
        model.fit(x, frame["y"] / frame["years"], weights * frame["years"])
        return {"data.exposure": "years"}, model.coef_
    if task == "classification":
        frame["y"] = rng.binomial(1, expit(frame["y"]))
        model = linear_model.LogisticRegression(C=1e12, tol=1e-9)
        return {}, model.fit(x, frame["y"], weights).coef_[0]
    frame["y"] += rng.normal(size=len(frame))
    return {}, linear_model.LinearRegression().fit(x, frame["y"], weights).coef_


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "local"},
        {"strategy": "pooled", "summaries": False},
        {"strategy": "mixed", "mixed.slopes": "none"},
        {"strategy": "fedavg", "train.steps": 1, "rounds": 150},
        {"strategy": "local", "model.name": f"{ROOT}/tests/networks.py:linear"},
        {"strategy": "ifca", "ifca.clusters": 1},
        {"strategy": "gtv", "gtv.alpha": 0},
        {"strategy": "gtv", "gtv.alpha": 0, "gtv.solver": "newton", "rounds": 10},
    ],
    ids=lambda settings: "-".join(map(str, settings.values()))[:20],
)
@pytest.mark.parametrize("task", ["regression", "classification", *EVENTS])
def test_every_solver_reaches_the_weighted_optimum(run, task, settings):
    frame = regressions([[0.5, -0.3, 0.4]], rows=60)
    frame["weight"] = np.resize([1, 2, 7], 60)
    own, exact = exact_fit(task, frame)
    usual = {"task": task, "model.ridge": 0, "data.weight": "weight"}
    fitted = run(as_file(frame), RAW, usual, own, settings)
    slopes = weights_of(fitted)[0]
    if len(slopes) > 3:  # a module has a logit for each class
        slopes = slopes[2:4] - slopes[:2]
    np.testing.assert_allclose(slopes[:2], exact, atol=3e-3)

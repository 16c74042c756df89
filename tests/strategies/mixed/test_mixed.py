"""`pooled` and `mixed` against statsmodels and GPBoost."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy.special import expit
from statsmodels.regression.mixed_linear_model import MixedLMParams

import fedkin
from fedkin.checks.case import weights_of

from support import RAW, as_file, regressions

PATHS = pytest.mark.parametrize("summaries", [True, False])


def varied(sites=30, rows=25, spread=(0.5, 0.3, 1.0), seed=0):
    rng = np.random.default_rng(seed)
    weights = [1, -1, 0.5] + spread * rng.normal(size=(sites, 3))
    return regressions(weights, rows=rng.integers(rows // 2, 2 * rows, sites), noise=1, seed=seed)


def design(frame):
    return sm.add_constant(frame.filter(regex="^x"), prepend=False)


@PATHS
def test_pooled_is_least_squares_on_all_rows_even_if_columns_are_nearly_collinear(run, summaries):
    frame = varied(5)
    frame["x2"] = frame["x0"] + 1e-3 * frame["y"] + 1e-3 * np.sin(frame.index)
    saved = run(as_file(frame), RAW, strategy="pooled", summaries=summaries)
    expected = sm.OLS(frame["y"], design(frame)).fit().params
    np.testing.assert_allclose(weights_of(saved)[0], expected, rtol=1e-7 if summaries else 1e-4)
    assert saved.result["exchanges"] == 5 or not summaries


@pytest.mark.grid
@PATHS
@pytest.mark.parametrize("cuts", [[0.5], [5], [-1, 1]], ids=["even", "rare", "three"])
def test_pooled_is_the_logistic_fit_of_all_rows(run, cuts, summaries):
    frame = varied(rows=60)
    frame = frame.assign(y=np.searchsorted(cuts, frame["y"]), x1=40 + 9 * frame["x1"])
    saved = run(as_file(frame), {"data.test": 0}, strategy="pooled", summaries=summaries)
    expected = sm.MNLogit(frame["y"], design(frame)).fit(disp=False).predict(design(frame))
    np.testing.assert_allclose(
        saved.probabilities(frame), expected, atol=1e-9 if summaries else 1e-5
    )
    assert saved.result["converged"]
    assert saved.result["exchanges"] <= 15 or not summaries


def test_pooled_takes_all_levels_of_a_category_and_a_ridge_if_it_is_set(run):
    frame = varied(4).assign(kind=lambda x: np.resize([*"abc"], len(x)))
    x = design(frame).join(pd.get_dummies(frame["kind"], drop_first=True, dtype=float))
    saved = run(as_file(frame), RAW, strategy="pooled")
    np.testing.assert_allclose(saved.predict(frame), sm.OLS(frame["y"], x).fit().predict(x))
    shrunk = run(as_file(frame), RAW, {"model.ridge": 1e9}, strategy="pooled")
    np.testing.assert_allclose(shrunk.predict(frame), frame["y"].mean(), rtol=1e-6)


@pytest.mark.long
def test_pooled_names_a_level_that_separates_the_classes(run):
    frame = varied().assign(y=lambda x: x["y"] > 0, kind=lambda x: np.resize([*"aabbc"], len(x)))
    saved = run(as_file(frame.assign(y=frame["y"] & (frame["kind"] != "c"))), strategy="pooled")
    assert "no finite estimate for 'kind=c'" in saved.summary()
    assert "Raise `rounds`" not in saved.summary()
    assert 0 < saved.probabilities(frame.query("kind == 'c'")).iloc[:, 1].mean() < 0.1


@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
def test_a_network_is_refused_with_a_remedy(run, strategy):
    with pytest.raises(fedkin.FedkinError, match=r"model\.name=linear"):
        run(as_file(varied(2)), {"model.name": "mlp"}, strategy=strategy)


@PATHS
def test_mixed_is_statsmodels_reml_fit(run, summaries):
    x = design(frame := varied())
    free = MixedLMParams.from_components(np.ones(3), np.eye(3))
    model = sm.MixedLM(frame["y"], x, frame["site"], exog_re=x)
    expected = model.fit(free=free, method="bfgs", gtol=1e-8)
    saved = run(as_file(frame), RAW, {"model.ridge": 0}, strategy="mixed", summaries=summaries)
    tolerance = 1e-3 if summaries else 2e-2
    models = [expected.fe_params + expected.random_effects[site] for site in saved.sites]
    np.testing.assert_allclose(weights_of(saved), models, atol=tolerance)
    spread = [*saved.result["details"]["between_sites"].values()]
    np.testing.assert_allclose(spread, np.diag(expected.cov_re) ** 0.5, atol=tolerance)
    assert saved.result["exchanges"] == 5 or not summaries


def test_mixed_for_classes_is_close_to_gpboosts_laplace_fit(run):
    import gpboost

    frame, rng = varied(40, 120, spread=(0, 0, 1)), np.random.default_rng(1)
    frame["y"] = (rng.random(len(frame)) < expit(frame["y"] - 2)).astype(int)
    x, groups = design(frame).to_numpy(), frame["site"].to_numpy(str)
    model = gpboost.GPModel(group_data=groups, likelihood="bernoulli_logit", num_parallel_threads=1)
    model.fit(y=frame["y"].to_numpy(float), X=x)
    expected = model.predict(group_data_pred=groups, X_pred=x, predict_response=False)["mu"]
    saved = run(as_file(frame), {"data.test": 0}, strategy="mixed")
    risks = saved.probabilities(frame).iloc[:, 1]
    assert np.sqrt(np.mean((np.log(risks / (1 - risks)) - expected) ** 2)) < 0.1
    assert risks.mean() == pytest.approx(frame["y"].mean(), rel=1e-4)
    assert saved.result["exchanges"] <= 15


def test_a_rare_level_with_a_high_risk_does_not_throw_newtons_method(run):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"kind": rng.choice([*"ab"], 20_000, p=[0.998, 0.002]), "site": np.arange(20_000) % 5}
    )
    frame["y"] = rng.random(len(frame)) < np.where(frame["kind"] == "b", 0.7, 0.002)
    for strategy in "pooled", "mixed":
        saved = run(as_file(frame), {"data.test": 0}, strategy=strategy)
        said = saved.probabilities(frame).iloc[:, 1].groupby(frame["kind"]).mean()
        np.testing.assert_allclose(said, frame.groupby("kind")["y"].mean(), rtol=0.03)
        assert saved.result["converged"]


def test_the_spread_is_in_the_users_units_and_a_weight_that_is_common_has_none(run):
    frame = varied(100, 60, spread=(0.5, 0, 0))
    frame = frame.assign(y=100 * frame["y"], x0=10 * frame["x0"])
    spread = run(as_file(frame), strategy="mixed").result["details"]["between_sites"]
    assert spread["x0"] == pytest.approx(5, rel=0.15)
    assert spread["x1"] < 8  # the weight is -100


@pytest.mark.parametrize("classes", [False, True])
def test_a_newcomer_gets_what_it_would_have_got_in_the_run(run, classes):
    frame = varied(60).assign(use="train")
    frame = frame.assign(y=np.searchsorted([-1, 1], frame["y"])) if classes else frame
    saved = run(as_file(frame), {"data.split-column": "use"}, strategy="mixed")
    saved.join(frame[frame["site"] == "s07"].drop(columns="site"), "twin")
    for name, values in saved.parameters("s07").items():
        np.testing.assert_allclose(saved.parameters("twin")[name], values, atol=2e-3)


def test_a_newcomer_with_no_rows_or_no_labels_gets_the_common_weights(run, cli):
    saved, new = (
        run(as_file(frame := varied()), {"model.ridge": 0}, strategy="mixed"),
        {"x0": [1.0], "x1": [0.0]},
    )
    common = np.mean([saved.predict(new, site) for site in saved.sites])
    Path("empty.csv").write_text("x0,x1,y\n")
    saved.join("empty.csv", "empty")
    saved.join(frame[["x0", "x1"]].head(3), "unlabelled")
    assert "with the common weights" in cli("join", saved.path, "--site", "none")[1]
    for site in "empty", "unlabelled", "none":
        assert fedkin.load(saved.path).export(site).predict(new) == pytest.approx(common, abs=1e-3)


@pytest.mark.parametrize(("sites", "rows", "columns"), [(4, 8, 50), (1, 25, 60), (10, 6, 20)])
def test_mixed_does_not_take_an_exact_fit_of_few_rows_for_an_absence_of_noise(
    run, sites, rows, columns
):
    weights = np.tile(np.arange(columns + 1) < 3, (sites, 1))  # the mean's error is 2
    saved = run(as_file(regressions(weights, rows, noise=1)), strategy="mixed")
    assert saved.result["test"]["rmse"] < 3

"""Every fitting path gives the same model, and that is statsmodels'."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from hypothesis import given
from hypothesis import strategies as st
from lifelines import CoxPHFitter
from statsmodels.regression.mixed_linear_model import VCSpec

from fedkin.checks.case import weights_of
from strategies.linear.basis import Basis
from strategies.linear.lbfgs import InverseHessian

from support import as_file

PATHS = {"summaries": {}, "sums": {"privacy.sums": "secure"}, "gradients": {"summaries": False}}
on_each_path = pytest.mark.parametrize("path", PATHS)
ALL_ROWS = {"data.test": 0, "model.ridge": 0}


def uncentred(sites=10, seed=0):
    """Return rows whose inputs have unlike scales, and lie far from 0."""
    rng = np.random.default_rng(seed)
    site = np.repeat(range(sites), rng.integers(30, 90, sites))
    age, dose = rng.normal(60, 10, len(site)), rng.gamma(2, 1, len(site))
    own = (rng.normal(size=(sites, 3)) * [0.01, 0.3, 0.8])[site]
    y = (0.03 + own[:, 0]) * age + (0.3 + own[:, 1]) * dose + own[:, 2] + rng.normal(size=len(site))
    return pd.DataFrame({"site": [f"s{at}" for at in site], "age": age, "dose": dose, "y": y})


def spread_of(saved):
    return np.array([*saved.result["details"]["between_sites"].values()])


@on_each_path
def test_slopes_that_are_alike_share_one_variance_component(run, path):
    frame = uncentred()
    x, groups = frame[["age", "dose"]].to_numpy(), frame.groupby("site").indices.values()
    scales = np.sqrt(np.mean(x**2, axis=0))
    slopes = VCSpec(["slopes"], [[["age", "dose"]] * 10], [[x[rows] / scales for rows in groups]])
    design, ones = sm.add_constant(x, prepend=False), np.ones(len(x))
    model = sm.MixedLM(frame["y"], design, frame["site"], exog_re=ones, exog_vc=slopes)
    expected = model.fit(method="bfgs", gtol=1e-8)
    asked = {"strategy": "mixed", "mixed.slopes": "alike", "data.standardize": False}
    saved = run(as_file(frame), ALL_ROWS, asked, PATHS[path])
    # Without Hessians, the allowance for the common weights is approximate.
    close = 0.03 if path == "gradients" else 2e-3
    spread = [*(expected.vcomp**0.5 / scales), np.sqrt(expected.cov_re.iloc[0, 0])]
    np.testing.assert_allclose(spread_of(saved), spread, rtol=close)
    np.testing.assert_allclose(weights_of(saved).mean(axis=0), expected.fe_params, rtol=close)
    assert saved.result["converged"]


@pytest.mark.long
@pytest.mark.parametrize(
    ("task", "slopes"), [("regression", "each"), ("classification", "alike"), ("count", "none")]
)
def test_the_paths_agree_with_the_ridge_that_the_rows_decide(run, task, slopes):
    frame = uncentred()
    outcomes = {"classification": frame["y"] > 2.5, "count": np.exp(frame["y"] / 3).round()}
    frame["y"] = outcomes.get(task, frame["y"])
    asked = as_file(frame) | {"strategy": "mixed", "task": task, "mixed.slopes": slopes}
    usual, sums, gradients = (spread_of(run(asked, more)) for more in PATHS.values())
    np.testing.assert_allclose(sums, usual, rtol=0.01, atol=2e-3)
    np.testing.assert_allclose(gradients, usual, rtol=0.05, atol=2e-3)


def powers_of_a_year(seed=0):
    """The treatment has no effect, and is given in the years in which the outcome is high."""
    rng = np.random.default_rng(seed)
    year = rng.integers(2015, 2023, 400)
    time = year - 2018.5
    trend = (time**3 - 9 * time) / 8
    frame = pd.DataFrame({"site": np.arange(400) % 4, "year": year, "year2": year**2})
    frame["year3"], frame["treat"] = year**3, (trend + rng.normal(size=400) > 0).astype(int)
    frame["y"] = trend + rng.normal(0, 0.5, 4)[frame["site"]] + rng.normal(size=400)
    # The same span, well conditioned.
    return frame, np.column_stack([frame["treat"], time, time**2, time**3, np.ones(400)])


@pytest.mark.grid
@on_each_path
@pytest.mark.parametrize("standardize", [True, False])
def test_pooled_fits_powers_of_a_year(run, path, standardize):
    frame, design = powers_of_a_year()
    expected = sm.OLS(frame["y"], design).fit()
    asked = {"strategy": "pooled", "data.standardize": standardize, "data.test": 0}
    saved = run(as_file(frame), asked, PATHS[path])
    np.testing.assert_allclose(saved.predict(frame), expected.fittedvalues, atol=1e-3)
    if path != "gradients":
        found = saved.effects.set_index("term").loc["treat", ["estimate", "std_error"]]
        np.testing.assert_allclose([*found], [expected.params.iloc[0], expected.bse.iloc[0]], 1e-5)


@on_each_path
def test_mixed_fits_powers_of_a_year(run, path):
    frame, design = powers_of_a_year()
    expected = sm.MixedLM(frame["y"], design, frame["site"]).fit(method="powell")
    saved = run(as_file(frame), ALL_ROWS, {"mixed.slopes": "none"}, PATHS[path], strategy="mixed")
    treated, untreated = (saved.predict(frame[:1].assign(treat=x), "0") for x in (1, 0))
    close = expected.bse.iloc[0] * (0.05 if path == "gradients" else 1e-3)
    assert (treated - untreated).item() == pytest.approx(expected.params.iloc[0], abs=close)
    assert spread_of(saved) == pytest.approx(np.sqrt(expected.cov_re.iloc[0, 0]), rel=0.02)


@pytest.mark.parametrize("strategy", ["mixed", "auto"])
def test_the_mixed_models_effects_on_powers_of_a_year_are_those_of_a_sound_basis(run, strategy):
    frame, design = powers_of_a_year()
    sound = frame.assign(year=design[:, 1], year2=design[:, 2], year3=design[:, 3])
    asked = {"strategy": strategy, "mixed.slopes": "none", "model.name": "linear"}
    found, expected = (
        run(as_file(x), asked, {"data.features": "treat,year,year2,year3"}).effects
        for x in (frame, sound)
    )
    columns = ["estimate", "std_error"]
    found, expected = (x[x["term"] == "treat"][columns].astype(float) for x in (found, expected))
    np.testing.assert_allclose(found, expected, rtol=1e-4)


@pytest.mark.parametrize("task", ["classification", "count", "survival"])
def test_every_family_fits_powers_of_a_year(run, task):
    frame, design = powers_of_a_year()
    asked = {"strategy": "pooled", "task": task, "data.test": 0}
    if task == "classification":
        frame["y"] = (frame["y"] > 0).astype(int)
        expected = sm.Logit(frame["y"], design).fit(disp=False)
    elif task == "count":
        frame["y"] = np.exp(frame["y"] / 2).round()
        expected = sm.Poisson(frame["y"], design).fit(disp=False, cov_type="HC0")
    else:
        frame = frame.assign(days=np.exp(-frame["y"]), y=1 * (frame.index % 5 > 0))
        rows = frame[["days", "y", "site"]].join(pd.DataFrame(design[:, :4]).add_prefix("x"))
        cox = CoxPHFitter().fit(rows, "days", "y", strata="site")
        expected = pd.DataFrame({"params": cox.params_, "bse": cox.standard_errors_})
        asked["data.time"] = "days"
    found = run(as_file(frame), asked).effects.set_index("term").loc["treat"]
    figures = [expected.params.iloc[0], expected.bse.iloc[0]]
    np.testing.assert_allclose([found["estimate"], found["std_error"]], figures, rtol=1e-3)


@pytest.mark.parametrize("standardize", [True, False])
def test_a_column_that_is_the_sum_of_others_stays_undetermined(run, standardize):
    frame = uncentred().assign(total=lambda x: x["age"] + x["dose"], z=lambda x: np.sin(x.index))
    saved = run(as_file(frame), ALL_ROWS, {"data.standardize": standardize}, strategy="pooled")
    expected = sm.OLS(frame["y"], sm.add_constant(frame[["age", "dose", "z"]])).fit()
    np.testing.assert_allclose(saved.predict(frame), expected.fittedvalues, atol=1e-8)
    with pytest.warns(UserWarning, match="do not determine"):
        estimates = saved.effects.set_index("term")["estimate"]
    assert estimates[["age", "dose", "total"]].isna().all()
    assert estimates["z"] == pytest.approx(expected.params["z"])


@pytest.mark.grid
@pytest.mark.parametrize("more", [{}, PATHS["sums"], {"rounds": 1}, {"strategy": "mixed"}])
@pytest.mark.parametrize("standardize", [True, False])
@pytest.mark.parametrize("origin", [2020, 273.15])
def test_the_rounding_error_of_a_shifted_copy_is_not_fitted(run, origin, standardize, more):
    frame = uncentred()
    frame["start"] = (origin + np.random.default_rng(1).random(len(frame))).round(3)
    asked = ALL_ROWS | {
        "strategy": "pooled",
        "data.standardize": standardize,
        "mixed.slopes": "none",
    }
    expected = run(as_file(frame), asked, more).predict(frame)
    frame["since"] = (frame["start"] - origin).round(3)
    saved = run(as_file(frame), asked, more)
    np.testing.assert_allclose(saved.predict(frame.round({"since": 2})), expected, atol=0.01)
    assert saved.result["converged"]
    unknown = {x["term"] for x in saved.result["effects"]["table"] if "estimate" not in x}
    assert unknown - {"(intercept)"} == {"start", "since"}


@pytest.mark.parametrize(
    ("task", "standardize"),
    [("regression", True), ("regression", False), ("classification", True), ("survival", True)],
)
def test_a_sum_of_powers_changes_no_other_effect(run, task, standardize):
    frame, _ = powers_of_a_year()
    asked = {"strategy": "pooled", "task": task, "data.standardize": standardize, "data.test": 0}
    if task == "survival":
        frame, asked["data.time"] = frame.assign(days=np.exp(-frame["y"])), "days"
    if task != "regression":
        frame["y"] = 1 * (frame["y"] > -0.5)
    found = []
    for rows in frame, frame.assign(sum=frame["year2"] + frame["year3"]):
        table = run(as_file(rows), asked).result["effects"]["table"]
        found += [(x["estimate"], x["std_error"]) for x in table if x["term"] == "treat"]
    np.testing.assert_allclose(*found, atol=1e-5 if standardize else 1e-3)


def test_a_fit_that_is_cut_short_has_no_intervals_and_claims_no_separation(run):
    frame = uncentred().assign(y=lambda x: 1 * (x["dose"] + np.sin(x.index) > 2))
    effects = run(as_file(frame), strategy="pooled", rounds=2).result["effects"]
    assert [x.partition(",")[0] for x in effects["warnings"]] == ["The estimates did not converge"]
    assert not any("std_error" in x for x in effects["table"])


@given(st.integers(0, 1000), st.integers(3, 9))
def test_a_better_basis_has_the_same_span_and_a_small_condition_number(seed, digits):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(50, 3))
    x[:, 2] = x[:, :2] @ rng.normal(size=2) + 1 + 10.0**-digits * x[:, 2]
    x, basis = np.column_stack([x, np.ones(50)]), Basis.of(None, 4)
    for _ in range(3):
        z = x @ basis.matrix
        lengths = np.linalg.norm(x, axis=0)
        matrix = basis.improved(z.T @ z, np.arange(4)[None], np.ones(3, bool), lengths)
        if matrix is not None:
            basis = Basis.of(matrix, 4)
    z = x @ basis.matrix
    assert np.linalg.cond(z / np.linalg.norm(z, axis=0)) < 1e5
    np.testing.assert_allclose(z @ basis.inverse, x, atol=1e-9)
    np.testing.assert_array_equal(z[:, -1], 1)


def test_lbfgs_inverts_a_quadratic_after_conjugate_steps():
    x = np.random.default_rng(0).normal(size=(9, 4))
    hessian, inverse = x.T @ x, InverseHessian(memory=4)
    for step in np.linalg.eigh(hessian)[1].T:
        inverse.learn(step, hessian @ step)
    np.testing.assert_allclose(inverse.times(x[0], np.ones(4)), np.linalg.solve(hessian, x[0]))

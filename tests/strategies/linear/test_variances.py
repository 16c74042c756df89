"""The search for the variances reaches the REML estimate, from anywhere and on every path."""

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given, settings
from hypothesis import strategies as st

from strategies.linear.quadratics import Quadratic, Summary
from strategies.linear.reml import MixedModel
from strategies.linear.variances import Components, Prior, Specification, Statistics, VarianceSearch

from effects import common
from support import as_file

SECURE = {"privacy.sums": "secure"}


def regression(seed):
    """Return each site's inputs and targets. Two of the three weights vary between the sites."""
    rng = np.random.default_rng(seed)
    sizes = rng.integers(5, 30, rng.integers(4, 9))
    inputs = [np.column_stack([rng.normal(1, 1, (n, 2)), np.ones(n)]) for n in sizes]
    return [(x, x @ rng.normal(1, [1, 0, 1]) + rng.normal(size=len(x))) for x in inputs]


def mixed_model(sites):
    parts = [(y @ y / 2, -y @ x, x.T @ x, len(y)) for x, y in sites]
    each = Quadratic(*map(np.array, zip(*parts, strict=True)))
    spec = Specification(np.array([1.0, 1, 0]), dispersed=True, alike=False, tune_ridge=False)
    return MixedModel(Summary.of(each.sum(), each, np.arange(3)), spec)


def deviance(variances, sites):
    """Return the profiled REML deviance, from the covariance of all rows."""
    x, y = (np.concatenate(parts) for parts in zip(*sites, strict=True))
    covariance = np.eye(len(y)) + scipy.linalg.block_diag(*(z * variances @ z.T for z, _ in sites))
    weighted = np.linalg.solve(covariance, x)
    residuals = y - x @ np.linalg.solve(x.T @ weighted, weighted.T @ y)
    logs = np.linalg.slogdet(covariance)[1] + np.linalg.slogdet(x.T @ weighted)[1]
    return logs + (len(y) - 3) * np.log(residuals @ np.linalg.solve(covariance, residuals))


@settings(max_examples=30)
@given(st.integers(0, 999), st.lists(st.sampled_from([1e-8, 1, 1e4]), min_size=3, max_size=3))
def test_another_solver_cannot_improve_on_the_estimate_whatever_its_start(seed, start):
    model = mixed_model(sites := regression(seed))
    found = model.estimate(Prior(model.typical * start, 0), iterations=40)
    variances = found.prior.variances
    better = scipy.optimize.minimize(deviance, variances, (sites,), bounds=[(0, None)] * 3)
    assert found.converged
    assert deviance(variances, sites) < better.fun + 1e-4


@settings(max_examples=50)
@given(st.integers(0, 999), st.integers(0, 3), st.sampled_from([0, 1e-6]))
def test_rows_that_are_few_or_without_noise_give_finite_variances(seed, rows, noise):
    rng = np.random.default_rng(seed)
    inputs = [x[: rows or None] for x, _ in regression(seed)]
    model = mixed_model([(x, x @ rng.normal(size=3) + noise * x[:, 0] ** 2) for x in inputs])
    found = model.estimate(Prior(model.typical, 0), iterations=40)
    assert np.isfinite([*found.prior.variances, *found.point.common]).all()


def test_a_variance_whose_information_was_rounded_away_goes_to_its_least():
    spec = Specification(np.array([1.0, 0]), dispersed=True, alike=False, tune_ridge=False)
    deviations = Components(np.array([0.0, 2]), np.array([1e-13, 2]), np.diag([0.0, 1]))
    search = VarianceSearch(spec, np.arange(2), sites=4, tolerance=1e-4)
    statistics = Statistics(deviations, deviations, freedom=4, misfit=1)
    found = search.step(Prior(np.array([1e-8, 1]), 0), statistics, 1, typical=np.ones(2))
    assert found.variances == pytest.approx([1e-8, 1])


def both(run, frame, settings):
    asked = as_file(frame) | {"strategy": "mixed", "data.test": 0} | settings
    return run(asked), run(asked, SECURE)


def assert_same(plain, secure, share):
    """The effects that both have may differ by this share of a standard error."""
    plain, secure = (common(x).dropna(subset="low") for x in (plain, secure))
    assert secure.index.tolist() == plain.index.tolist()
    for name in "estimate", "low", "high":
        assert (abs(secure[name] - plain[name]) <= share * plain["std_error"]).all()


@pytest.mark.grid
@pytest.mark.parametrize("seed", range(4))
def test_a_year_and_its_square_take_few_exchanges_on_sums(run, seed):
    rng, site = np.random.default_rng(seed), np.arange(600) % 6
    year = rng.integers(2005, 2021, 600)
    y = rng.normal(0, 0.5, 6)[site] + rng.normal(0.05, 0.05, 6)[site] * (year - 2012)
    frame = pd.DataFrame({"site": site, "year": year, "square": year**2})
    plain, secure = both(run, frame.assign(y=y + rng.normal(size=600)), {})
    assert secure.result["converged"]
    assert len(secure.history) < 100
    assert_same(plain, secure, 1e-2)


def trial(seed):
    """Return a survival study in which only the first site has the arm `pilot`."""
    rng, site = np.random.default_rng(seed), np.repeat(range(5), [200, 120, 80, 60, 40])
    arm = np.where(np.arange(500) < 40, "pilot", rng.choice([*"ab"], 500))
    risk = rng.normal(0.4, 0.5, 5)[site] * (arm == "b") + 0.8 * (arm == "pilot")
    event, end = rng.exponential(np.exp(-risk)), rng.uniform(0, 3, 500)
    frame = pd.DataFrame({"site": site, "arm": arm, "sex": [*"fm"] * 250})
    return frame.assign(days=np.minimum(event, end), y=1 * (event < end))


@pytest.mark.grid
@pytest.mark.parametrize("slopes", ["each", "alike"])
@pytest.mark.parametrize("seed", range(4))
def test_a_level_that_one_site_has_gets_the_same_interval_on_sums(run, seed, slopes):
    assert_same(*both(run, trial(seed), {"data.time": "days", "mixed.slopes": slopes}), 0.05)


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_a_level_without_events_leaves_the_other_effects_on_sums(run, seed):
    frame = trial(seed)
    frame.loc[frame["arm"] == "pilot", "y"] = 0
    asked = {"data.time": "days", "data.formula": "y ~ arm * sex"}
    plain, secure = both(run, frame, asked)
    assert_same(plain, secure, 0.05)
    # Both predictors need a ridge, or they would give the level no risk at all.
    for saved in plain, secure:
        assert any("separate the events" in x for x in saved.result["warnings"])


def test_classes_that_are_wholly_separated_get_a_ridge_on_sums(run):
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(24, 6))).add_prefix("x")
    frame = frame.assign(site=np.arange(24) % 4, y=1 * (frame["x0"] + frame["x1"] > 0))
    secure = run(as_file(frame), SECURE, {"data.test": 0}, strategy="mixed")
    assert any("separate the classes" in x for x in secure.result["warnings"])
    assert len(secure.history) < 200


def test_slopes_that_are_alike_pool_their_degrees_of_freedom(run):
    """Three slopes that vary far more than their errors, at four sites, have 3 * (4 - 1)."""
    rng, site = np.random.default_rng(0), np.arange(400) % 4
    x = rng.normal(size=(400, 3))
    y = (x * rng.normal(size=(4, 3))[site]).sum(axis=1) + rng.normal(0, 0.01, 400)
    frame = pd.DataFrame(x).add_prefix("x").assign(site=site, y=y)
    asked = {"strategy": "mixed", "mixed.slopes": "alike"}
    slope = common(run(as_file(frame), asked)).loc["x0"]
    margin = (slope["high"] - slope["estimate"]) / slope["std_error"]
    assert margin == pytest.approx(scipy.stats.t.ppf(0.975, 9), rel=1e-3)


def without_noise(seed, spread):
    """Return rows that a linear model fits exactly. `beds` is constant within each site."""
    rng, site = np.random.default_rng(seed), np.arange(240) % 5
    frame = pd.DataFrame({"site": site, "a": rng.normal(size=240), "b": rng.normal(size=240)})
    y = 2 * frame["a"] - frame["b"] + rng.normal(0, spread, 5)[site]
    return frame.assign(beds=rng.normal(size=5)[site], y=y)


@pytest.mark.grid
@pytest.mark.parametrize(("strategy", "spread"), [("mixed", 0), ("mixed", 1), ("pooled", 0)])
@pytest.mark.parametrize("seed", range(3))
def test_an_exact_fit_takes_few_exchanges_on_sums(run, strategy, spread, seed):
    secure = run(as_file(without_noise(seed, spread)), SECURE, strategy=strategy)
    assert common(secure).loc[["a", "b"], "estimate"].tolist() == pytest.approx([2, -1], rel=1e-4)
    assert secure.result["converged"]
    assert len(secure.history) < 100

"""One site's scale or outliers must not cost the other sites."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.datasets import load_digits

import fedkin
from data.schema.wild import outliers

from support import regressions

QUICK = {"report": False, "model.hidden": 16, "rounds": 4, "fmtc.clusters": 10, "train.lr": 0.3}


def fitted(sites, **settings):
    return fedkin.run(QUICK, sites=sites, quiet=True, **settings)


def others(run, score):
    sites = run.result["sites"]
    part = "train" if run.result["task"] == "clustering" else "test"
    return np.mean([x[part][score] for name, x in sites.items() if name != "s00"])


def wild_warnings(run):
    return [x for x in run.result["warnings"] if "clipped" in x or "by themselves" in x]


def digits(change=lambda x: x, flat=False):
    x, y = load_digits(return_X_y=True)
    x = x.reshape(-1, *(64,) if flat else (8, 8)) / 16
    sites = {f"s{at:02}": (x[at::10].copy(), y[at::10]) for at in range(10)}
    return sites | {"s00": (change(sites["s00"][0]), sites["s00"][1])}


def with_wild_pixel(x):
    x.reshape(len(x), -1)[3, 20] = 1e6
    return x


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["ifca", "gtv", "fmtc"])
def test_pixels_up_to_255_or_one_wild_pixel_cost_the_others_nothing(strategy):
    clean = fitted(digits(), strategy=strategy)
    assert not wild_warnings(clean)
    assert others(clean, "accuracy") > 0.7
    for change, words in (lambda x: 255 * x, "another scale"), (with_wild_pixel, "outliers"):
        wild = fitted(digits(change), strategy=strategy)
        assert others(wild, "accuracy") > others(clean, "accuracy") - 0.02
        (warning,) = wild_warnings(wild)
        assert warning.startswith("'s00' has")
        assert words in warning


@pytest.mark.parametrize(
    ("factor", "flat"), [(255, False), (2, False), (1 / 255, False), (255, True)]
)
def test_a_site_on_another_scale_gets_a_good_model_too(factor, flat):
    sites = digits(lambda x: factor * x, flat)
    run = fitted(sites, strategy="fedavg")
    for saved in run, run.export("s00"):
        assert np.mean(saved.predict(sites["s00"][0], site="s00") == sites["s00"][1]) > 0.85


@pytest.fixture
def table():
    return regressions([[1, 2, 3], [-3, 2, 1]] * 6, rows=40, noise=0.3)


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["ifca", "gtv"])
@pytest.mark.parametrize("column", ["x0", "y"])
def test_a_wild_cell_in_any_fitted_row_is_clipped(table, strategy, column):
    clean, named = fitted(table, strategy=strategy, target="y"), 0
    for row in range(6):  # training, validation and test rows
        table.loc[row, column], value = 1e7, table.loc[row, column]
        wild = fitted(table, strategy=strategy, target="y")
        table.loc[row, column] = value
        assert others(wild, "r2") > others(clean, "r2") - 0.02
        in_test_rows = wild.result["sites"]["s00"]["test"]["rmse"] > 1000
        assert len(wild_warnings(wild)) == (not in_test_rows)
        named += not in_test_rows
    assert named >= 3


def test_a_target_in_another_unit_is_predicted_and_scored_in_that_unit(table):
    clean, own = fitted(table, target="y"), table["site"] == "s00"
    wild = fitted(table.assign(y=table["y"].mask(own, 1000 * table["y"] + 5e4)), target="y")
    assert others(wild, "r2") == pytest.approx(others(clean, "r2"), abs=0.005)
    assert wild.result["sites"]["s00"]["test"]["rmse"] == pytest.approx(300, rel=0.7)
    rows = table[own].drop(columns=["site", "y"])
    for saved in wild, wild.export("s00"):
        predicted = (saved.predict(rows, site="s00") - 5e4) / 1000
        np.testing.assert_allclose(predicted, clean.predict(rows, site="s00"), atol=0.5)
    assert "s00" not in (wild.export("s01").path / "model.json").read_text()


@pytest.mark.parametrize("column", ["x0", "y"])
def test_of_two_sites_neither_spoils_the_other(column):
    table = regressions([[1, 2, 3]] * 2, rows=150, noise=0.3)
    clean = fitted(table, target="y")
    table.loc[table["site"] == "s00", column] *= 1000
    assert others(fitted(table, target="y"), "r2") > others(clean, "r2") - 0.02


def test_a_site_that_has_corrected_its_unit_is_placed_as_a_new_one(table):
    own = table["site"] == "s00"
    run = fitted(table.assign(y=table["y"].mask(own, 1000 * table["y"])), target="y")
    rows = table[own].drop(columns="site")
    before = run.predict(rows, site="s00")
    refined = run.personalise(table[own], "own")
    run.join(rows, "s00", again=True)
    for saved in fedkin.load(run.path), refined:
        assert np.std(saved.predict(rows, site="s00") - rows["y"]) < 0.5
    np.testing.assert_allclose(run.export("s00", earlier=1).predict(rows), before)


def test_effects_take_every_value_as_it_is(table):
    table.loc[table["site"] == "s00", "x0"] *= 100
    design = np.column_stack([table[["x0", "x1"]], np.ones(len(table))])
    slope = np.linalg.lstsq(design, table["y"])[0][0]
    for more in {"strategy": "pooled"}, {"strategy": "ifca", "baselines": "pooled"}:
        effects = fitted(table, target="y", **more).effects.set_index("term")
        assert effects.loc["x0", "estimate"] == pytest.approx(slope, rel=1e-6)


def test_sites_that_merely_differ_are_left_alone():
    rng, site = np.random.default_rng(0), np.repeat(range(12), 50)
    columns = {
        "skewed": rng.lognormal(size=600),
        "mostly_zero": rng.exponential(size=600) * (rng.random(600) < 0.05),
        "binary": rng.random(600) < np.where(site, 0.03, 0.97),
        "age": rng.normal(np.where(site, 60, 10), 5),
        "of_the_site": site**2.0,
        "two_kinds": rng.normal(size=600) + 50 * (site < 5),
    }
    frame = pd.DataFrame(columns).astype(float).assign(site=site, y=rng.normal(size=600))
    assert not wild_warnings(fitted(frame, strategy="none", target="y"))


@given(st.integers(0, 99), st.integers(12, 200), st.floats(1e3, 1e100))
def test_one_far_value_is_an_outlier_whose_size_is_known_to_a_power_of_2(seed, rows, far):
    values, owners = (
        np.random.default_rng(seed).uniform(size=(2 * rows, 1)),
        np.arange(2 * rows) % 2,
    )
    values[:4:2, 0] = far, np.nan
    (found,), (none,), (empty,) = outliers(values, owners, 3)
    assert 0.5**0.5 <= found / (np.nanvar(values[::2]) * (rows - 1)) <= 2**0.5
    assert (np.log2(found) % 1, none, empty) == (0, 0, 0)

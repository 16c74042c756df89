"""The default minimum changes no effect, and stops no study over rows that it does not use."""

import numpy as np
import pytest

from effects import common

FIGURES = ["estimate", "low", "high"]


def assert_same(found, expected, atol=1e-6):
    found, expected = common(found), common(expected)
    assert found.index.tolist() == expected.index.tolist()
    np.testing.assert_allclose(found[FIGURES], expected[FIGURES], rtol=1e-5, atol=atol)


def test_a_splines_knots(at_nodes, rows):
    given = {"data.formula": "y ~ ns(age, 4) + arm"}
    assert_same(at_nodes(rows, "study", given), at_nodes(rows, "study", given, min_rows=1))


def test_given_knots_need_no_secure_sums(at_nodes, rows):
    saved = at_nodes(rows, "study", {"data.formula": "y ~ ns(age, knots=[50, 60, 70]) + arm"})
    assert saved.result["effects"]["forests"]


def test_codes_whose_ends_are_rare_do_not_look_shifted(at_nodes, rows):
    counts = [3, 27, 26, 24], [26, 27, 24, 3], [26, 27, 23, 4]
    rows["children"] = np.concatenate([np.repeat(range(4), x) for x in counts])
    assert_same(at_nodes(rows, "study"), at_nodes(rows, "study", min_rows=1))


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["study", "pooled"])
@pytest.mark.parametrize("lacking", ["y", "bmi"])
def test_a_rare_level_in_an_incomplete_row(at_nodes, rows, strategy, lacking):
    rows.loc[10::8, lacking], rows.loc[10, "sex"] = np.nan, "x"
    assert_same(at_nodes(rows, strategy), at_nodes(rows.dropna(), strategy, min_rows=1))


@pytest.mark.long
@pytest.mark.parametrize("settings", [{}, {"data.test": 0, "model.name": "linear"}])
@pytest.mark.parametrize("incomplete", [3, 12])
def test_the_mixed_model_rests_on_the_complete_rows_alone(at_nodes, rows, settings, incomplete):
    rows["y"] += np.repeat([0, 0.2, -0.2], 80) * (rows["age"] - 60) + np.repeat([0, 3, 1], 80)
    rows.loc[rows.index[::20][:incomplete], ["age", "bmi"]] = 95, np.nan
    expected = at_nodes(rows.dropna(), "mixed", settings, min_rows=1)
    assert_same(at_nodes(rows, "mixed", settings, min_rows=1), expected)
    assert_same(at_nodes(rows, "mixed", settings), expected, atol=1e-4)


@pytest.mark.grid
@pytest.mark.parametrize("settings", [{}, {"data.positive": ">3"}, {"data.weight": "bmi"}])
def test_a_column_that_is_constant_within_sites_does_not_change_secure_mixed(run, rows, settings):
    site = rows.index // 40
    rows["y"] += np.array([0, 2, -1, 1, 0, -2])[site] * (1 + (rows["age"] - 60) / 10)
    rows.assign(site=site, academic=site % 2).to_csv("rows.csv", index=False)
    given = {"data": {"path": "rows.csv", "site-column": "site", "target": "y", "test": 0}}
    plain, secure = (
        run(given, settings, {"privacy.sums": x}, strategy="mixed") for x in ("plain", "secure")
    )
    assert_same(secure, plain, atol=1e-2)


@pytest.mark.long
@pytest.mark.parametrize("path", [{"privacy.sums": "secure"}, {"summaries": False}])
def test_slopes_that_vary_alike_have_one_prior_for_survival_on_every_path(run, rows, path):
    rng, site = np.random.default_rng(1), rows.index // 40
    risk = np.array([0.1, -0.1, 0.2, 0, 0.15, -0.05])[site] * (rows["age"] - 60)
    rows = rows.assign(site=site, days=rng.exponential(np.exp(-risk)), y=1 * (rows.index % 4 > 0))
    rows.to_csv("rows.csv", index=False)
    data = {"path": "rows.csv", "site-column": "site", "target": "y", "time": "days", "test": 0}
    given = {"data": data | {"features": "age,bmi"}, "mixed.slopes": "alike"}
    plain, other = (run(given, x, strategy="mixed").result["details"] for x in ({}, path))
    assert other["between_sites"] == pytest.approx(plain["between_sites"], rel=0.005)

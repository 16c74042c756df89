"""Effects against the analysis of the pooled rows, and the runs that have none."""

import io

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter
from statsmodels.stats.meta_analysis import combine_effects

import fedkin
from base.errors import FedkinError
from benchmarks.effects.studies import FAMILIES, TRUTH, study

from effects import GLMS, assert_equal, common, rows_of
from support import as_file

pytestmark = pytest.mark.filterwarnings("ignore::statsmodels.tools.sm_exceptions.ModelWarning")

WHOLE = {"strategy": "pooled", "data.test": 0, "data.find-person": False}
TERMS = ["dose", "treated", "ward=b", "ward=c"]


def fitted(run, family, rows, *settings):
    features = {"data.features": "dose,treated,ward"}
    return run(as_file(rows), WHOLE, features, FAMILIES[family], *settings)


@pytest.mark.grid
@pytest.mark.parametrize("weighted", [False, True], ids=["", "weighted"])
@pytest.mark.parametrize("people", [False, True], ids=["", "people"])
@pytest.mark.parametrize("family", GLMS)
def test_pooled_effects_are_statsmodels(run, family, people, weighted):
    rows = rows_of(family)
    settings = {"data.person": "person" * people, "data.weight": "weight" * weighted}
    formula, weights = "y ~ ward + dose + treated", rows["weight"] if weighted else 1.0
    errors = {"cov_type": "HC0"} if weighted or family == "poisson" else {}
    if people:
        errors = {"cov_type": "cluster", "cov_kwds": {"groups": rows["person"]}}
    if family == "gaussian":
        fit = smf.wls(formula, rows, weights=weights).fit(**errors)
    else:
        more = {"exposure": rows.get("watched"), "var_weights": weights * np.ones(len(rows))}
        fit = smf.glm(formula, rows, family=GLMS[family], **more).fit(tol=1e-13, **errors)
    ours = common(fitted(run, family, rows, settings))
    assert_equal(ours, fit, ["(intercept)", "ward=b", "ward=c", "dose", "treated"])
    assert set(ours["rows"]) == {len(rows)}
    assert set(ours["people"]) == {rows["person"].nunique() if people else len(rows)}


@pytest.mark.filterwarnings("ignore::lifelines.exceptions.StatisticalWarning")
@pytest.mark.parametrize(
    ("people", "weighted"), [(False, False), (True, False), (False, True), (True, True)]
)
def test_pooled_hazard_ratios_are_lifelines(run, people, weighted):
    rows = rows_of("cox", sites=3)
    if people or weighted:  # lifelines' score residuals ignore ties
        rows["watched"] += np.random.default_rng(0).random(len(rows))
    else:
        rows["watched"] //= 60
    settings = {"data.person": "person" * people, "data.weight": "weight" * weighted}
    more = {"cluster_col": "person"} if people else {}
    more |= {"weights_col": "weight", "robust": True} if weighted else {}
    model = {"formula": "dose + treated + ward", "fit_options": {"precision": 1e-12}}
    theirs = CoxPHFitter().fit(rows, "watched", "y", strata="site", **model, **more).summary
    names = {"estimate": "coef", "std_error": "se(coef)", "hazard_ratio": "exp(coef)"}
    names |= {"hazard_ratio_low": "exp(coef) lower 95%", "high": "coef upper 95%", "p_value": "p"}
    ours = common(fitted(run, "cox", rows, settings))
    assert ours.index.tolist() == TERMS
    np.testing.assert_allclose(ours[[*names]], theirs[[*names.values()]], rtol=1e-4, atol=1e-7)


def test_three_classes_are_measured_against_the_first(run):
    rows = rows_of("gaussian")
    rows["y"] = np.digitize(rows["y"], [-0.5, 0.8])
    fit = smf.mnlogit("y ~ dose + treated + ward", rows).fit(disp=False, tol=1e-12)
    ours = common(fitted(run, "logistic", rows))
    for at, outcome in enumerate("12"):
        own = ours[ours["outcome"] == outcome].loc[["(intercept)", *TERMS[2:], *TERMS[:2]]]
        np.testing.assert_allclose(own["estimate"], fit.params[at], rtol=1e-6)
        np.testing.assert_allclose(own["std_error"], fit.bse[at], rtol=1e-6)


def test_the_reference_level_is_stated_and_can_be_chosen(run):
    rows = rows_of("logistic")
    usual = common(fitted(run, "logistic", rows))
    saved = fitted(run, "logistic", rows, {"data.reference": "Ward:C"})
    other = common(saved)
    assert (usual.at["ward=c", "reference"], other.at["ward=a", "reference"]) == ("a", "c")
    assert other.at["ward=a", "odds_ratio"] == pytest.approx(1 / usual.at["ward=c", "odds_ratio"])
    assert "ward=a against c" in saved.summary()
    with pytest.raises(FedkinError, match=r"names 'd'.*Choose from 'a', 'b'"):
        fitted(run, "logistic", rows, {"data.reference": "ward=d"})


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["pooled", "mixed", "auto"])
def test_effects_rest_on_all_rows_whatever_is_held_out(run, strategy):
    rows = rows_of("gaussian", repeated=False)
    rows["use"] = np.resize(["train", "test"], len(rows))
    rows.loc[1:9:2, "ward"] = "d"  # which only test rows have
    whole = common(fitted(run, "gaussian", rows, {"strategy": strategy.replace("auto", "mixed")}))
    assert (set(whole["rows"]), whole.index[-1]) == ({len(rows)}, "ward=d")
    for held in {"test": 0.3, "test-sites": 0.2}, {"split-column": "use"}:
        saved = fitted(run, "gaussian", rows, {"strategy": strategy, "data": held})
        pd.testing.assert_frame_equal(common(saved), whole, rtol=1e-7)


@pytest.mark.parametrize("family", ["gaussian", "logistic", "poisson"])
def test_pooled_shows_the_site_adjusted_estimate_beside_its_own(run, family):
    rows = rows_of(family, differing=True)
    saved, adjusted = (fitted(run, family, rows, {"strategy": x}) for x in ("pooled", "study"))
    for name in "estimate", "low", "high":
        ours, theirs = common(saved)[f"site_adjusted_{name}"], common(adjusted)[name]
        np.testing.assert_allclose(ours[theirs.index], theirs, rtol=1e-9)
    assert "adjusted for site" in saved.summary()


@pytest.mark.grid
@pytest.mark.parametrize("more", [{}, {"data.person": "person"}, {"baselines": "local"}])
@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
def test_the_stored_model_is_the_one_that_the_effects_describe(run, strategy, more):
    rows = rows_of("logistic", differing=True)
    rows["noise"] = np.random.default_rng(1).normal(size=len(rows))
    features = {"data.features": "dose,treated,ward,noise"}
    saved = fitted(run, "logistic", rows, features, {"strategy": strategy}, more)
    table = saved.effects.set_index(["term", "site"])["estimate"]
    odds = saved.probabilities(rows.iloc[[0, 0]].assign(treated=[0, 1])).to_numpy()
    own = table["treated"].get("0", table["treated", ""])
    close = 1e-2 if "baselines" in more and strategy == "mixed" else 1e-6
    assert np.diff(np.log(odds[:, 1] / odds[:, 0]))[0] == pytest.approx(own, abs=close)
    assert "another fit" not in saved.summary()
    held = fitted(run, "logistic", rows, {"strategy": strategy, "data.test": 0.2})
    assert "`predict` and the scores use another fit" in held.summary()


def test_the_command_prints_csv_and_the_notes_beside_it(run, cli, capsys):
    saved = fitted(run, "poisson", rows_of("poisson"), {"strategy": "mixed"})
    code, printed = cli("effects", saved.path)
    assert not code
    assert printed.startswith("site,term,estimate,std_error,low,high,rate_ratio,")
    table = pd.read_csv(io.StringIO(printed), dtype={"site": str})
    assert table["site"].isna().sum() == 5
    assert set(table["site"].dropna()) == set("01234")
    np.testing.assert_allclose(table["rate_ratio"][1:5], np.exp(table["estimate"][1:5]))
    assert not cli("effects", saved.path, "--out", "effects.csv")[0]
    pd.testing.assert_frame_equal(pd.read_csv("effects.csv", dtype={"site": str}), table)


def generalised_least_squares_errors(fit, rows):
    """The standard errors that lme4 gives: those at the estimated variances."""
    variances, information = np.array([fit.cov_re.iat[0, 0], *fit.vcomp]), 0
    for _, own in rows.assign(Intercept=1).groupby("site"):
        x = own[names := ["Intercept", *sorted(TRUTH.index)]].to_numpy()
        information += x.T @ np.linalg.solve(fit.scale * np.eye(len(x)) + x * variances @ x.T, x)
    return pd.Series(np.linalg.inv(information).diagonal() ** 0.5, names)


def test_mixed_effects_are_mixedlms(run):
    rows = study("gaussian", 12, False, True, 3).rows
    rows[["dose", "treated"]] -= rows[["dose", "treated"]].mean()
    slopes = {name: f"0 + {name}" for name in TRUTH.index}
    fit = smf.mixedlm("y ~ treated + dose", rows, groups="site", re_formula="1", vc_formula=slopes)
    fit = fit.fit(method=["nm"], maxiter=5000)
    table = run(as_file(rows), WHOLE, {"data.ignore": "person"}, strategy="mixed").effects
    ours, errors = table.set_index(["site", "term"]), generalised_least_squares_errors(fit, rows)
    for name, variance in zip(sorted(TRUTH.index), fit.vcomp, strict=True):
        close = fit.bse[name] / 100  # both find the variances by iteration
        assert ours.at[("", name), "estimate"] == pytest.approx(fit.params[name], abs=close)
        assert ours.at[("", name), "between_sites"] == pytest.approx(variance**0.5, abs=1e-3)
        assert ours.at[("", name), "std_error"] == pytest.approx(errors[name], rel=0.01)
        for site, own in fit.random_effects.items():
            theirs = fit.params[name] + own[f"{name}[{name}]"]
            assert ours.at[(str(site), name), "estimate"] == pytest.approx(theirs, abs=2e-3)


def test_large_sites_that_differ_are_a_meta_analysis(run):
    """With a design that is the same at all sites, the interval is Student's on their slopes."""
    rng, x = np.random.default_rng(0), np.resize([-1.0, 1.0], 400)
    ys = [slope * x + rng.normal(size=len(x)) for slope in rng.normal(1, 0.3, 9)]
    rows = pd.concat(pd.DataFrame({"x": x, "y": y, "site": at}) for at, y in enumerate(ys))
    ours = common(run(as_file(rows), WHOLE, strategy="mixed")).loc["x"]
    fits = [sm.OLS(y, x).fit() for y in ys]
    slopes, noise = np.array([fit.params[0] for fit in fits]), np.mean([x.bse**2 for x in fits])
    student = sm.stats.DescrStatsW(slopes)
    assert [ours["low"], ours["high"]] == pytest.approx(student.tconfint_mean(), rel=3e-3)
    meta = combine_effects(slopes, np.full(9, noise))
    assert ours["between_sites"] == pytest.approx(meta.tau2**0.5, rel=1e-2)
    assert ours["between_sites_low"] < ours["between_sites"] < ours["between_sites_high"]
    assert ours["heterogeneity_p"] < 1e-6


def test_repeating_each_persons_rows_does_not_narrow_a_mixed_interval(run):
    rows = rows_of("gaussian", sites=10, repeated=False, differing=True)
    settings = {"strategy": "mixed", "data.person": "person"}
    once, often = (
        fitted(run, "gaussian", pd.concat([rows] * times), settings).effects for times in (1, 6)
    )
    for column in "estimate", "std_error":
        np.testing.assert_allclose(often[column], once[column], rtol=0.02, atol=2e-3)


def test_a_term_that_does_not_vary_has_walds_interval_even_at_four_sites(run):
    import gpboost

    rows = rows_of("logistic", sites=4, repeated=False, differing=True, seed=1)
    settings = {"strategy": "mixed", "mixed.slopes": "none", "data.features": "treated"}
    ours = common(fitted(run, "logistic", rows, settings)).loc["treated"]
    model = gpboost.GPModel(group_data=rows["site"], likelihood="bernoulli_logit")
    model.fit(rows["y"], sm.add_constant(rows["treated"]))
    estimate, error = model.get_coef(std_err=True)["treated"]
    theirs = estimate - 1.96 * error, estimate + 1.96 * error
    assert (ours["low"], ours["high"]) == pytest.approx(theirs, abs=0.015)  # it does not use REML


def test_an_effect_that_differs_between_few_sites_gets_a_warning(run):
    rows = rows_of("gaussian", sites=3).eval("y = y + site * treated")
    saved = fitted(run, "gaussian", rows, {"strategy": "mixed"})
    with pytest.warns(UserWarning, match="'treated' is wide.*only 3.*fedkin study"):
        assert (saved.effects["std_error"] > 0).all()


def test_the_forest_of_mixed_has_the_sites_own_estimates(run):
    rows = rows_of("logistic", repeated=False)
    rows = pd.concat([rows, rows[:3].assign(site=9, y=0)])
    mixed, study = (fitted(run, "logistic", rows, {"strategy": x}) for x in ("mixed", "study"))
    pd.testing.assert_frame_equal(mixed.tables["site_effects"], study.tables["site_effects"])
    texts = [x.get_text() for x in mixed.figures()["effect treated"].ax.texts]
    assert texts[texts.index("9") :][:3] == ["9", "0/3", "no estimate"]


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
@pytest.mark.parametrize("family", ["logistic", "poisson", "cox"])
def test_a_separated_level_has_no_estimate_and_the_others_keep_theirs(run, family, strategy):
    rows = rows_of(family, sites=8)
    rows.loc[rows["ward"] == "c", "y"] = 0
    saved = fitted(run, family, rows, {"strategy": strategy})
    with pytest.warns(UserWarning, match="no finite estimate for 'ward=c'.*leave 'ward' out"):
        assert saved.effects.query("term == 'ward=c'")["low"].isna().all()
    assert "rounds" not in saved.summary().split("Common effects")[1]
    assert "because the columns separate" in saved.result["warnings"][-1]
    rest = common(fitted(run, family, rows[rows["ward"] != "c"], {"strategy": strategy}))
    close = 1e-3 if strategy == "pooled" else 0.05
    for column in "estimate", "std_error":
        ours, theirs = (x.loc[TERMS[:3], column] for x in (common(saved), rest))
        np.testing.assert_allclose(ours, theirs, rtol=close, atol=close / 10)


def test_columns_that_follow_from_each_other_have_no_effects(run):
    rows = rows_of("gaussian").assign(double=lambda x: 2 * x["dose"])
    saved = fitted(run, "gaussian", rows, {"data.features": "dose,double,treated"})
    with pytest.warns(UserWarning, match="do not determine 'dose', 'double'"):
        table = saved.effects.set_index("term")
    assert table.loc[["dose", "double"], "estimate"].isna().all()
    fit = smf.ols("y ~ dose + treated", rows).fit()
    assert table.at["treated", "std_error"] == pytest.approx(fit.bse["treated"])


@pytest.mark.parametrize("mark", ["", "NA"])
def test_effects_use_complete_rows_and_say_what_each_column_cost(run, mark):
    rows = rows_of("gaussian")
    rows.loc[::9, "ward"], rows.loc[:4, "dose"] = mark, np.nan
    rows.loc[1:3, "ward"] = "A"  # the first level, which no complete row has
    saved = fitted(run, "gaussian", rows.replace({"ward": {"A": "0th"}}))
    complete = rows[rows["ward"] != mark].dropna()
    fit = smf.ols("y ~ dose + treated + ward", complete).fit()
    assert_equal(common(saved), fit, ["(intercept)", *TERMS[2:], *TERMS[:2]])
    assert "'dose' in 5 (5 at '0')" in " ".join(saved.effects.attrs["notes"])
    lacking = (rows["ward"] == mark).groupby(rows["site"]).sum()
    assert saved.tables["cohort"]["ward missing"].tolist() == [lacking.sum(), *lacking]


def test_without_complete_rows_a_run_still_predicts_and_says_why_it_has_no_effects(run):
    rows = rows_of("gaussian")
    rows.loc[::2, "ward"], rows.loc[1::2, "dose"] = "", np.nan
    for strategy in "pooled", "mixed", "auto":
        saved = fitted(run, "gaussian", rows, {"strategy": strategy})
        assert np.isfinite(saved.predict(rows)).all()
        with pytest.raises(FedkinError, match="no site has a row with a value in every"):
            _ = saved.effects


def wide(rows, columns):
    rng = np.random.default_rng(0)
    x = pd.DataFrame(rng.normal(size=(rows, columns))).add_prefix("x")
    return x.assign(y=x.iloc[:, :5].sum(axis=1) + rng.normal(size=rows), site=np.arange(rows) % 2)


@pytest.mark.long
def test_over_400_weights_there_are_still_effects(run):
    rows = wide(520, 410)
    saved = run(WHOLE, {"data.path": as_file(rows)["data.path"]}, site_column="site", target="y")
    fit = sm.OLS(rows["y"], sm.add_constant(rows.filter(like="x"))).fit()
    assert_equal(common(saved), fit, {"x0": "x0", "x409": "x409"})


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
def test_with_more_weights_than_rows_the_predictor_beats_a_coin(run, strategy):
    rows = wide(500, 450).assign(y=lambda x: x["y"] > 0)
    saved = run(as_file(rows[:300]), WHOLE, strategy=strategy)
    chances = saved.probabilities(rows[300:]).to_numpy()[range(200), rows["y"][300:].astype(int)]
    assert -np.log(chances).mean() < np.log(2)
    assert "no effects: 451 weights are too many for 300 rows" in saved.result["warnings"][0]


def test_a_ratio_near_1_is_printed_with_enough_digits(run):
    rows = rows_of("logistic").eval("dose = dose * 1000")
    effect = common(saved := fitted(run, "logistic", rows)).loc["dose"]
    line = next(x for x in saved.summary().splitlines() if x.startswith("  dose")).split()
    printed = np.log([float(line[at]) for at in (1, 2, 4)])
    np.testing.assert_allclose(
        printed, effect[["estimate", "low", "high"]].astype(float), atol=effect["std_error"] / 10
    )


def test_a_users_ridge_stays_and_takes_the_intervals_away(run):
    rows = rows_of("gaussian")
    saved = fitted(run, "gaussian", rows, {"model.ridge": 1})
    with pytest.warns(UserWarning, match=r"not be valid\. The same run without model\.ridge"):
        table = saved.effects.set_index("term")
    change = np.diff(saved.predict(rows.iloc[[0, 0]].assign(treated=[0, 1])))
    assert table.at["treated", "estimate"] == pytest.approx(change[0])
    assert table[["std_error", "low", "high"]].isna().all(axis=None)


@pytest.mark.parametrize(
    ("settings", "why"),
    [
        ({"strategy": "ifca"}, "searched the same rows for its groups.*fedkin study"),
        ({"strategy": "gtv"}, "searched the same rows.*strategy=mixed"),
        ({"strategy": "fedavg"}, "shrunk to predict well.*fedkin study"),
        ({"strategy": "fedavg", "model.name": "mlp"}, "A network.*with no model.name"),
        ({"model.name": "trees"}, "rules were chosen on the same rows.*with no model.name"),
        ({"summaries": False}, "summaries=true"),
    ],
)
def test_a_run_without_valid_intervals_names_one_with(run, cli, settings, why):
    saved = fitted(run, "gaussian", rows_of("gaussian", sites=3), {"rounds": 2}, settings)
    with pytest.raises(FedkinError, match=why):
        _ = saved.effects
    assert cli("effects", saved.path)[0].startswith("Error: ")


@pytest.mark.long
def test_compare_has_the_effects_of_mixed_whatever_it_chose(run):
    rows = rows_of("logistic", sites=6, repeated=False, differing=True)
    settings = as_file(rows) | {"data.features": "dose,treated"}
    compared = fedkin.compare(settings, quiet=True)
    columns = ["estimate", "low", "high"]
    plain = common(run(settings, strategy="mixed"))[columns]
    np.testing.assert_allclose(common(compared)[columns], plain, rtol=0.01)
    assert "owe nothing to the search" in compared.write_effects(io.StringIO())[0]


@pytest.mark.parametrize(
    ("file", "site", "formula", "settings"),
    [
        ("melanoma", "nation", "deaths ~ uvb", {"data.exposure": "expected"}),
        ("stays", "provnum", "los ~ age80 + hmo + white", {"task": "count"}),
        ("pupils", "schoolid", "math ~ black + lowinc + year", {"data.person": "childid"}),
    ],
)
def test_real_tables_against_statsmodels(run, real_data, file, site, formula, settings):
    rows = pd.read_csv(path := real_data / f"tables/{file}.csv")
    target, features = formula.split(" ~ ")
    data = {"path": path, "site-column": site, "target": target}
    saved = run(WHOLE, {"data": data | {"features": features.replace(" + ", ",")}}, settings)
    if file == "pupils":
        fit = smf.ols(formula, rows).fit(cov_type="cluster", cov_kwds={"groups": rows["childid"]})
    else:
        model = smf.glm(formula, rows, family=GLMS["poisson"], exposure=rows.get("expected"))
        fit = model.fit(cov_type="HC0", tol=1e-13)
    assert_equal(common(saved), fit, common(saved).index)


def test_real_infections_against_lifelines(run, real_data):
    rows = pd.read_csv(path := real_data / "tables/infections.csv")
    data = {"path": path, "site-column": "center", "target": "status", "time": "days"}
    ours = common(run(WHOLE, {"data": data | {"features": "age,sex,treat"}}))
    model = CoxPHFitter().fit(rows, "days", "status", strata="center", formula="age + sex + treat")
    theirs = model.summary[["coef", "se(coef)"]]
    np.testing.assert_allclose(ours[["estimate", "std_error"]], theirs, atol=1e-4)


def test_one_long_step_is_not_taken_for_separation(run, real_data):
    data = {"path": real_data / "heart_4_hospitals.csv", "site-column": "hospital", "target": "num"}
    data |= {"positive": ">0", "missing": "chol:0", "categories": "cp,restecg,slope,thal"}
    effects = run({"data": data}, strategy="mixed").result["effects"]
    assert all("low" in x for x in effects["table"] if not x.get("site"))

"""`study` against statsmodels and lifelines, with an indicator or a stratum for each site."""

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from lifelines import CoxPHFitter, CoxTimeVaryingFitter
from scipy import optimize

import fedkin
from base.errors import FedkinError
from benchmarks.effects.studies import FAMILIES
from strategies.effects.maths.meta import random_effects

from effects import GLMS, assert_equal, common, rows_of
from support import as_file

pytestmark = pytest.mark.filterwarnings(
    "ignore::statsmodels.tools.sm_exceptions.ModelWarning",
    "ignore::lifelines.exceptions.StatisticalWarning",
)
SECURE = {"privacy.sums": "secure"}


@pytest.fixture
def study(run):
    def study(family, rows, *settings, formula="y ~ treated + dose + ward"):
        return run(as_file(rows), FAMILIES[family], *settings, strategy="study", formula=formula)

    return study


def reference(family, rows, formula, weights=1.0, **errors):
    if family == "gaussian":
        return smf.wls(formula, rows, weights=weights).fit(**errors)
    more = {"exposure": rows.get("watched"), "var_weights": weights * np.ones(len(rows))}
    errors = errors or ({"cov_type": "HC0"} if family == "poisson" else {})
    return smf.glm(formula, rows, family=GLMS[family], **more).fit(tol=1e-13, **errors)


NAMES = {"treated": "treated", "dose": "dose", "ward=b": "ward[T.b]", "ward=c": "ward[T.c]"}


@pytest.mark.grid
@pytest.mark.parametrize("errors", ["plain", "weighted", "people"])
@pytest.mark.parametrize("family", GLMS)
def test_effects_are_statsmodels_with_an_indicator_for_each_site(study, family, errors):
    rows = rows_of(family, differing=True)
    settings, options = {"data.find-person": False}, {}
    if errors == "weighted":
        settings["data.weight"], options = "weight", {"weights": rows["weight"], "cov_type": "HC0"}
    if errors == "people":
        settings, options = {}, {"cov_type": "cluster", "cov_kwds": {"groups": rows["person"]}}
    saved = study(family, rows, settings)
    fit = reference(family, rows, "y ~ 0 + C(site) + treated + dose + ward", **options)
    assert common(saved).index.tolist() == [*NAMES]
    assert_equal(common(saved), fit, NAMES)
    theirs = fit.cov_params().loc[[*NAMES.values()], [*NAMES.values()]]
    np.testing.assert_allclose(saved.covariance, theirs, rtol=1e-5, atol=1e-12)
    joint = fit.wald_test("ward[T.b] = 0, ward[T.c] = 0", scalar=True)
    ours = saved.tables["tests"].set_index("term").loc["ward"]
    assert [*ours[["statistic", "df", "p_value"]]] == pytest.approx(
        [joint.statistic, 2, joint.pvalue], rel=1e-5
    )
    intercepts = saved.effects.query("term == '(intercept)'")
    np.testing.assert_allclose(intercepts["estimate"], fit.params[:5], rtol=1e-5)
    assert saved.result["exchanges"] <= 12

    predicted = saved.probabilities(rows)["1"] if family == "logistic" else saved.predict(rows)
    np.testing.assert_allclose(predicted, fit.fittedvalues, rtol=1e-5, atol=1e-7)


def test_three_classes_have_intercepts_for_each_site(study):
    rows = rows_of("gaussian", repeated=False, differing=True)
    rows["y"] = np.digitize(rows["y"], [-0.5, 0.8])
    fit = smf.mnlogit("y ~ C(site) + treated + dose", rows).fit(disp=False, tol=1e-12)
    ours = common(study("logistic", rows, formula="y ~ treated + dose"))
    for at, outcome in enumerate("12"):
        own = ours[ours["outcome"] == outcome]
        np.testing.assert_allclose(own["estimate"], fit.params[at][-2:], rtol=1e-6)
        np.testing.assert_allclose(own["std_error"], fit.bse[at][-2:], rtol=1e-6)


def test_the_costliest_model_takes_at_most_12_exchanges(study):
    formula = "y ~ treated * ward + cr(dose, df=4)"
    for family in FAMILIES:
        assert study(family, rows_of(family), formula=formula).result["exchanges"] <= 12


@pytest.mark.grid
@pytest.mark.parametrize("family", FAMILIES)
def test_secure_sums_give_the_same_overall_figures_and_no_sites(study, family):
    rows, formula = rows_of(family), "y ~ treated * ward + ns(dose, df=3)"
    rows.loc[::11, "dose"] = np.nan
    plain, secure = (
        study(family, rows, {"data.where": "weight < 8"}, x, formula=formula).tables
        for x in ({}, SECURE)
    )
    assert plain.keys() - secure.keys() == {"site_effects", "meta_analysis"}
    for name in secure.keys() - {"table1"}:
        overall = (
            plain[name].query("site in ('', 'all sites')") if "site" in plain[name] else plain[name]
        )
        pd.testing.assert_frame_equal(secure[name], overall, rtol=1e-7, check_dtype=False)


def test_a_site_without_events_adds_nothing_and_has_no_estimate_of_its_own(study):
    rows = rows_of("logistic", repeated=False)
    tiny = rows[:3].assign(site=9, y=0, person=-1 - np.arange(3), ward=[*"abz"])
    with_it = study("logistic", pd.concat([rows, tiny]))
    ours, without = common(with_it), common(study("logistic", rows))
    np.testing.assert_allclose(ours.loc[without.index, "low"], without["low"], rtol=1e-6)
    assert np.isnan(ours.at["ward=z", "estimate"])
    own = with_it.tables["site_effects"].query("site == '9'")
    assert own[["estimate", "low", "weight"]].isna().all(axis=None)
    assert (set(own["rows"]), set(own["events"])) == ({3}, {0})


def test_a_column_that_is_constant_within_sites_has_no_effect(study):
    rows = rows_of("gaussian", repeated=False).assign(beds=lambda x: 100.1 + 37.3 * x["site"])
    saved = study("gaussian", rows, formula="y ~ dose + beds")
    assert "constant within each site" in saved.result["warnings"][-1]
    assert common(saved)["estimate"].isna().tolist() == [False, True]
    assert_equal(common(saved), smf.ols("y ~ C(site) + dose", rows).fit(), {"dose": "dose"})


def test_nearly_collinear_columns_cost_no_digits_at_any_stage(study):
    rows = rows_of("gaussian", repeated=False)
    rows["year"] = 2000 + np.random.default_rng(0).integers(20, size=len(rows))
    saved = study("gaussian", rows, formula="y ~ treated + poly(year, 3)")
    powers = "treated + I(year - 2010) + I((year - 2010)**2) + I((year - 2010)**3)"
    assert_equal(
        common(saved), smf.ols(f"y ~ C(site) + {powers}", rows).fit(), {"treated": "treated"}
    )
    own = saved.tables["site_effects"].query("term == 'treated'")["estimate"]
    alone = [smf.ols(f"y ~ {powers}", x).fit().params["treated"] for _, x in rows.groupby("site")]
    np.testing.assert_allclose(own, alone, rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_the_forest_has_each_sites_own_analysis(study, family):
    rows = rows_of(family, sites=3, differing=True)
    saved = study(family, rows, {"data.find-person": False})
    ours = saved.tables["site_effects"].query("term == 'dose'").set_index("site")
    for site, own in rows.groupby("site"):
        if family == "cox":
            model = {"formula": "treated + dose + ward", "fit_options": {"precision": 1e-12}}
            fit = CoxPHFitter().fit(own, "watched", "y", **model)
            theirs = fit.params_["dose"], *fit.confidence_intervals_.loc["dose"]
        else:
            fit = reference(family, own, "y ~ treated + dose + ward")
            theirs = fit.params["dose"], *fit.conf_int().loc["dose"]
        assert [*ours.loc[str(site), ["estimate", "low", "high"]]] == pytest.approx(theirs, 1e-5)
        assert ours.at[str(site), "rows"] == len(own)
    summary, weights = random_effects(ours["estimate"].to_numpy(), ours["std_error"].to_numpy())
    assert saved.tables["meta_analysis"].set_index("term").at["dose", "low"] == summary.low
    np.testing.assert_allclose(ours["weight"], weights)


def test_small_sites_with_overdispersed_counts_seem_no_more_unlike_than_they_are(study):
    """At a site, a term can rest on one row, whose residual of 0 hides it from the sandwich."""
    rng, sites = np.random.default_rng(0), np.repeat(range(30), 60)
    rows = pd.DataFrame({"site": sites, "rare": 1 * (np.arange(1800) % 60 == 0), "watched": 1})
    rows["y"] = 1 + rng.poisson(rng.gamma(4, 5, 1800))
    saved = study("poisson", rows, {"data.find-person": False}, formula="y ~ rare")
    assert saved.tables["meta_analysis"].at[0, "heterogeneity_p"] > 0.05
    # The log of a single count has about the error that its relative spread gives.
    spread = rows["y"].std() / rows["y"].mean()
    assert saved.tables["site_effects"]["std_error"].median() == pytest.approx(spread, rel=0.25)


def test_a_study_refuses_another_strategy():
    with pytest.raises(FedkinError, match=r"Unset strategy=mixed, or fit that with `fedkin run`"):
        fedkin.study(as_file(rows_of("gaussian")), strategy="mixed")


@pytest.mark.parametrize(
    ("formula", "message"),
    [
        ("Surv(watched, y) ~ dose + strata(site)", r"take strata\(\) out"),
        ("Surv(y, watched) ~ dose", r"exchange it with 'y': Surv\(time, event\)"),
        ("Surv(watched, died) ~ dose", "Correct data.formula"),
    ],
)
def test_a_slip_in_a_formula_is_named(run, formula, message):
    rows = as_file(rows_of("cox"))
    with pytest.raises(FedkinError, match=message):
        run(rows, {"data.target": ""}, strategy="study", formula=formula)


def test_a_study_of_a_minority_of_the_rows_warns(study):
    rows = rows_of("gaussian")
    saved = study("gaussian", rows.assign(dose=rows["dose"].where(rows.index % 3 == 0)))
    assert any("The effects rest on only" in x for x in saved.result["warnings"])


def test_the_summary_is_metafors_on_the_bcg_trials():
    """The counts are Colditz et al.'s (1994), and the figures those of `rma` in metafor."""
    ill = np.array([[4, 6, 3, 62, 33, 180, 8, 505, 29, 17, 186, 5, 27],
                    [11, 29, 11, 248, 47, 372, 10, 499, 45, 65, 141, 3, 29]])  # fmt: skip
    sizes = np.array([
        [123, 306, 231, 13598, 5069, 1541, 2545, 88391, 7499, 1716, 50634, 2498, 16913],
        [139, 303, 220, 12867, 5808, 1451, 629, 88391, 7277, 1665, 27338, 2341, 17854],
    ])  # fmt: skip
    logs = -np.diff(np.log(ill / sizes), axis=0)[0]
    found, _ = random_effects(logs, (1 / ill - 1 / sizes).sum(axis=0) ** 0.5)
    ours = found.estimate, found.low, found.high, found.between_sites**2, found.i_squared
    assert ours == pytest.approx((-0.7145, -1.0669, -0.3622, 0.3132, 0.9222), abs=6e-5)
    assert (found.prediction_low, found.prediction_high) == pytest.approx(
        (-2.0084, 0.5793), abs=6e-5
    )


@pytest.mark.parametrize("seed", range(6))
def test_the_variance_between_sites_maximises_the_restricted_likelihood(seed):
    rng = np.random.default_rng(seed)
    errors = rng.uniform(0.1, 1, 3 + seed)
    estimates = rng.normal(0, np.hypot(errors, 0.2 * seed))

    def deviance(between):
        fit = sm.WLS(estimates, np.ones(len(errors)), 1 / (errors**2 + between)).fit()
        return np.log(errors**2 + between).sum() + np.log(fit.model.weights.sum()) + fit.ssr

    best = optimize.minimize_scalar(deviance, bounds=(0, 20), options={"xatol": 1e-10}).x
    assert random_effects(estimates, errors)[0].between_sites ** 2 == pytest.approx(best, abs=1e-6)


def spans(rows, every=100):
    """Cut each row's follow-up into spans, in which the dose changes."""
    parts = [
        rows[rows["watched"] > start].assign(
            start=start,
            stop=lambda x, end=start + every: np.minimum(x["watched"], end),
            y=lambda x, end=start + every: x["y"] * (x["watched"] <= end),
            dose=lambda x, start=start: x["dose"] + start * x["weight"] / 50,
        )
        for start in range(0, int(rows["watched"].max()), every)
    ]
    return pd.concat(parts, ignore_index=True).drop(columns="watched")


@pytest.mark.parametrize("strategy", ["study", "pooled"])
def test_rows_with_a_start_and_a_stop_are_lifelines_time_varying_model(run, strategy):
    rows = spans(rows_of("cox", sites=3, repeated=False))
    rows = rows[(rows["start"] > 0) | (rows["person"] % 3 > 0)]  # and some enter late
    formula = "Surv(start, stop, y) ~ treated + dose"
    ours = common(run(as_file(rows), strategy=strategy, formula=formula, find_person=False))
    model = {"strata": "site", "formula": "treated + dose", "fit_options": {"precision": 1e-12}}
    theirs = CoxTimeVaryingFitter().fit(rows, "y", "start", "stop", **model).summary
    np.testing.assert_allclose(ours[["estimate", "std_error"]], theirs[["coef", "se(coef)"]], 1e-5)


def test_cutting_follow_up_into_spans_changes_no_figure(run):
    rows = rows_of("cox", sites=3, repeated=False).assign(weight=0)
    whole = run(as_file(rows), strategy="study", formula="Surv(watched, y) ~ dose", person="person")
    cut = run(as_file(spans(rows)), strategy="study", formula="Surv(start, stop, y) ~ dose")
    for name, columns in ("effects", ["estimate", "low"]), ("tests", ["statistic"]):
        np.testing.assert_allclose(cut.tables[name][columns], whole.tables[name][columns], 1e-7)
    theirs = whole.survival(rows, [50, 250])
    np.testing.assert_allclose(cut.survival(rows, [50, 250], baseline=spans(rows)), theirs, 1e-6)
    with pytest.raises(FedkinError, match=r"Site '0'.*'stop'.*is after the row's end"):
        run(as_file(spans(rows)), strategy="study", formula="Surv(stop, start, y) ~ dose")


def test_proportional_hazards_is_the_score_test_of_an_interaction_with_time(study):
    rows = rows_of("cox", sites=2, repeated=False)
    rows["watched"] += np.random.default_rng(0).random(len(rows))
    saved = study("cox", rows, formula="y ~ treated + ward")
    x = pd.get_dummies(rows[["treated", "ward"]], drop_first=True).to_numpy(float)
    risks, score, information = np.exp(x @ common(saved)["estimate"]), 0, 0
    for at, event in rows[rows["y"] == 1].iterrows():
        z = np.hstack([x, x * event["watched"]])
        at_risk = (rows["site"] == event["site"]) & (rows["watched"] >= event["watched"])
        score += z[at] - np.average(z[at_risk], axis=0, weights=risks[at_risk])
        information += np.cov(z[at_risk].T, aweights=risks[at_risk], bias=True)
    tests = saved.tables["tests"].query("test == 'proportional hazards'").set_index("term")
    for term, added in ("treated", [3]), ("ward", [4, 5]), ("(all terms)", [3, 4, 5]):
        kept = [0, 1, 2, *added]
        theirs = score[kept] @ np.linalg.solve(information[np.ix_(kept, kept)], score[kept])
        assert tests.at[term, "statistic"] == pytest.approx(theirs, rel=1e-5)


def test_a_new_site_joins_with_an_intercept_of_its_own(study):
    rows = rows_of("gaussian", repeated=False)
    saved, new = study("gaussian", rows), rows.query("site == 0").drop(columns="site")
    before = saved.predict(new, site="0")
    saved.join(new.assign(y=new["y"] + 7), "new")
    np.testing.assert_allclose(saved.predict(new, site="new"), before + 7, atol=1e-5)


def test_one_dataframe_and_keywords_are_enough_and_the_page_opens_with_the_answer():
    rows = rows_of("cox", repeated=False).rename(columns={"site": "clinic"})
    roles = {"target": "y", "time": "watched", "features": ["treated", "dose"], "weight": "weight"}
    saved = fedkin.study(sites=rows, site_column="clinic", quiet=True, **roles)
    page = saved.report().read_text()
    sections = "The hazard ratio of treated is", "The cohort<", "The first term<", "Methods<"
    assert sorted(map(page.index, sections)) == [*map(page.index, sections)]
    assert "Cox regression" in page
    assert [*saved.figures()][:2] == ["effect treated", "effect dose"]
    assert len(saved.predict(rows)) == len(rows)
    assert {x.stem for x in (saved.path / "tables").iterdir()} == saved.tables.keys()
    with pytest.raises(FedkinError, match=r"no column 'site'.*`site_column`"):
        fedkin.study(sites=rows, **roles)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"summaries": False}, "Set summaries=true"),
        ({"baselines": "local"}, "has no baselines"),
        ({"model.name": "mlp"}, "takes no model.name"),
        ({"data.where": "missing(dose) or missing(ward)"}, "Missing: '(dose|ward)' in"),
    ],
)
def test_a_study_that_cannot_be_done_says_why(study, settings, cause):
    rows = rows_of("gaussian", repeated=False)
    rows.loc[::3, "dose"], rows.loc[1::3, "ward"] = np.nan, ""
    with pytest.raises(FedkinError, match=cause):
        study("gaussian", rows, settings)


def test_under_secure_sums_a_nodes_minimum_changes_no_effect(run, real_data):
    settings = {"path": real_data / "tables/periodontal.csv", "site_column": "clinic"}
    settings |= {"strategy": "study", "formula": "preterm ~ arm + hypertension + bmi"}
    plain, secure = run(settings), run(settings, SECURE, {"federation.min-rows": 5})
    pd.testing.assert_frame_equal(common(secure), common(plain), rtol=1e-7)

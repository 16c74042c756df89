"""Codes, labels and ids that made effects wrong. Each gives the right figure, or stops."""

import re

import numpy as np
import pandas as pd
import pyreadstat
import pytest
import statsmodels.formula.api as smf

import fedkin
from base.errors import FedkinError

from effects import common, rows_of
from support import as_file


@pytest.fixture
def rows():
    return rows_of("logistic", repeated=False)[["site", "treated", "dose", "y"]]


def in_spss(rows, labels, path="sites.sav"):
    pyreadstat.write_sav(rows.astype(float), path, variable_value_labels=labels)
    return {"data.path": path, "data.site-column": "site", "data.target": "y"}


def log_odds_ratio(rows):
    return smf.logit("y ~ treated + dose", rows).fit(disp=False).params["treated"]


@pytest.mark.parametrize(
    ("labels", "event"),
    [
        ({1: "Control", 2: "Case"}, 2),
        ({1: "Case", 2: "Control"}, 1),
        ({1: "Yes", 2: "No"}, 1),
        ({1: "Dead", 2: "Alive"}, 1),
        ({0: "Stable", 1: "Progressed"}, 1),
    ],
)
def test_the_event_of_a_labelled_outcome_is_the_right_one_and_is_named(run, rows, labels, event):
    coded = rows.assign(y=np.where(rows["y"], event, sum(labels) - event))
    saved = run(in_spss(coded, {"y": labels}), strategy="pooled")
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows))
    assert set(saved.effects["event"]) == {labels[event]}
    assert f"The event is {labels[event]!r} in 'y'." in saved.summary()


@pytest.mark.parametrize("labels", [(1, 2), (2, 3), (-1, 1), ("no", "1")])
def test_of_two_plain_codes_the_larger_is_the_event(run, rows, labels):
    saved = run(as_file(rows.assign(y=np.take(labels, rows["y"]))), strategy="pooled")
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows))


@pytest.mark.parametrize(
    "name", ["CNSR", "alive", "event_free", "censored", "os_cens", "IsCensored"]
)
def test_a_censoring_flag_stops_the_run_until_the_event_is_named(run, name):
    rows = rows_of("cox", repeated=False)[["site", "treated", "watched", "y"]]
    right = common(run(as_file(rows), strategy="study", time="watched"))["estimate"]
    flagged = as_file(rows.assign(y=1 - rows["y"]).rename(columns={"y": name}))
    settings = flagged | {"strategy": "study", "data.time": "watched", "data.target": name}
    with pytest.raises(FedkinError, match=r"censoring flag.*data.positive=0"):
        run(settings)
    np.testing.assert_allclose(common(run(settings, positive=0))["estimate"], right)


@pytest.mark.parametrize("more", [{}, {"privacy.sums": "secure"}, {"data.positive": 1}])
@pytest.mark.parametrize("column", ["treated", "y"])
def test_a_site_whose_codes_start_at_1_stops_the_run_with_a_remedy(run, rows, column, more):
    shifted = rows.assign(**{column: rows[column] + rows["site"].isin([1, 3])})
    with pytest.raises(FedkinError, match="runs from 1 to 2 at '1', '3'") as error:
        run(as_file(shifted), more, strategy="pooled")
    recode = re.search(r"data.recode=(\S+)", str(error.value))[1]
    saved = run(as_file(shifted), more, strategy="pooled", recode=recode)
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows))


@pytest.mark.parametrize(
    "settings", [{"formula": "y ~ C(treated)"}, {"features": "dose", "where": "treated == 1"}]
)
def test_shifted_codes_stop_the_run_wherever_the_column_is_used(run, rows, settings):
    shifted = as_file(rows.assign(treated=rows["treated"] + (rows["site"] == 1)))
    with pytest.raises(FedkinError, match=r"runs from 1 to 2 at '1'.*data.recode=treated:1=1"):
        run(shifted, settings, strategy="study")
    assert run(shifted, settings, strategy="study", recode="treated:1=1").sites


def test_a_scale_whose_ends_some_sites_lack_is_not_taken_for_shifted_codes(run, rows):
    rows["stage"] = np.arange(len(rows)) % np.where(rows["site"] == 0, 3, 2) + (rows["site"] == 1)
    assert "stage" in common(run(as_file(rows), strategy="pooled")).index


def test_codes_that_share_a_label_stay_apart(run, rows):
    rows["agree"], rows["job"] = np.arange(len(rows)) % 5 + 1, np.arange(len(rows)) // 5 % 4 + 1
    labels = {"agree": {1: "no", 2: ".", 3: ".", 4: ".", 5: "fully"}}
    labels["job"] = {1: "nurse", 2: "clerk", 3: "other", 4: "other"}
    ours = common(run(in_spss(rows, labels), strategy="pooled"))
    fit = smf.logit("y ~ agree + C(job) + dose + treated", rows).fit(disp=False).params
    assert ours.at["agree", "estimate"] == pytest.approx(fit["agree"])
    assert ours.at["job=other (4)", "estimate"] == pytest.approx(fit["C(job)[T.4]"])
    assert ours.at["job=clerk", "reference"] == "nurse"


@pytest.mark.parametrize("form", ["memory", "secure", "parquet"])
def test_a_categorical_keeps_its_order_even_where_sites_lack_levels(rows, form):
    grades = np.where(
        rows["site"] % 2, ["low", "mid"] * (len(rows) // 2) + ["low"] * (len(rows) % 2), "high"
    )
    grades[::3] = "mid"
    rows["grade"] = pd.Categorical(grades, ["low", "mid", "high", "unused"])
    rows["ward"] = pd.Categorical(np.resize([10, 2, 33, 2, 2], len(rows)))
    rows.to_parquet("sites.parquet")
    given = (
        {"path": "sites.parquet", "site_column": "site"} if form == "parquet" else {"sites": rows}
    )
    sums = {"privacy.sums": "secure" if form == "secure" else "plain"}
    saved = fedkin.study(sums, formula="y ~ grade + ward", quiet=True, report=False, **given)
    assert common(saved).index.tolist() == ["grade=mid", "grade=high", "ward=10", "ward=33"]


@pytest.mark.parametrize(
    ("name", "first", "kept"),
    [("year", 1981, True), ("Jg", 1950, True), ("week", 1, True), ("nr", 1, False)],
)
def test_a_column_that_counts_time_is_no_row_number(run, rows, name, first, kept):
    rows[name] = first + rows.groupby("site").cumcount()
    assert (name in common(run(as_file(rows), strategy="pooled")).index) == kept


@pytest.mark.parametrize("name", ["patient_id", "subject", "USUBJID", "id"])
def test_a_persons_id_that_repeats_is_taken_as_the_person(run, name):
    rows = rows_of("gaussian")[["site", "person", "dose", "y"]].rename(columns={"person": name})
    found, named = (run(as_file(rows), x, strategy="mixed") for x in ({}, {"person": name}))
    assert (
        f"The ids in {name!r} repeat, so it is taken as data.person" in found.result["warnings"][0]
    )
    assert found.result["sites"] == named.result["sites"]
    pd.testing.assert_frame_equal(found.effects, named.effects)
    again = run(as_file(rows), strategy="mixed", out=found.path, resume=True)
    assert again.result == found.result
    unwanted = run(as_file(rows), strategy="mixed", find_person=False)
    assert unwanted.result["settings"]["data.person"] == ""


@pytest.mark.parametrize("start", ["tstart", "entry_day", "t0", "von"])
def test_a_start_time_that_no_setting_names_stops_the_run(run, start):
    rows = rows_of("cox", repeated=False)[["site", "treated", "watched", "y"]]
    first = rows.assign(**{start: 0, "watched": np.ceil(rows["watched"] / 2), "y": 0})
    spans = pd.concat([first, rows.assign(**{start: first["watched"]})])
    settings = as_file(spans) | {"data.time": "watched", "data.features": "treated"}
    with pytest.raises(FedkinError, match=f"at risk from time 0.*data.entry={start}"):
        run(settings, strategy="pooled")


def test_a_covariate_at_entry_is_no_start_time(run):
    rows = rows_of("cox", repeated=False)[["site", "treated", "watched", "y"]]
    rows = rows.assign(watched=rows["watched"] + 100, age_at_entry=30 + np.arange(len(rows)) % 40)
    assert "age_at_entry" in common(run(as_file(rows), strategy="study", time="watched")).index


def test_a_small_count_is_not_taken_for_classes(run, rows):
    rows["y"] = np.random.default_rng(0).poisson(2, len(rows)).clip(0, 8)
    for strategy in "pooled", "mixed", "study":
        with pytest.raises(FedkinError, match=r"whole numbers '0', '1'.*task=count"):
            run(as_file(rows), strategy=strategy)
    assert "rate_ratio" in run(as_file(rows), strategy="study", task="count").effects

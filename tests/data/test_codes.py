"""Codes, labels and ids that made effects wrong. Each gives the right figure, or stops."""

import re
from pathlib import Path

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
        ({1: "Diabetic", 2: "Nondiabetic"}, 1),
        ({1: "Cancer", 2: "Cancer-free"}, 1),
        ({1: "A", 2: "non-A"}, 1),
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


@pytest.mark.grid
@pytest.mark.parametrize(
    "name",
    [
        "CNSR",
        "alive",
        "event_free",
        "censored",
        "os_cens",
        "IsCensored",
        "PFSCNSR",
        "rightcensored",
    ],
)
def test_a_censoring_flag_stops_the_run_until_the_event_is_named(run, name):
    rows = rows_of("cox", repeated=False)[["site", "treated", "watched", "y"]]
    right = common(run(as_file(rows), strategy="study", time="watched"))["estimate"]
    flagged = as_file(rows.assign(y=1 - rows["y"]).rename(columns={"y": name}))
    settings = flagged | {"strategy": "study", "data.time": "watched", "data.target": name}
    with pytest.raises(FedkinError, match=r"censoring flag.*data.positive=0"):
        run(settings)
    np.testing.assert_allclose(common(run(settings, positive=0))["estimate"], right)


@pytest.mark.grid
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


@pytest.mark.parametrize("site", [0, 1])
def test_a_stray_code_in_the_target_does_not_hide_its_shifted_codes(run, rows, site):
    rows["y"] += rows["site"] == 1
    rows.loc[rows.query("site == @site").index[0], "y"] = 9
    with pytest.raises(FedkinError, match="'y' runs from 1 to 2 at '1'"):
        run(as_file(rows), strategy="pooled")


@pytest.mark.parametrize("case", ["another code", "a site lacks the top", "small", "one value"])
def test_shifted_codes_need_not_match_the_others_exactly(run, rows, case):
    column, own = "y" if case in ("small", "one value") else "treated", rows["site"] == 1
    if case == "another code":
        rows.loc[rows[own].index[:3], column] = 2
    elif case == "a site lacks the top":
        rows.loc[(rows.index % 9 == 0) & (rows["site"] != 0), column] = 2
    else:
        rows = rows.drop(
            rows[own].index[12:] if case == "small" else rows[own & (rows["y"] == 0)].index
        )
    shifted = rows.assign(**{column: rows[column] + own})
    with pytest.raises(FedkinError, match=r"runs from 1 to \d at '1',") as error:
        run(as_file(shifted), strategy="pooled")
    recode = re.search(r"data.recode=(\S+)", str(error.value))[1]
    saved = run(as_file(shifted), strategy="pooled", recode=recode)
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows))


@pytest.mark.parametrize(
    "sites",
    [
        [[0, 1] * 15, [2, 3] * 15, [1, 2] * 15],
        [[*range(30)], [0, 1, 1], [1, 2, 2]],
    ],
)
def test_skewed_labels_and_small_counts_are_no_shifted_codes(run, sites):
    rows = pd.DataFrame(
        [(at, y) for at, own in enumerate(sites) for y in own], columns=["site", "y"]
    )
    assert (
        len(
            run(as_file(rows.assign(x=rows.index % 7 / 2)), strategy="none").result["data"]["sites"]
        )
        == 3
    )


@pytest.mark.parametrize("mark", ["NA", "."])
@pytest.mark.parametrize("positive", ["", "relapse"])
def test_an_unknown_outcome_among_words_is_missing(run, rows, mark, positive):
    unknown = (rows["treated"] == 1) & (rows.index % 3 == 0)
    worded = rows.assign(y=np.where(unknown, mark, np.take(["remission", "relapse"], rows["y"])))
    saved = run(as_file(worded), strategy="pooled", positive=positive)
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows[~unknown]))


def test_a_class_that_is_named_na_can_be_kept(run, rows):
    worded = rows.assign(y=np.take(["EU", "NA"], rows["y"]))
    saved = run(as_file(worded), strategy="pooled", recode="y:NA=North")
    assert common(saved).at["treated", "estimate"] == pytest.approx(log_odds_ratio(rows))


def test_labels_at_some_sites_and_codes_at_others_stop_the_run(run, rows):
    Path("sites").mkdir()
    for site, own in rows.groupby("site"):
        labels = {"treated": {0: "placebo", 1: "drug"}} if site % 2 else {}
        in_spss(own.drop(columns="site"), labels, f"sites/{site}.sav")
    settings = {"data.path": "sites", "data.target": "y", "strategy": "pooled"}
    with pytest.raises(FedkinError, match=r"holds numbers elsewhere.*data.recode=treated:"):
        run(settings)
    saved = run(settings, recode="treated:placebo=0,treated:drug=1")
    assert common(saved)["estimate"].filter(like="treated").item() == pytest.approx(
        log_odds_ratio(rows)
    )


@pytest.mark.parametrize("ages", [3, 40])
def test_a_table_of_counts_may_have_many_ages_and_its_percentages(run, ages):
    cells = pd.MultiIndex.from_product([range(3), range(40, 40 + ages), (0, 1), (0, 1)])
    table = cells.to_frame(index=False, name=["site", "age", "treated", "y"])
    table["COUNT"] = np.random.default_rng(0).integers(5, 500, len(table))
    table["PERCENT"] = 100 * table["COUNT"] / table.groupby("site")["COUNT"].transform("sum")
    with pytest.raises(FedkinError, match=r"table of counts.*data.frequency=COUNT"):
        run(as_file(table), strategy="study", formula="y ~ treated")


@pytest.mark.parametrize(("start", "stop"), [("start", "stop"), ("agein", "ageout")])
def test_a_missing_code_does_not_hide_a_start_time(run, start, stop):
    rows = rows_of("cox", repeated=False)[["site", "treated", "watched", "y"]]
    rows[start] = (rows["watched"] / 2).where(rows["site"].duplicated(), -99)
    settings = as_file(rows.rename(columns={"watched": stop})) | {"data.time": stop}
    with pytest.raises(FedkinError, match=f"data.entry={start}"):
        run(settings, strategy="study", features="treated")


def test_a_date_with_a_months_name_is_year_first_only_on_request(run, rows):
    days = np.arange(len(rows)) % 400
    rows["y"], seen = (
        days / 100 + rows["dose"],
        pd.Timestamp("2023-01-01") + pd.to_timedelta(days, "D"),
    )
    for form, order in ("%d-%b-%y", ""), ("%y-%b-%d", "year-first"):
        saved = run(as_file(rows.assign(seen=seen.strftime(form))), strategy="study", dates=order)
        assert common(saved).at["seen", "estimate"] == pytest.approx(0.01)


def test_a_scale_whose_ends_some_sites_lack_is_not_taken_for_shifted_codes(run, rows):
    rows["stage"] = np.arange(len(rows)) % np.where(rows["site"] == 0, 3, 2) + (rows["site"] == 1)
    assert "stage" in common(run(as_file(rows), strategy="pooled")).index


@pytest.mark.parametrize(("clerk", "other"), [(2, 4), (4, 2)])
def test_codes_that_share_a_label_stay_apart(run, rows, clerk, other):
    rows["agree"], rows["job"] = np.arange(len(rows)) % 5 + 1, np.arange(len(rows)) // 5 % 4 + 1
    labels = {"agree": {1: "no", 2: ".", 3: ".", 4: ".", 5: "fully"}}
    labels["job"] = {1: "nurse", clerk: "clerk", 3: "other", other: "other"}
    ours = common(run(in_spss(rows, labels), strategy="pooled"))
    fit = smf.logit("y ~ agree + C(job) + dose + treated", rows).fit(disp=False).params
    assert ours.at["agree", "estimate"] == pytest.approx(fit["agree"])
    assert ours.at[f"job=other ({other})", "estimate"] == pytest.approx(fit[f"C(job)[T.{other}]"])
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


@pytest.mark.grid
@pytest.mark.parametrize(
    "name", ["patient_id", "subject", "USUBJID", "id", "patient_key", "idcode", "record_id"]
)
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

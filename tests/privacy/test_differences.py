"""Under the default minimum, no sum and no difference between two sums is of a few people."""

import numpy as np
import pandas as pd
import pytest

from base.errors import FedkinError
from server_app.startup.summed_agreement import SummedAgreement
from strategies.engine.plans import Replies

from effects import common

SECURE = {"privacy.sums": "secure"}


@pytest.fixture
def totals(monkeypatch):
    """Collect the totals that the server reads by their names, and the secure surveys."""
    read, create, survey = {"surveys": []}, Replies.__init__, SummedAgreement._survey

    def replies(self, *given, **named):
        create(self, *given, **named)
        for name, total in self.sums.items():
            read.setdefault(name.rpartition("/")[2], []).append(total)

    def surveyed(self, request):
        yield from survey(self, request)
        read["surveys"] += self._surveys.values()

    monkeypatch.setattr(Replies, "__init__", replies)
    monkeypatch.setattr(SummedAgreement, "_survey", surveyed)
    return read


def test_a_rare_level_of_the_groups_stops_table_1_before_any_sum(at_nodes, rows, totals):
    rows.loc[7, "arm"] = "pilot"
    with pytest.raises(FedkinError, match="fewer than 5 people have some value of 'arm'"):
        at_nodes(rows, "describe", {"data.by": "arm"})
    assert "total_moments" not in totals


@pytest.mark.grid
@pytest.mark.parametrize("common", [0, 160])
def test_a_study_stops_at_a_named_column_that_is_like_an_id(at_nodes, rows, common):
    rows["ward"] = [f"w{x % 41 * (x >= common)}" for x in rows.index]
    with pytest.raises(FedkinError, match=r"some value of 'ward'.*may be an id"):
        at_nodes(rows, "study", {"data.features": "age,ward"})


@pytest.mark.long
def test_a_column_whose_values_are_all_masked_is_not_called_empty(at_nodes, rows):
    rows["ward"] = [f"w{x % 80}" for x in rows.index]
    left_out = at_nodes(rows, "study").result["data"]["left_out"]
    assert left_out == {"ward": "too few people share any of its values"}


def test_a_number_that_few_of_a_group_have_is_summed_only_over_all(at_nodes, rows, totals):
    rows.loc[rows.query("arm == 'b'").index[1:], "bmi"] = np.nan
    saved = at_nodes(rows, "describe", {"data.by": "arm"} | SECURE)
    assert not totals["total_moments"][0][1:, 1].any()
    assert not totals["known"][0][1:, 1].any()
    found = pd.DataFrame(saved.result["description"]["statistics"]).query("level == ''")
    found = found.set_index(["variable", "group"])[["mean", "median"]]
    assert found.loc["bmi", ""].tolist() == pytest.approx(rows["bmi"].agg(["mean", "median"]))
    assert found.loc["bmi"].drop("").isna().all(axis=None)
    assert found.loc["age", "b"]["mean"] == pytest.approx(rows.query("arm == 'b'")["age"].mean())


@pytest.mark.grid
@pytest.mark.parametrize(
    ("strategy", "settings"),
    [
        ("describe", {"data.by": "arm"}),
        ("study", {}),
        ("pooled", {"data.test": 0}),
        ("mixed", {"data.test": 0, "data.validation": 0}),
    ],
)
def test_one_incomplete_person_is_in_no_total(at_nodes, rows, totals, strategy, settings):
    rows.loc[7, "arm"] = np.nan
    at_nodes(rows, strategy, settings)
    assert {x.columns["age"].moments.rows for x in totals["surveys"]} == {239}
    assert {x.sum() for table in totals["holders"] for x in table[:2]} == {239}


@pytest.mark.parametrize("strategy", ["study", "pooled"])
def test_a_value_that_one_of_the_incomplete_has_is_in_no_total(at_nodes, rows, totals, strategy):
    rows.loc[:5, ["bmi", "age"]] = rows.loc[7, "age"] = np.nan
    saved = at_nodes(rows, strategy, {"data.test": 0})
    assert {x.columns["bmi"].moments.rows for x in totals["surveys"]} == {233}
    plain = at_nodes(rows, strategy, {"data.test": 0}, min_rows=1)
    np.testing.assert_allclose(common(saved)["estimate"], common(plain)["estimate"], rtol=1e-6)


@pytest.mark.parametrize("value", [1, "seen on day {}"])
def test_a_row_that_the_survey_hid_is_not_fitted_once_its_gap_is_dropped(at_nodes, rows, value):
    rows["visit"] = [str(value).format(at) * (at != 7) for at in range(240)]
    with pytest.raises(FedkinError, match=r"Without 'visit'.*data\.ignore"):
        at_nodes(rows, "study")
    assert at_nodes(rows, "study", {"data.ignore": "visit"}).result["effects"]["basis"]


def test_an_empty_column_does_not_stop_a_study_with_one_incomplete_row(at_nodes, rows):
    rows.loc[7, "bmi"] = np.nan
    saved, plain = (at_nodes(rows.assign(spare=""), "study", **x) for x in ({}, {"min_rows": 1}))
    np.testing.assert_allclose(common(saved)["estimate"], common(plain)["estimate"], rtol=1e-6)
    assert saved.result["data"]["left_out"] == {"spare": "it is empty"}
    assert not any("predictor" in x for x in saved.result["warnings"])


@pytest.mark.long
def test_a_column_that_only_the_effects_lose_is_named(at_nodes, rows):
    rows["smoker"] = 1 * rows.index.isin([5, 99])
    rows.loc[[5, 99], "bmi"] = np.nan
    saved = at_nodes(rows, "pooled", {"data.features": "age,bmi,smoker"})
    assert saved.result["data"]["left_out"] == {"smoker": "it is constant"}
    assert any("'smoker' is left out" in x for x in saved.result["warnings"])


@pytest.mark.long
def test_a_predictor_that_keeps_a_rare_level_is_not_said_to_mask_it(at_nodes, rows):
    rows.loc[[1, 2, 90, 91, 170], "arm"] = "pilot"
    saved = at_nodes(rows, "pooled")
    assert "arm=pilot" in str(common(saved))
    assert not any("for missing" in x for x in saved.result["warnings"])


@pytest.mark.long
def test_words_have_no_effects_under_a_minimum(at_nodes, rows):
    rows["note"] = ["cough", "fever rash", "pain", "rash"] * 60
    with pytest.raises(FedkinError, match="removes rare words"):
        at_nodes(rows, "study", {"data.text": "note"})
    saved = at_nodes(rows, "pooled", {"data.text": "note"} | SECURE)
    assert any("removes rare words" in x for x in saved.result["warnings"])


@pytest.mark.long
def test_an_outlier_that_stops_a_study_is_named_and_its_logarithm_does_not(at_nodes, rows):
    rows["cost"] = np.where(rows.index == 3, 4e6, np.random.default_rng(1).lognormal(5, 1, 240))
    with pytest.raises(FedkinError, match=r"'cost'.*outlier"):
        at_nodes(rows, "study", SECURE)
    assert len(common(at_nodes(rows, "study", {"data.formula": "y ~ log(cost)"} | SECURE))) == 1


@pytest.mark.long
def test_no_survey_shows_a_sparse_number_in_the_training_rows_alone(at_nodes, rows, totals):
    rows["lab"] = pd.Series([51.3, 47.1, 60.2, 55.5, 43.8], [0, 7, 9, 16, 24])
    at_nodes(rows, "pooled")
    assert {x.columns["lab"].moments.rows for x in totals["surveys"]} == {5}


@pytest.mark.grid
@pytest.mark.parametrize("role", [{"data.time": "days"}, {"data.exposure": "days"}])
def test_gaps_in_the_time_do_not_hide_one_incomplete_outcome(at_nodes, rows, totals, role):
    rows = rows.assign(y=rows.index % 7 % 2, days=rows.index * 37 % 500 + 1.0)
    rows.loc[20:29, "days"] = rows.loc[7, "bmi"] = np.nan
    at_nodes(rows, "study", role | {"task": "survival" if "data.time" in role else "count"})
    assert [x.target.rows for x in totals["surveys"]] == [len(rows.dropna())]


@pytest.mark.long
def test_too_few_complete_rows_are_not_blamed_on_the_target(at_nodes, rows):
    rows["lab"] = pd.Series([1.5, 2.5, 3.1, 4, 5.5, 2.2], [1, 20, 90, 100, 170, 200])
    with pytest.raises(FedkinError, match="too few complete rows"):
        at_nodes(rows, "study")


def test_the_gaps_of_a_dropped_column_do_not_hide_one_incomplete_person(at_nodes, rows):
    rows["note"] = [f"seen on day {at}" if at % 2 else "" for at in range(240)]
    rows.loc[7, "bmi"] = np.nan
    with pytest.raises(FedkinError, match=r"Without 'note'.*data\.ignore"):
        at_nodes(rows, "study", SECURE)
    assert len(common(at_nodes(rows, "study", {"data.ignore": "note"}))) == 4


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["study", "pooled"])
@pytest.mark.parametrize("term", ["I(age >= 18)", "sex * arm", "coded * arm", "I(age < 18):bmi"])
def test_a_formulas_cell_of_one_person_stops_the_run(at_nodes, rows, totals, strategy, term):
    rows.loc[7, "age"] = 17
    rows.loc[rows.query("sex == 'f' and arm == 'b'").index[1:], "arm"] = "a"
    rows["coded"] = 1 + (rows["sex"] == "m")
    with pytest.raises(FedkinError, match="fewer than 5 people have some value"):
        at_nodes(rows, strategy, {"data.formula": f"y ~ {term}"} | SECURE)
    assert not totals.keys() & {"total", "total_hessian"}


def test_a_plain_site_refuses_a_condition_that_one_person_fails(at_nodes, rows):
    rows.loc[7, "age"] = 17
    with pytest.raises(FedkinError, match=r"a cell of 'I\(age >= 18\)' has fewer than 5"):
        at_nodes(rows, "ifca", {"data.formula": "y ~ I(age >= 18)", "data.test": 0})


@pytest.mark.grid
@pytest.mark.parametrize("formula", ["arm * center(age) + bmi", "scale(age) + log(bmi / 18.5)"])
@pytest.mark.parametrize("strategy", ["study", "pooled"])
def test_transformed_terms_have_the_effects_of_the_complete_rows(at_nodes, rows, strategy, formula):
    rows["bmi"] = rows["bmi"].clip(19)
    rows.loc[[0, 100], "bmi"] = 17  # few logs are negative
    rows.loc[rows["age"].nlargest(3).index, "bmi"] = np.nan
    given = {"data.formula": f"y ~ {formula}", "data.test": 0, "data.validation": 0}
    expected = common(at_nodes(rows.dropna(), strategy, given, min_rows=1))["estimate"]
    for limits in {}, {"min_rows": 1}:
        found = common(at_nodes(rows, strategy, given, **limits))["estimate"]
        np.testing.assert_allclose(found, expected, rtol=1e-6)


def test_a_quantity_in_which_one_person_differs_stops_the_run(at_nodes, rows, totals):
    rows["y"] = 812.5 * (rows.index == 7)
    with pytest.raises(FedkinError, match="fewer than 5 people have some value of 'y'"):
        at_nodes(rows, "pooled")
    assert "total_gradient" not in totals


def test_a_single_test_row_gets_no_score_in_a_secure_sum(at_nodes, rows, totals):
    rows["use"] = np.where(rows.index == 7, "test", "train")
    at_nodes(rows, "fedavg", {"data.split-column": "use", "rounds": 1} | SECURE)
    assert not totals["scores"][-1][1].any()


def test_a_secure_study_says_how_many_sites_add_nothing(at_nodes, rows):
    rows = pd.concat([rows, rows[:80].assign(site="w", bmi=np.nan)])
    rows["y"] = (rows["y"] + rows["bmi"].fillna(0) % 7 > 6) & (rows["site"] != "s")
    saved = at_nodes(rows, "study", {"data.features": "age,bmi"} | SECURE)
    assert any("rest on no row of 1 site" in x for x in saved.result["warnings"])
    assert any("never varies at 1 site" in x for x in saved.result["effects"]["notes"])


def test_a_score_with_few_values_among_a_sites_fitted_rows(at_nodes, rows):
    rows["y"] = rows.index % np.repeat([10, 40, 40], 80)
    rows["use"] = np.where(rows.index % 80 < 10, "test", "train")
    rows.loc[[0, 13, 23, 33], "y"] = 11, 4, 4, 4
    saved = at_nodes(rows, "ifca", {"data.split-column": "use", "rounds": 1})
    assert (len(saved.sites), saved.result["task"]) == (3, "regression")


def test_few_test_rows_in_a_cell_leave_a_predictors_inputs_standardised(at_nodes, rows):
    rows["use"] = np.where(rows.index % 40, "train", "test")
    given = {"data.formula": "y ~ arm * age", "data.split-column": "use", "rounds": 5} | SECURE
    limited, free = (at_nodes(rows, "fedavg", given, **x) for x in ({}, {"min_rows": 1}))
    np.testing.assert_allclose(limited.predict(rows), free.predict(rows), rtol=1e-6)


def followed_up(rows):
    return rows.assign(days=np.random.default_rng(2).integers(10, 900, len(rows)), y=1)


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["study", "pooled"])
@pytest.mark.parametrize("codes", [(0, 1), (2, 1), ("yes", "no")])
def test_two_columns_that_differ_in_one_person_have_no_effects(
    at_nodes, rows, totals, strategy, codes
):
    rows["diabetes"] = 1 * (rows.index % 5 == 2)
    rows["insulin"] = np.take(codes, rows["diabetes"] * (rows.index != 7))
    with pytest.raises(FedkinError, match="'insulin' follows from 'diabetes' in all but"):
        at_nodes(rows, strategy, {"data.formula": "y ~ age + diabetes + insulin"})
    assert "total_hessian" not in totals


@pytest.mark.long
def test_pairs_are_counted_in_people_and_not_in_visits(at_nodes, rows):
    visits = rows.assign(patient=rows.index + 1000).loc[rows.index.repeat(6)].reset_index(drop=True)
    given = {"data.formula": "y ~ fever + rash", "data.person": "patient"} | SECURE
    # Each is rare among the visits, yet they differ in sixteen people.
    visits["fever"], visits["rash"] = (1 * (visits.index % 180 == x) for x in (0, 90))
    assert len(common(at_nodes(visits, "study", given))) == 2
    visits["rash"] = visits["fever"] | (visits["patient"] == 1007)
    with pytest.raises(FedkinError, match="'rash' follows from 'fever'"):
        at_nodes(visits, "study", given)


@pytest.mark.long
def test_a_predictor_leaves_out_one_of_two_such_columns(at_nodes, rows):
    rows["diabetes"] = 1 * (rows.index % 5 == 2)
    rows["insulin"] = rows["diabetes"] * (rows.index != 7)
    saved = at_nodes(rows, "pooled", {"data.test": 0})
    assert [*saved.result["data"]["left_out"]] == ["insulin"]
    rows.loc[[12, 17, 22, 27], "insulin"] = 0
    assert "insulin" in common(at_nodes(rows, "pooled", {"data.test": 0})).index


@pytest.mark.grid
@pytest.mark.parametrize("strategy", ["pooled", "mixed"])
@pytest.mark.parametrize(("column", "value"), [("y", np.nan), ("use", "test")])
def test_a_runs_surveys_do_not_differ_by_one_row(at_nodes, rows, totals, strategy, column, value):
    rows["use"], rows.loc[10::8, "bmi"] = "train", np.nan
    rows.loc[7, column] = value
    at_nodes(rows, strategy, {"data.split-column": "use"})
    assert {x.rows for x in totals["surveys"]} == {240}


@pytest.mark.parametrize("strategy", ["study", "pooled"])
def test_a_single_censored_person_stops_the_run(at_nodes, rows, totals, strategy):
    rows = followed_up(rows)
    rows.loc[7, "y"] = 0
    with pytest.raises(FedkinError, match="fewer than 5 people have some value of 'y'"):
        at_nodes(rows, strategy, {"data.time": "days", "data.by": "y"})
    assert not totals.keys() & {"total_moments", "total_gradient"}


def test_a_formulas_cell_with_one_test_row_brings_secure_sums(at_nodes, rows, totals):
    rows["use"] = np.where(rows.index % 5 == 2, "test", "train")
    rows["age"] = np.where((rows.index % 5 == 0) | (rows.index == 7), 30, 50) + rows["bmi"] % 9
    given = {"data.formula": "y ~ age + I(age < 40)", "data.split-column": "use"}
    saved = at_nodes(rows, "pooled", given | {"data.validation": 0})
    assert "So the run uses secure sums" in saved.result["warnings"][0]
    assert {float(x.sum()) for x in totals["total_rows"]} == {240}


@pytest.mark.parametrize("strategy", ["describe", "study"])
def test_table_1_withholds_the_visits_of_one_person(at_nodes, rows, strategy):
    rows["patient"], rows["arm"] = rows.index + 1000, np.resize([*"ab"], 240)
    rows["hiv"] = np.where(rows.index.isin([1, *range(0, 240, 20)]), "yes", "no")
    visits = rows.loc[rows.index.repeat(6)]
    saved = at_nodes(visits, strategy, {"data.person": "patient", "data.by": "arm"})
    found = pd.DataFrame(saved.result["description"]["statistics"])
    counts = found.query("variable == 'hiv' and level == 'yes'").set_index("group")["count"]
    assert counts[""] == 13 * 6
    assert counts[["a", "b"]].isna().all()


@pytest.mark.parametrize(("events", "curves"), [(1, {""}), (5, {"", "a", "b"})])
def test_no_curve_shows_the_events_that_table_1_withholds(at_nodes, rows, events, curves):
    rows = followed_up(rows).assign(y=1 * ((rows["arm"] == "a") & (rows.index % 3 == 0)))
    rows.loc[rows.query("arm == 'b'").index[:events], "y"] = 1
    saved = at_nodes(rows, "describe", {"data.time": "days", "data.by": "arm"} | SECURE)
    assert {x["group"] for x in saved.result["description"]["survival"]} == curves

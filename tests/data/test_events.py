"""Counts, times to an event and weights, from the file to the prediction."""

import io

import numpy as np
import pandas as pd
import pytest
from lifelines import CoxPHFitter

import fedkin
from base.errors import FedkinError
from benchmarks.effects.studies import FAMILIES, study
from fedkin.checks.case import weights_of

from support import as_file, regressions

WHOLE = {"strategy": "pooled", "data.test": 0, "data.features": "dose,treated"}
COX, POISSON = FAMILIES["cox"], FAMILIES["poisson"]


@pytest.fixture
def times():
    return study("cox", 3, False, True, 0).rows.astype({"site": str})


@pytest.fixture
def counts():
    return study("poisson", 3, False, True, 0).rows.astype({"site": str})


def test_survival_at_chosen_times_is_lifelines(run, times):
    saved = run(as_file(times), WHOLE, COX)
    model = CoxPHFitter().fit(times, "watched", "y", strata="site", formula="dose + treated")
    assert np.ptp(saved.predict(times) - model.predict_log_partial_hazard(times)) < 1e-4
    own = times[times["site"] == "1"]
    days = own.loc[own["y"] == 1, "watched"].sort_values().iloc[[0, 5, -1]].tolist()
    theirs = model.predict_survival_function(own, days).T
    with pytest.warns(UserWarning, match="Follow-up at '2' ends before some of the times"):
        np.testing.assert_allclose(saved.survival(times, days).loc[own.index], theirs, atol=1e-4)
    new, past = own[["dose", "treated"]], own.drop(columns="site")
    exported = saved.export("1", "exported")
    np.testing.assert_allclose(exported.survival(new, days, baseline=past), theirs, atol=1e-4)


def test_the_command_adds_survival_as_far_as_the_follow_up_goes(run, cli, times):
    saved = run(as_file(times), WHOLE, COX)
    times[["site", "dose", "treated"]].to_csv("new.csv", index=False)
    words = "predict", saved.path, "new.csv", "--times"
    code, printed = cli(*words, "0,90,9999", "--baseline", "sites.csv")
    table = pd.read_csv(io.StringIO(printed))
    assert (code or 0, set(table["survival_0"]), table["survival_9999"].count()) == (0, {1}, 0)
    np.testing.assert_allclose(table["survival_90"], saved.survival(times, [90])[90])
    assert "--baseline" in cli(*words, "90")[0]
    assert "as in --times 90,365" in cli(*words, "a year")[0]


def test_only_the_order_of_a_sites_times_shows_in_a_run(run, times):
    later = times.assign(watched=times["watched"] ** 2 + 1e5 * times["site"].astype(int))
    first, second = (run(as_file(x), WHOLE, COX, strategy="mixed") for x in (times, later))
    for name in "model.json", "weights.safetensors", "history.csv":
        assert (first.path / name).read_bytes() == (second.path / name).read_bytes()


@pytest.mark.parametrize(
    ("no", "yes", "positive"),
    [("No", "Yes", ""), (False, True, ""), (0.0, 1.0, ""), (1, 2, 2), ("alive", "dead", "Dead")],
)
def test_an_event_may_be_written_in_the_usual_ways(run, times, no, yes, positive):
    usual = weights_of(run(as_file(times), WHOLE, COX))
    written = as_file(times.assign(y=np.where(times["y"], yes, no)))
    saved = run(written, WHOLE, {"data.time": "watched", "data.positive": str(positive)})
    np.testing.assert_array_equal(weights_of(saved), usual)


def test_a_predicted_count_grows_with_the_exposure(run, counts):
    saved = run(as_file(counts), WHOLE, {"data.exposure": "watched"})
    predicted = saved.predict(counts)
    assert predicted.sum() == pytest.approx(counts["y"].sum())
    np.testing.assert_allclose(saved.predict(counts.eval("watched = 3 * watched")), 3 * predicted)
    with pytest.raises(FedkinError, match="with an exposure of 1, the prediction is the rate"):
        saved.predict(counts.drop(columns="watched"))


@pytest.mark.parametrize(
    ("settings", "cells", "complaint"),
    [
        (POISSON, {"y": "2.5"}, r"column 'y'.*not a whole number.*data\.exposure"),
        (POISSON, {"y": "-9"}, r"column 'y'.*is negative.*data\.missing"),
        (POISSON, {"y": "1", "watched": "0"}, "column 'watched'.*no exposure, yet"),
        (COX, {"y": "2"}, r"column 'y'.*is not 0 or 1.*data\.positive"),
        (COX, {"watched": "-1"}, "column 'watched'.*is negative"),
        (COX, {"watched": "2024-03-01"}, "column 'watched'.*must be a duration"),
        (COX | {"data.weight": "person"}, {"person": "-1"}, "column 'person'.*not a weight"),
    ],
)
@pytest.mark.parametrize("use", ["train", "test"])
def test_a_bad_cell_is_named_before_any_fit(run, times, settings, cells, complaint, use):
    rows = times.astype(str).assign(use="train")
    rows.loc[3, ["use", *cells]] = use, *cells.values()
    with pytest.raises(FedkinError, match=rf"Site '0'.*line 5, {complaint}"):
        run(as_file(rows), WHOLE, settings, {"data.split-column": "use"})


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ({"task": "survival"}, r"Set data\.time"),
        (COX | {"task": "count"}, r"data\.time is for task=survival"),
        (COX | {"data.positive": "dead"}, "No fitted row has an event"),
        (COX | {"data.time": "y"}, "cannot also be the target"),
        (COX | {"strategy": "gtv", "gtv.solver": "fedgd"}, r"gtv\.solver=admm"),
    ],
)
def test_settings_that_do_not_fit_the_task_are_refused(run, times, settings, complaint):
    with pytest.raises(FedkinError, match=complaint):
        run(as_file(times), WHOLE, settings)


@pytest.mark.parametrize("column", ["y", "watched", "weight"])
def test_a_row_without_its_outcome_is_left_out_with_a_warning(run, times, column):
    rows, settings = times.assign(weight=2.0), WHOLE | COX | {"data.weight": "weight"}
    complete = run(as_file(rows[4:]), settings).effects
    rows.loc[:3, column] = np.nan
    saved = run(as_file(rows), settings)
    assert "4 training and validation rows, at '0', have no" in saved.result["warnings"][0]
    pd.testing.assert_frame_equal(saved.effects, complete, rtol=1e-6)


def test_a_weight_counts_as_so_many_copies_of_its_row_in_the_scores(run):
    frame = regressions([[1, 2], [2, 1]], noise=1).assign(use=["train", "test"] * 20)
    frame["weight"] = np.resize([1, 2, 5], 40)
    usual = {"strategy": "pooled", "data.split-column": "use", "data.features": "x0"}
    copied = run(as_file(frame.loc[frame.index.repeat(frame["weight"])]), usual)
    weighted = run(as_file(frame.eval("weight = 1000 * weight")), usual, {"data.weight": "weight"})
    assert weighted.result["test"] == pytest.approx(copied.result["test"])


@pytest.mark.slow
@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_compare_finds_that_small_sites_gain_by_sharing(family):
    rows = study(family, 12, False, False, 0).rows.drop(columns="person")
    noise = pd.DataFrame(np.random.default_rng(0).normal(size=(len(rows), 12))).add_prefix("x")
    saved = fedkin.compare(as_file(rows.join(noise)), FAMILIES[family], quiet=True)
    assert saved.result["auto"]["strategy"] != "local"
    gains = saved.result["comparison"]["methods"]
    assert all(gains[name]["overall"]["gain"] > 0 for name in ("pooled", "mixed", "ifca", "gtv"))


@pytest.mark.parametrize("strategy", ["ifca", "gtv"])
@pytest.mark.parametrize("family", ["poisson", "cox"])
def test_groups_with_opposite_effects_are_found(run, family, strategy):
    rows = study(family, 8, True, False, 0).rows
    rows["dose"] *= (-1) ** rows["site"]
    saved = run(as_file(rows), WHOLE, FAMILIES[family], {"data.validation": 0.4}, strategy=strategy)
    assert np.sign(weights_of(saved)[:, 0]).tolist() == [-1, 1] * 4


def test_dates_in_place_of_durations_get_a_remedy(run):
    rows = pd.DataFrame({"site": [*"ab"] * 20, "x": range(40), "y": 1, "seen": "2024-03-01"})
    with pytest.raises(FedkinError, match=r"'seen'.*must be a duration, not a date. Add a column"):
        run(as_file(rows), {"data.time": "seen"})

"""Sites that are left out are scored without their outcomes."""

import shutil

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score
from statsmodels.stats.meta_analysis import combine_effects

from base.errors import FedkinError
from fedkin.checks.case import outcome, weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid
from strategies.settings import Settings

from support import ROOT, as_file, regressions

FRAME = regressions([[1, 2, 0], [2, 1, 1], [1, 2, -1], [2, 1, 0]], rows=60, noise=2)
CLASSES = FRAME.assign(y=FRAME["y"] > 0)
LAST = FRAME["site"] == "s03"
QUICK = {"rounds": 2, "train.lr": 0.1}
NETWORK = QUICK | {"model.hidden": 2}


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "mixed"},
        {"strategy": "mixed", "task": "count"},
        {"strategy": "mixed", "data.time": "t"},
        {"strategy": "pooled", "model.name": "trees"},
        {"strategy": "auto", "gtv.alpha": 0.1, "model.name": "linear", "model.ridge": 0.01},
        {"strategy": "gtv", "gtv.alpha": 0.1},
        {"strategy": "gtv", "gtv.alpha": 0.1, "data.coordinates": "lat,lon"},
        QUICK | {"strategy": "ifca", "ifca.clusters": 2},
        QUICK | {"strategy": "fedem", "fedem.components": 2},
        QUICK | {"strategy": "median.py:Median"},
        *(QUICK | {"strategy": x} for x in ("finetune", "oneshot", "sattler")),
        NETWORK | {"strategy": "fedrep"},
    ],
    ids=lambda settings: " ".join(map(str, settings.values())),
)
def test_a_left_out_sites_outcomes_change_no_prediction(run, settings):
    shutil.copy(ROOT / "plugins/median.py", ".")
    frame = FRAME.assign(t=FRAME["y"].rank(), lat=np.repeat([1, 5, 2, 6], 60), lon=0)
    frame["y"] = frame["y"] > 0 if "data.time" in settings else (frame["y"] + 9).abs().round()
    changed = frame.assign(t=frame["t"].mask(LAST, 500 - frame["t"]))
    changed.loc[LAST, "y"] = ~frame["y"] if "data.time" in settings else (frame["x0"] < 0) * 20
    given = {"data.features": "x0,x1", "data.test-sites": "s03"}
    given |= {} if "data.time" in settings else {"task": "regression"}
    first, second = (run(as_file(x), given, settings) for x in (frame, changed))
    np.testing.assert_array_equal(first.predict(frame), second.predict(frame))
    before, after = (x.result["external"][0] for x in (first, second))
    assert before["rows"] == after["rows"] == 60
    assert before["concordance"] != after["concordance"]


def test_the_scores_are_those_of_predict_on_all_rows_and_the_adapted_ones_stand_apart(run):
    saved = run(as_file(CLASSES), {"data.test-sites": "s03"}, strategy="mixed", report=True)
    risks, y = saved.probabilities(CLASSES[LAST])["True"], CLASSES["y"][LAST]
    (row,), site = saved.tables["external"].to_dict("records"), saved.result["sites"]["s03"]
    assert row["auc"] == pytest.approx(roc_auc_score(y, risks))
    assert row["auc_low"] < row["auc"] < row["auc_high"] < 1
    assert row["o_e"] == pytest.approx(y.sum() / risks.sum())
    assert site["test"] == saved.result["test_held_out"]
    assert site["test"]["auc"] == pytest.approx(row["auc"])
    assert site["adapted"]["rows"] == {"train": 48, "test": 12}
    assert "mixed fitted models for 3 sites." in saved.report().read_text("utf-8")
    assert row["adapted_brier"] == saved.result["test_adapted"]["brier"] != row["brier"]
    assert pd.read_csv(saved.path / "tables/external.csv")["slope"][0] == pytest.approx(
        row["slope"]
    )
    for text in saved.summary(), saved.report().read_text("utf-8"):
        assert f"{row['o_e']:.3f} ({row['o_e_low']:.3f} to {row['o_e_high']:.3f})" in text
    assert {"external auc", "external slope", "external o_e"} <= saved.figures().keys()
    others = run(as_file(CLASSES[~LAST]), strategy="mixed")
    assert saved.result["calibration"] == others.result["calibration"]


@pytest.mark.parametrize("settings", [{}, {"data.test": 0, "baselines": "local"}])
def test_each_is_the_run_of_all_sites_and_a_run_without_each(run, settings):
    given = as_file(FRAME) | {"strategy": "mixed"} | settings
    each = run(given, {"data.test-sites": "each"})
    assert "takes 5 fits" in (each.path / "run.log").read_text()
    plain = run(given)
    np.testing.assert_array_equal(weights_of(each), weights_of(plain))
    for field in "sites", "test", "effects", "own_exchanges", "bytes", "baselines", "warnings":
        assert each.result[field] == plain.result[field]
    one = run(given, {"data.test-sites": "s02"}).result["external"]
    assert [x for x in each.result["external"] if x["site"] == "s02"] == one

    rows = each.tables["external"].query("strategy == 'mixed'")
    mean = each.tables["external_summary"].set_index("measure").loc["o_minus_e"]
    variances = rows["o_minus_e_std_error"].to_numpy() ** 2
    theirs = combine_effects(rows["o_minus_e"].to_numpy(), variances)
    assert mean["heterogeneity_p"] == pytest.approx(theirs.test_homogeneity().pvalue)
    weights = 1 / (variances + mean["between_sites"] ** 2)
    assert mean["estimate"] == pytest.approx(np.average(rows["o_minus_e"], weights=weights))


@pytest.mark.long
def test_auto_chooses_again_without_each_site(run):
    given = as_file(FRAME[~LAST]) | {"strategy": "auto", "gtv.alpha": 0.1, "model.ridge": 0.01}
    each = run(given, {"data.test-sites": "each", "model.name": "linear"})
    assert {*each.history.query("strategy == '(left out 2)'")["phase"]} >= {"cross-validate"}
    one = run(given, {"data.test-sites": "s01", "model.name": "linear"})
    row = each.result["external"][1]
    assert (row["strategy"], row["chosen"]) == ("auto", one.result["auto"]["strategy"])
    assert one.result["external"][0].items() <= row.items()


@pytest.mark.long
def test_each_resumes_exactly(run):
    frame = CLASSES[~LAST].assign(t=FRAME["y"].rank())
    given = as_file(frame) | {"data.test-sites": "each", "data.time": "t", "strategy": "mixed"}
    unbroken, resumed, stops = run(given), None, 0
    while not resumed:
        try:
            resumed = run(given, out="out", resume=True, grid=StoppingGrid(8))
        except StoppedError:
            stops += 1
    assert stops == (unbroken.result["exchanges"] - 2) // 7 > 3
    assert outcome(resumed) == outcome(unbroken)


def test_a_method_without_a_common_model_says_so(run):
    saved = run(as_file(FRAME), {"data.test-sites": "s03"}, strategy="local", report=True)
    (row,) = saved.result["external"]
    assert (row["rows"], row["adapted_rows"], saved.result["test_held_out"]) == (None, 12, {})
    assert "no model without its outcomes" in saved.summary()


def test_a_site_under_its_nodes_minimum_sends_no_scores(run):
    frame = FRAME.assign(use=np.where(LAST, "test", "train"))
    frame.loc[frame.index[LAST][4:], "y"] = np.nan
    given = {"data.test-sites": "s03", "data.split-column": "use", "federation.min-rows": 5}
    (row,) = run(as_file(frame), given, strategy="pooled").result["external"]
    assert (row["observed"], row["note"]) == (None, "too few labelled rows")


def test_repeating_each_persons_rows_does_not_narrow_the_intervals(run):
    once = CLASSES.assign(who=range(240), w=1 + np.arange(240) % 3)
    given = {"data.test-sites": "s03", "data.person": "who", "data.weight": "w", "model.ridge": 0}
    first, second = (
        run(as_file(x), given, strategy="pooled").result["external"][0]
        for x in (once, pd.concat([once, *[once[LAST]] * 2]))
    )
    assert (second["rows"], second["people"]) == (180, 60)
    for name in "auc_low", "slope_low", "o_e_low":
        assert second[name] == pytest.approx(first[name])


def test_expected_events_come_from_the_other_sites_baseline(run):
    rng, frame = np.random.default_rng(0), regressions([[1, 0]] * 4, rows=500, noise=0)
    times = rng.exponential(np.exp(-frame["y"])) / np.where(frame["site"] == "s03", 2, 1)
    frame = frame.assign(t=np.minimum(times, 1), y=times < 1)
    given = as_file(frame) | {"data.time": "t", "data.test-sites": "s02,s03"}
    same, doubled = run(given, strategy="pooled").result["external"]
    assert same["o_e_low"] < 1 < same["o_e_high"] < doubled["o_e_low"] < 2 < doubled["o_e_high"]


@pytest.mark.parametrize(
    ("wanted", "sites"),
    [
        (1, ["1"]),
        ("0.5,", ["0.5"]),
        ([0.5], ["0.5"]),
        ("each,", ["each"]),
        ('"a,b",1', ["1", "a,b"]),
    ],
)
def test_a_site_of_any_name_can_be_named(run, wanted, sites):
    frame = FRAME.assign(site=np.repeat(["1", "0.5", "each", "a,b"], 60))
    saved = run(as_file(frame), {"data.test-sites": wanted}, strategy="pooled")
    assert [x["site"] for x in saved.result["external"]] == sites
    assert Settings.load(saved.result["settings"]).data.test_sites in (tuple(sites), ("a,b", "1"))


@pytest.mark.parametrize(
    ("frame", "wanted", "message"),
    [
        (FRAME, "S01", "names 'S01'.*Did you mean 's01'"),
        (FRAME, 1.5, "names '1.5'.*share from 0 to below 1"),
        (FRAME, "s00,s01,s02,s03", "every site.*test-sites=each"),
        (FRAME[LAST], "each", "at least 2 sites, and only 's03'"),
        (FRAME.assign(y=LAST & CLASSES["y"]), "each", "without 's03' failed.*name in data"),
    ],
)
def test_sites_that_cannot_be_left_out_are_refused(run, frame, wanted, message):
    with pytest.raises(FedkinError, match=message):
        run(as_file(frame), {"data.test-sites": wanted}, strategy="pooled")


@pytest.mark.parametrize("settings", [{}, {"task": "count"}, {"data.time": "t"}])
def test_a_left_out_site_in_other_units_shows_as_miscalibrated(run, settings):
    frame = FRAME.assign(y=CLASSES["y"] * 1, t=(-FRAME["y"]).rank())
    frame.loc[LAST, "x0"] = 1e4 * (frame["x0"] + 5)
    given = {"data.test-sites": "s03", "data.features": "x0,x1", "strategy": "pooled"}
    saved = run(as_file(frame), given, settings)
    assert saved.result["external"][0]["o_e_high"] < 0.8
    assert "observed/expected" in saved.summary()


def test_a_class_that_the_model_lacks_counts_in_the_auc_and_is_noted(run):
    frame = FRAME.assign(
        y=np.where(LAST & (FRAME["x1"] > 1), "new", np.where(CLASSES["y"], "a", "b"))
    )
    saved = run(as_file(frame), {"data.test-sites": "s03"}, strategy="pooled")
    own, row = frame[LAST], saved.result["external"][0]
    chances = saved.probabilities(own, "s00").to_numpy().T
    areas = [roc_auc_score(own["y"] == label, x) for label, x in zip("ab", chances, strict=True)]
    assert row["auc"] == pytest.approx(np.mean([*areas, 0.5]))
    assert row["note"] == f"the model lacks the class of {(own['y'] == 'new').sum()} rows"

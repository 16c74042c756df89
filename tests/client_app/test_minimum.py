"""The node's minimum changes no effect, biases no prediction, and goes by person."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from base.errors import FedkinError
from client_app.disclosure import Disclosure
from client_app.minimum import _with_large_folds
from data.profiling import profile
from data.schema.encoding import Schema
from data.schema.splits import Split, Use
from data.sites import Site
from data.tables.cells import TEXT
from data.tables.table import Table
from fedkin.checks.case import stored, weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.settings import Settings

from effects import common, rows_of
from support import as_file, regressions

MINIMUM = {"federation.min-rows": 5}
FIVE = MINIMUM | {"data.test": 0, "strategy": "pooled"}
LIMITS = ["estimate", "std_error", "low", "high"]


def clinics(no=0, yes=1):
    """One clinic has 6 events. The many small ones have 0 to 2."""
    rng, sizes = np.random.default_rng(0), [90, *[12] * 20, 6]
    events = np.concatenate([np.arange(n) < (at % 3 or 6 * (n > 12)) for at, n in enumerate(sizes)])
    sites = np.repeat([f"c{at:02d}" for at in range(len(sizes))], sizes)
    return pd.DataFrame(
        {"x": rng.normal(size=len(sites)), "y": np.where(events, yes, no), "site": sites}
    )


def is_secure(saved):
    return saved.result["settings"]["privacy.sums"] == "secure"


def table_of(**columns):
    cells = {k: x.astype(TEXT if x.dtype.kind == "U" else float) for k, x in columns.items()}
    return Table("rows", cells, np.arange(len(next(iter(cells.values())))))


@pytest.mark.grid
@pytest.mark.parametrize(
    ("strategy", "labels"), [("pooled", (0, 1)), ("mixed", ("well", "ill")), ("fedavg", (0, 1))]
)
def test_rare_events_stay_in_the_fit(run, labels, strategy):
    rows = clinics(*labels)
    saved = run(as_file(rows), FIVE, strategy=strategy)
    assert (len(saved.sites), is_secure(saved)) == (22, True)
    risks = saved.probabilities(rows).iloc[:, 1]
    assert risks.mean() == pytest.approx((rows["y"] == labels[1]).mean(), rel=0.1)


@pytest.mark.parametrize("strategy", ["ifca", "gtv"])
def test_a_site_with_few_events_sits_out_is_named_and_personalises(run, strategy):
    frame = regressions([[3, 0]] * 3, rows=100, noise=1)
    frame["y"] = (frame["y"] > 0) * 1
    frame = frame.drop(frame.query("site == 's02' and y == 1").index[2:])
    saved = run(as_file(frame), FIVE, strategy=strategy)
    assert saved.sites == ["s00", "s01"]
    (warning,) = (x for x in saved.result["warnings"] if "sits out" in x)
    assert all(x in warning for x in ("'s02'", "personalise", "may misjudge the risk"))
    rows = frame.query("site == 's02'")
    risks = saved.personalise(rows, "own").probabilities(rows).iloc[:, 1]
    assert risks.mean() == pytest.approx(rows["y"].mean(), abs=0.03)


def test_with_too_few_sites_for_a_secure_sum_the_run_says_what_to_merge(run):
    rows = clinics().query("site <= 'c01'")
    with pytest.raises(FedkinError, match=r"'c01'.*need 3 sites.* has 2\. Merge rare values"):
        run(as_file(rows), FIVE, strategy="study")


def test_a_run_that_became_secure_is_found_complete_when_it_is_resumed(run):
    settings = as_file(clinics()) | FIVE | {"out": "out"}
    assert stored(run(settings)) == stored(fedkin.run(settings, {"resume": True}, quiet=True))


@pytest.mark.grid
@pytest.mark.parametrize(
    ("strategy", "family", "more"),
    [
        ("study", "cox", {"data.time": "watched", "data.ignore": "person"}),
        ("pooled", "logistic", {"data.ignore": "person"}),
        ("mixed", "gaussian", {"data.ignore": "person"}),
        ("mixed", "logistic", {"data.person": "person"}),
    ],
)
def test_the_effects_are_those_of_the_unmasked_rows(run, strategy, family, more):
    rows = rows_of(family, sites=4).drop(columns="weight")
    rows.loc[rows.groupby("site").head(40).index[::20], "ward"] = "rare"  # 2 at each site
    rows.loc[rows.index[::-70], "dose"] = np.nan
    plain, limited = (run(as_file(rows), more, x, strategy=strategy) for x in ({}, MINIMUM))
    assert (is_secure(plain), is_secure(limited)) == (False, True)
    assert "ward=rare" in common(limited).index
    pd.testing.assert_frame_equal(common(limited)[LIMITS], common(plain)[LIMITS], rtol=2e-3)


def test_the_trials_odds_ratio_stays(run, real_data):
    data = {"path": real_data / "tables/periodontal.csv", "site-column": "clinic"}
    data |= {"target": "preterm", "ignore": "birthweight"}
    plain, limited = (common(run({"data": data}, x, strategy="study")) for x in ({}, MINIMUM))
    pd.testing.assert_frame_equal(limited[LIMITS], plain[LIMITS], rtol=1e-6)
    assert np.exp(limited.filter(like="hypertension", axis=0)["estimate"]).item() > 3


@pytest.mark.long
@pytest.mark.parametrize("strategy", ["pooled", pytest.param("auto", marks=pytest.mark.slow)])
def test_real_clinics_keep_their_rate(run, real_data, strategy):
    rows = pd.read_csv(path := real_data / "tables/covid.csv")
    data = {"path": path, "site-column": "clinic_name", "target": "result", "ignore": "split"}
    saved = run(MINIMUM, {"data": data}, strategy=strategy)
    assert len(saved.sites) == rows["clinic_name"].nunique()
    with pytest.warns(UserWarning, match="which no training row had"):
        risks = saved.probabilities(rows)["positive"]
    assert risks.mean() == pytest.approx((rows["result"] == "positive").mean(), rel=0.1)


@pytest.mark.long
def test_compare_on_sums_agrees_with_compare_on_each_sites_summaries(run):
    levels = np.random.default_rng(1).normal(size=12)
    frame = regressions([[1, 2, -1, 1, 0.5, x] for x in levels], rows=16, noise=1)
    settings = as_file(frame) | {"strategy": "auto", "baselines": "local,pooled"}
    plain, limited = (run(settings, {"model.name": "linear"}, x) for x in ({}, MINIMUM))
    assert is_secure(limited)
    assert limited.result["auto"]["strategy"] == plain.result["auto"]["strategy"] == "mixed"
    ours, theirs = (x.result["comparison"]["methods"]["mixed"]["average"] for x in (limited, plain))
    assert ours["verdict"] == theirs["verdict"] == "helped"
    assert theirs["low"] < ours["ratio"] < theirs["high"]
    rows = frame.query("site == 's00'")
    own = limited.personalise(rows, "own")
    assert own.comparison.index.get_level_values("site").tolist() == ["s00"]
    assert (own.predict(rows) - rows["y"]).mean() == pytest.approx(0, abs=0.4)


def test_a_small_site_does_not_turn_classes_into_a_quantity(run):
    rows = clinics()
    rows.loc[rows["site"] == "c21", "y"] = [0, 1] * 3
    assert run(as_file(rows), FIVE).result["task"] == "classification"


def test_a_class_is_named_only_if_it_is_common_at_all_sites_together(run):
    rows = clinics("well", "ill").query("site != 'c00'")
    assert [*run(as_file(rows), FIVE).probabilities(rows)] == ["well", "ill"]
    rows.loc[rows.index[-1], "y"] = "plague"
    with pytest.raises(FedkinError, match="A class of 'y' has fewer people") as refusal:
        run(as_file(rows), FIVE)
    assert "plague" not in str(refusal.value)


def test_the_minimum_counts_people(run):
    frame = regressions([[1, 2]] * 3, rows=24).assign(kind=["u", "v"] * 36)
    frame["who"] = np.append(np.arange(48), np.repeat([50, 51, 52, 53], 6))
    frame.loc[:7, ["who", "kind"]] = 0, "kuru"
    by_row = run(as_file(frame), FIVE, {"data.ignore": "who"}, strategy="finetune")
    by_person = run(as_file(frame), FIVE, {"data.person": "who"}, strategy="finetune")
    assert (len(by_row.sites), by_person.sites) == (3, ["s00", "s01"])
    assert "fewer than 5 people" in by_person.result["warnings"][0]
    assert [b"kuru" in stored(x)[1] for x in (by_row, by_person)] == [True, False]


@pytest.mark.parametrize(("owners", "runs", "left"), [(5, 1, 2), (5, 8, 1), (1, 5, 2)])
def test_a_run_can_raise_a_nodes_minimum_and_never_lower_it(run, owners, runs, left):
    frame, nodes = regressions([[1, 2]] * 3, rows=[20, 6, 4]), []
    for site, rows in frame.groupby("site"):
        rows.drop(columns="site").to_csv(f"{site}.csv", index=False)
        nodes.append({"site": site, "data": f"{site}.csv", "min-rows": owners})
    settings = FIVE | {"strategy": "finetune"}
    at_nodes = {"data.path": "@nodes", "data.target": "y", "federation.min-rows": runs}
    deployed = run(settings, at_nodes, grid=EmbeddedGrid(nodes))
    simulated = run(as_file(frame), settings, {"federation.min-rows": max(owners, runs)})
    assert len(deployed.sites) == left
    np.testing.assert_allclose(weights_of(deployed), weights_of(simulated))


@pytest.mark.parametrize(
    ("rows", "ratio", "refused"), [(29, 3, True), (30, 3, False), (6, 0, False)]
)
def test_a_site_needs_so_many_rows_for_each_input(rows, ratio, refused):
    table = table_of(
        **dict(zip("abcdefghijy", np.arange(11 * rows).reshape(11, -1) / 7, strict=True))
    )
    settings = Settings.load({"data.path": "@nodes", "data.target": "y", "data.test": 0})
    site = Site("s", table, Schema(split=Split.of(settings.data, 0)), 5, ratio)
    why = Disclosure(site, dict.fromkeys("abcdefghij", "number"), "auto", settings).of_any_reply()
    assert why == ("it has too few rows to fit for its 10 inputs" if refused else "")


@given(
    st.lists(st.tuples(st.sampled_from("ab"), st.sampled_from("uvw")), min_size=10, max_size=80),
    st.integers(2, 5),
)
def test_no_small_group_is_held_out_or_left_behind(rows, least):
    classes, levels = map(np.array, zip(*rows, strict=True))
    settings = Settings.load({"data.path": "@nodes", "data.target": "y", "data.test": 0})
    site = Site("s", table_of(y=classes, k=levels), Schema(split=Split.of(settings.data, 0)), least)
    table = _with_large_folds(site, {"k": "category"}, "classification", settings).table
    held = site.schema.split.uses("s", table) == Use.VALIDATION
    for column in classes, levels:
        for value in set(column[held]):
            assert (column[held] == value).sum() >= least
            assert not 0 < (column[~held] == value).sum() < least


@pytest.mark.parametrize(("least", "north"), [(1, 3), (2, 4)])
def test_a_sites_place_is_not_one_persons_home(least, north):
    table = table_of(lat=np.array([1, 3, 8]), lon=np.array([7, 7, 7]))
    data = Settings.load({"data.path": "@nodes", "data.coordinates": "lat,lon"}).data
    assert profile(table, data, least).place == (north, 7)

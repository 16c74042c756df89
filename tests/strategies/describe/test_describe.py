"""`describe` against pandas and lifelines, and what it withholds."""

from itertools import product

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from lifelines import KaplanMeierFitter

from base.errors import FedkinError
from data.expressions import Expression
from strategies.describe.maths import suppressed
from strategies.describe.quantiles import quantiles
from strategies.describe.variables import Variable

from effects import rows_of
from in_memory import carry_out, sites_of
from support import as_file

SETTINGS = {"strategy": "describe", "data.time": "watched", "data.by": "treated"}
LIMITED = {"federation.min-rows": 5}


@pytest.fixture
def rows():
    rows = rows_of("cox", sites=3).astype({"treated": int})
    rows.loc[::7, "dose"], rows.loc[::10, "ward"] = np.nan, None
    return rows


def parts(rows):
    """Yield each site and group, where the empty name is all of them, with its rows."""
    for site, group in product(["", *"012"], ["", *"01"]):
        own = rows[rows["site"] == int(site)] if site else rows
        yield site, group, own[own["treated"] == int(group)] if group else own


def test_table_one_is_that_of_pandas(run, rows):
    saved = run(as_file(rows), SETTINGS)
    table = (
        saved.tables["statistics"].set_index(["site", "group", "variable", "level"]).sort_index()
    )
    for site, group, own in parts(rows):
        ours, dose = table.loc[site, group], own["dose"]
        theirs = dose.count(), dose.mean(), dose.std(), *dose.quantile([0.25, 0.5, 0.75])
        columns = ["count", "mean", "sd", "q1", "median", "q3"]
        assert ours.loc[("dose", ""), columns].tolist() == pytest.approx(theirs, rel=1e-9)
        counts = {
            ("rows", ""): len(own),
            ("people", ""): own["person"].nunique(),
            ("dose", "(missing)"): dose.isna().sum(),
            ("ward", "(missing)"): own["ward"].isna().sum(),
            ("ward", "b"): (own["ward"] == "b").sum(),
            ("y", "event"): own["y"].sum(),
        }
        assert ours.loc[[*counts], "count"].tolist() == [*counts.values()]
        share = own["ward"].value_counts(normalize=True)["b"]
        assert ours.at[("ward", "b"), "percent"] == pytest.approx(100 * share)
        rate = ours.at[("event rate", ""), "mean"]
        assert rate == pytest.approx(own["y"].sum() / own["watched"].sum())
    assert not saved.sites
    assert f"{rows['dose'].mean():.1f} ({rows['dose'].std():.1f})" in saved.summary()
    written = pd.read_csv(saved.path / "tables/table1.csv")
    assert written.columns[2:].tolist() == ["overall", "treated=0", "treated=1"] + [
        f"site {x}" for x in range(3)
    ]


@pytest.mark.parametrize("kind", ["days", "continuous", "delayed"])
def test_survival_is_lifelines(run, rows, kind):
    rng, more = np.random.default_rng(0), {"data.times": "30,182.5,365" * (kind == "continuous")}
    rows["watched"] += rng.random(len(rows)) * (kind == "continuous")
    rows["start"] = np.floor(rows["watched"] * rng.choice([0, 0.5], len(rows))) * (
        kind == "delayed"
    )
    saved = run(as_file(rows), SETTINGS, more, entry="start" * (kind == "delayed"))
    table = saved.tables["survival"].set_index(["site", "group"]).sort_index()
    assert saved.summary().count("Kaplan-Meier estimate") == table.loc[""].index.nunique() > 1
    for site, group, own in parts(rows):
        ours = table.loc[site, group]
        theirs = KaplanMeierFitter().fit(own["watched"], own["y"], ours["time"], own["start"])
        assert len(ours) >= 3
        close = {"atol": 1e-3 if kind == "continuous" else 1e-9}
        np.testing.assert_allclose(ours["survival"], theirs.survival_function_.iloc[:, 0], **close)
        if not site:
            np.testing.assert_allclose(ours[["low", "high"]], theirs.confidence_interval_, **close)
    assert [*saved.figures()] == ["survival", "survival by site"]


@given(
    st.lists(
        st.lists(
            st.floats(-1e9, 1e9, width=32, allow_subnormal=False) | st.integers(-3, 3),
            min_size=1,
            max_size=6,
        ),
        min_size=1,
        max_size=3,
    )
)
def test_quantiles_from_counts_are_numpys(values):
    job, sites = sites_of([(np.array(x, float)[:, None], np.zeros(len(x))) for x in values], {})
    column = Variable(name="x", expression=Expression(operation="column", value="x000"))
    shares = np.array([0, 0.25, 0.5, 1])
    found = carry_out(quantiles(job, [column], {"groups": 1}, shares, 8, 6), sites)
    pooled = np.concatenate(values)
    np.testing.assert_allclose(
        found[0, 0], np.quantile(pooled, shares), atol=1e-9 * abs(pooled).max()
    )


def test_secure_sums_give_the_same_overall_figures_and_no_sites(run, rows):
    plain, secure = (run(as_file(rows), SETTINGS, {"privacy.sums": x}) for x in ("plain", "secure"))
    for name in "statistics", "survival":
        pd.testing.assert_frame_equal(
            secure.tables[name], plain.tables[name].query("site == ''"), check_dtype=False
        )


@given(st.lists(st.integers(0, 14), min_size=2, max_size=5))
def test_a_withheld_cell_could_be_any_small_count(counts):
    """Whoever knows the total and the rule must not learn that some cell is 1, or 4."""
    counts = np.array([counts])
    hidden = suppressed(counts, 5)[0]
    small = (counts[0] > 0) & (counts[0] < 5)
    assert hidden[small].all()
    assert hidden.any() == small.any()
    if small.any() and np.count_nonzero(counts[0][~hidden]):
        assert hidden.sum() >= 2
        assert counts[0][hidden].sum() >= 10


def test_small_cells_never_leave_a_site_and_cannot_be_had_from_totals(run, rows):
    rows = rows.drop(columns="person").fillna({"dose": 900, "ward": "a"})
    place = rows.groupby(["site", "treated"]).cumcount()
    rows["rare"] = np.where(place < np.where(rows.eval("site == 1 & treated == 1"), 2, 8), *"yn")
    saved = run(as_file(rows), SETTINGS, LIMITED)
    table = saved.tables["statistics"]
    assert not table["count"].between(1, 4).any()
    cells = table.query("variable == 'rare' and level in ('y', 'n')")
    unknown = cells["count"].isna().groupby([cells["site"], cells["group"]]).all()
    assert [*unknown.index[unknown]] == [("", "0"), ("", "1"), ("1", "0"), ("1", "1")]
    curve = saved.tables["survival"].query("site == '1'")
    own = rows.query("site == 1 and y == 1")["watched"]
    steps = np.diff([0, *((own <= time).sum() for time in curve["time"])])
    assert ((steps == 0) | (steps >= 5)).all()
    assert steps.any()

    secure = run(as_file(rows), SETTINGS, LIMITED, {"privacy.sums": "secure"}).tables["statistics"]
    found = secure.query("group == '' and variable == 'rare' and level == 'y'")["count"]
    assert found.tolist() == [(rows["rare"] == "y").sum()]


def test_the_command_needs_no_target_and_takes_dates(cli, rows):
    rows["seen"] = np.datetime64("2020-01-01") + np.arange(len(rows)) % 5 * np.timedelta64(2, "D")
    path = as_file(rows)["data.path"]
    code, printed = cli("describe", f"data.path={path}", "data.site-column=site", "data.by=ward")
    assert not code
    assert " 2020-01-05 (2020-01-03, 2020-01-07)" in printed
    assert f"The cohort has {rows['ward'].count()} rows" in printed
    assert cli("effects", printed.split("Run folder: ")[1].split()[0])[0].startswith(
        "Error: The run has"
    )


def test_a_column_to_split_by_must_have_a_few_levels(run, rows):
    with pytest.raises(
        FedkinError, match=r"data.by names 'dose', which is not a column of 2 to 20"
    ):
        run(as_file(rows.round()), strategy="describe", by="dose")


def test_a_few_missing_values_bring_secure_sums_and_their_count_is_withheld(run, rows):
    rows.loc[:1, "weight"] = np.nan
    table = run(as_file(rows), LIMITED, strategy="describe").tables["statistics"]
    (overall,) = table.query("variable == 'weight' and level == ''").itertuples()
    assert (overall.site, np.isnan(overall.count)) == ("", True)
    assert overall.mean == pytest.approx(rows["weight"].mean())

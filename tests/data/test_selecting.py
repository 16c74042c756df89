"""`data.where` and `data.frequency`."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.formats.frames import from_columns
from data.selecting import criteria, selected

from effects import common, rows_of
from support import as_file

FRAME = pd.DataFrame(
    {
        "age": pd.array([17, 18, 40, None, 65, 40], "Float64"),
        "arm": pd.array(["drug", "pilot", None, "drug", "placebo", "drug"], "string[python]"),
        "seen.on": [f"2020-0{month}-15" for month in range(1, 7)],
        "body weight": [50, 60, 70, 80, 90, 100],
    }
)
TABLE = from_columns(FRAME, "the table")


def kept(where):
    return (selected(TABLE, "bern", where, "", "clinic").lines - 1).tolist()


ATOMS = st.one_of(
    st.integers(16, 66).map("(age >= {})".format),
    st.integers(16, 66).map(lambda x: f"(age * 2 - 1 != {2 * x - 1})"),
    st.sampled_from(["(arm == 'drug')", "(arm != 'pilot')", "missing(age)"]),
)
CONDITIONS = st.recursive(
    ATOMS,
    lambda x: (
        x.map("(!{})".format)
        | st.tuples(x, st.sampled_from("&|"), x).map("({0[0]} {0[1]} {0[2]})".format)
    ),
    max_leaves=6,
)


@given(CONDITIONS)
def test_the_rows_kept_are_those_that_pandas_keeps(condition):
    """Its nullable columns have the same logic of missing values."""
    met = eval(condition.replace("(!", "(~"), dict(FRAME.items(), missing=pd.isna))
    assert kept(condition) == np.flatnonzero(met.fillna(False)).tolist()


@pytest.mark.parametrize(
    ("where", "rows"),
    [
        ("age >= 18 and arm != 'pilot'", [4, 5]),
        ('age>=18 & arm!="Pilot"', [4, 5]),
        ("age = 40 OR arm = \u2018placebo\u2019", [2, 4, 5]),
        ("18 <= age < 65", [1, 2, 5]),
        ("arm in ('drug', 'pilot') and age not in [17]", [1, 5]),
        ("!(arm in c('drug'))", [1, 4]),
        ("seen.on > '2020-04-30' | `body weight` < 60", [0, 4, 5]),
        ("site == 'bern' and clinic != 'basel' and age^2 > 4000", [4]),
    ],
)
def test_conditions_as_people_type_them(where, rows):
    assert kept(where) == rows


@pytest.mark.parametrize(
    ("where", "cause"),
    [
        ("__import__('os').system('touch hacked')", "is not something that fedkin can compute"),
        ("[open('hacked', 'w') for x in age]", "cannot be read"),
        ("body weight > 50", "between backticks"),
        ("arm == drug", "has no column 'drug'.*text needs quotes"),
        ("arm > 3", "line 1, column 'arm': 'drug' is not a number"),
        ("age > 'old'", "'old' is used as a number"),
        ("age + 1", "not true or false"),
        ("(" * 500, "cannot be read"),
    ],
)
def test_a_bad_condition_says_why_and_runs_nothing(where, cause):
    with pytest.raises(FedkinError, match=cause):
        kept(where)
    assert not Path("hacked").exists()


@given(
    st.lists(st.sampled_from([*"()'`<=&!-.,1_[]", "age", "arm", " in ", " not ", "log", "1e999"]))
)
def test_any_text_is_a_condition_or_a_clear_error(parts):
    try:
        assert set(kept("".join(parts))) <= set(range(6))
    except FedkinError:
        assert parts


def test_a_run_counts_the_rows_that_each_condition_excluded(run):
    rows = rows_of("gaussian", repeated=False)
    where = "dose > 880 and ward != 'c' and site != '4'"
    saved = run(as_file(rows), strategy="study", formula="y ~ treated", where=where)
    steps = [
        rows.query(" and ".join([*criteria(where)][:x]).replace("'4'", "4")) for x in (1, 2, 3)
    ]
    counts = -np.diff([len(x) for x in (rows, *steps)])
    flow = saved.tables["cohort"].set_index("site")
    assert flow.loc["all sites"].tolist() == [*counts, len(steps[-1]), len(steps[-1])]
    assert flow.loc["4"].sum() == (rows["site"] == 4).sum()
    by_hand = run(as_file(steps[-1]), strategy="study", formula="y ~ treated")
    pd.testing.assert_frame_equal(common(saved), common(by_hand))
    assert len(saved.predict(rows.query("site < 4"))) == (rows["site"] < 4).sum()


def test_a_column_that_only_a_condition_reads_is_checked_too(run):
    rows = rows_of("gaussian", repeated=False)
    rows.loc[::5, "ward"], rows.loc[::6, "dose"] = "NA", -99
    rows.loc[rows["site"] == 2, "ward"] = "ward " + rows["ward"]
    where = "ward != 'c' and dose < 950"
    saved = run(as_file(rows), strategy="study", formula="y ~ treated", where=where)
    said = " ".join(saved.result["warnings"])
    assert "compares 'ward' with text that no row has at '2'" in said
    assert "data.missing=dose:-99" in said
    assert saved.tables["cohort"].iat[0, 1] == rows["ward"].isin(["c", "NA"]).sum()


@pytest.mark.parametrize(
    "where",
    ["seen.on >= 2020-3-15", "seen.on < 2021", "1/6/2020 <= seen.on", "seen.on + 30 > 18000"],
)
def test_a_date_is_not_compared_with_a_number(where):
    with pytest.raises(FedkinError, match=r"date is compared with a number.*'seen.on'"):
        kept(where)


def test_days_are_added_to_a_date_and_lie_between_two():
    assert kept("seen.on + 20 > '2020-06-01'") == [4, 5]
    assert kept("seen.on - '2020-01-01' < 50") == [0, 1]
    assert kept("max(seen.on, '2020-03-01') - seen.on > 0") == [0, 1]


@pytest.mark.parametrize(
    ("where", "said"),
    [
        ("ward in ('ward a', 'ward-b')", "compares 'ward' with text that no row has"),
        ("site != 'Zurich'", "names 'Zurich', which is no site. Did you mean 'Zürich'?"),
        ("ward in ('ward a', 'theatre') and site != 'Zürich'", ""),
    ],
)
def test_a_misspelt_level_or_site_is_named(run, where, said):
    rows = rows_of("gaussian", repeated=False)
    rows = rows.assign(ward="ward " + rows["ward"], site=rows["site"].replace({0: "Zürich"}))
    saved = run(as_file(rows), strategy="describe", where=where)
    warned = [x for x in saved.result["warnings"] if x.startswith("data.where")]
    assert [said in x for x in warned] == [True] * bool(said)


def test_the_minimum_applies_to_the_rows_that_are_kept(run):
    rows = rows_of("gaussian", repeated=False)
    rows["late"] = (rows.groupby("site").cumcount() >= 3) & (rows["site"] < 2)
    rows.loc[rows["site"] == 0, "late"] = np.arange((rows["site"] == 0).sum()) < 2
    saved = run(as_file(rows), {"federation.min-rows": 5}, strategy="describe", where="not late")
    assert "At '1', it has fewer than 5 rows" in saved.result["warnings"][0]
    assert saved.result["data"]["excluded"]["not late"] == {"all sites": rows["late"].sum()}


@pytest.mark.parametrize("where", ["site == '1'", "dose > 0 or Site in ('1', '2')"])
def test_under_secure_sums_a_condition_cannot_name_the_site(run, where):
    with pytest.raises(FedkinError, match=r"data.where cannot name the site"):
        run(as_file(rows_of("gaussian")), {"privacy.sums": "secure"}, strategy="study", where=where)


@pytest.mark.parametrize("name", ["freq", "N_people"])
def test_a_table_of_counts_gives_what_its_people_give(run, name):
    rows = rows_of("logistic")[["site", "treated", "ward", "y"]]
    counts = rows.value_counts().rename(name).reset_index()
    people = run(as_file(rows), strategy="study")
    with pytest.raises(FedkinError, match=f"looks like a table of counts.*data.frequency={name}"):
        run(as_file(counts), strategy="study")
    counted = run(as_file(counts), strategy="study", frequency=name)
    for table in "effects", "site_effects", "statistics":
        pd.testing.assert_frame_equal(counted.tables[table], people.tables[table], rtol=1e-7)
    with pytest.raises(FedkinError, match=r"Site '.': .*is not a count of people"):
        run(as_file(counts.eval(f"{name} = {name} / 2")), strategy="study", frequency=name)

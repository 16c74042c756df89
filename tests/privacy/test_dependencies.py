"""A column that follows from others in all but a few people is found before a Hessian is sent."""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import scipy
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from strategies.privacy import dependencies

from effects import common

SECURE = {"privacy.sums": "secure"}
SEEDS = st.integers(0, 10_000)


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def exception_counts(x, people):
    relations = dependencies.relations_in(dependencies.row_space(x, people, 5))
    counts = dependencies.exceptions(x, relations, people)
    return counts[dependencies.are_rare(counts, 5), dependencies.SIGNED].tolist()


@given(SEEDS, st.integers(0, 6), st.integers(1, 3), st.sampled_from([1e-2, 1, 1e3]))
def test_a_relation_is_found_if_it_has_fewer_exceptions_than_the_minimum(seed, few, visits, size):
    rng, people = np.random.default_rng(seed), np.repeat(range(60), visits)
    x = rng.normal(size=(len(people), 6)) * rng.uniform(0.1, 10, 6)
    errors = (people < few) * size * rng.uniform(1, 10, len(x)) * rng.choice([-1, 1], len(x))
    x = with_intercept(x, x[:, :3] @ rng.uniform(1, 3, 3) + 7 + errors)
    expected = [few] if 0 < few < 5 else []
    assert exception_counts(x, people) == expected
    assert exception_counts(scipy.sparse.csr_array(x), people) == expected


@given(SEEDS, st.integers(0, 14))
def test_no_two_people_add_to_the_span_that_a_site_sends(seed, rows):
    rng = np.random.default_rng(seed)
    x = with_intercept(rng.normal(size=rows), rng.random((rows, 2)) < 0.25)
    projector = dependencies.row_space(x, np.arange(rows), 3)
    inside, rank = x[np.isclose(x @ projector, x).all(axis=1)], round(projector.trace())
    assert len(inside) >= rank + 2 or not rank
    for pair in combinations(range(len(inside)), 2):
        assert np.linalg.matrix_rank(np.delete(inside, pair, axis=0)) == rank


@given(SEEDS, st.integers(1, 6), st.sampled_from([(1, 0, 0), (-1, 0, 1), (1, 1, 0), (-1, -1, 1)]))
def test_a_sketch_shows_a_yes_or_no_column_that_follows_from_others(seed, few, rule):
    rng, rows = np.random.default_rng(seed), np.arange(100)
    first, second = rows % 4 == 0, rows % 4 == 1
    follows = np.column_stack([first, second, rows >= 0]) @ rule
    x = with_intercept(rng.random((100, 4)) < 0.3, first, second, follows ^ (rows < few))
    suspects = dependencies.suspects(dependencies.sketch(x, np.eye(8), rows, 23), 5)
    assert {*dependencies.holders_of(x, suspects, rows)} - {*range(5, 100)} == {few} - {5, 6}


def test_a_sketch_does_not_show_the_other_columns_of_a_single_exception():
    rng, rows, right = np.random.default_rng(0), np.arange(160), []
    for _ in range(100):
        others = rng.random((160, 8)) < 0.5
        x = with_intercept(rows % 4 == 1, (rows % 4 == 1) | (rows == 0), others)
        sketch = dependencies.sketch(x, np.eye(11), rows, 26)
        weights = sketch[:, 2] - sketch[:, 1]
        centred = sketch[:, 3:] - sketch[:, :1] / 2
        right.append((weights @ centred > 0) == others[0])
    assert np.mean(right) < 0.7  # a guess has 0.5, and an exact table of counts 1


@given(SEEDS, st.integers(2, 12), st.booleans())
def test_rounding_makes_no_exceptions_and_hides_none(seed, decimals, typo):
    kilos = np.random.default_rng(seed).normal(size=(80, 4))
    pounds = (kilos[:, 0] * 22.0462262).round(decimals) / 22 + typo * (np.arange(80) == 7)
    counts = exception_counts(with_intercept(kilos, pounds), np.arange(80))
    assert len(counts) == typo


def a_stay(rows):
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(rows.index * 7 % 300, "D")
    nights = rows.index * 5 % 23
    return rows.assign(came=admitted, left=admitted + pd.to_timedelta(nights, "D"), nights=nights)


def a_total(rows):
    return rows.assign(total=rows["age"] + rows["bmi"])


def either(rows):
    """Two conditions that are rare at every site, and a column for having one of them."""
    asthma, copd = (1 * (rows.index % 20 == x) for x in (3, 4))
    return rows.assign(asthma=asthma, copd=copd, lungs=asthma + copd)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("columns", "last", "others"),
    [
        (a_total, "total", "'age', 'bmi'"),
        (a_stay, "nights", "'came', 'left'"),
        (either, "lungs", "'asthma', 'copd'"),
        (lambda x: x.assign(copy=x["y"]), "copy", "'y'"),
    ],
)
def test_one_exception_stops_a_study_and_five_do_not(at_nodes, rows, columns, last, others):
    rows = columns(rows)
    rows.loc[7, last] += 1
    with pytest.raises(FedkinError, match=f"'{last}' follows from {others} in all but fewer"):
        at_nodes(rows, "study")
    rows.loc[[47, 87, 127, 167], last] += 1
    found, plain = (common(at_nodes(rows, "study", **x)) for x in ({}, {"min_rows": 1}))
    np.testing.assert_allclose(found["estimate"], plain["estimate"], rtol=1e-5, atol=1e-8)


def a_surcharge(rows):
    extra = (rows.index % 80 < 3) * (5 + rows.index % 7)
    return rows.assign(extra=extra, total=rows["age"] + rows["bmi"] + extra)


def a_chain(rows):
    rows = rows.assign(total=rows["age"] + rows["bmi"] + (rows.index % 80 < 2), paid=rows.index % 9)
    return rows.assign(unpaid=rows["total"] - rows["paid"])


def large_numbers(rows):
    rows[["age", "bmi"]] = (rows[["age", "bmi"]] * 10_000).round()
    return a_total(rows)


@pytest.mark.long
@pytest.mark.parametrize(
    ("columns", "last", "settings"),
    [
        (a_surcharge, "total", {}),
        (a_chain, "unpaid", {}),
        (large_numbers, "total", {"data.standardize": False}),
        (lambda x: x.assign(y=np.exp(x["y"]), z=x["y"]), "z", {"data.transform": "log"}),
    ],
)
def test_a_predictor_leaves_such_a_column_out(at_nodes, rows, columns, last, settings):
    rows, settings = columns(rows), settings | {"data.test": 0}
    assert not at_nodes(rows, "pooled", settings).result["data"]["left_out"]
    rows.loc[7, last] += 10
    assert [*at_nodes(rows, "pooled", settings).result["data"]["left_out"]] == [last]


def test_the_exceptions_are_counted_in_people(at_nodes, rows):
    visits = a_total(rows).assign(patient=rows.index // 6 + 1000)
    visits.loc[:11, "total"] += 1
    with pytest.raises(FedkinError, match="'total' follows from"):
        at_nodes(visits, "study", {"data.person": "patient"})


def test_one_exception_among_the_test_rows_keeps_the_two_fits_on_the_same_rows(at_nodes, rows):
    rows = a_total(rows).assign(use=np.where(rows.index % 3, "train", "test"))
    rows.loc[[0, 1, 2, 4, 5, 7], "total"] += 1
    saved = at_nodes(rows, "pooled", {"data.split-column": "use"} | SECURE)
    assert any("fitted to the rows of the effects" in x for x in saved.result["warnings"])


def test_a_transform_that_changes_one_person_stops_the_run(at_nodes, rows):
    rows.loc[7, "age"] = -60
    with pytest.raises(FedkinError, match=r"'abs\(age\)' follows from 'age'"):
        at_nodes(rows, "study", {"data.formula": "y ~ age + abs(age)"})


def test_a_plain_site_refuses_a_spline_with_one_person_beyond_its_knots(at_nodes, rows):
    rows["age"] = np.where(rows["site"] == "n", rows["age"] / 2, rows["age"])
    rows.loc[7, "age"] = 75
    formula = {"data.formula": "y ~ cr(age, knots=[25, 35, 50, 60, 70])"}
    with pytest.raises(FedkinError, match=r"'n' sends no summaries.*privacy\.sums=secure"):
        at_nodes(rows, "study", formula)
    assert len(common(at_nodes(rows, "study", formula | SECURE)))


@pytest.mark.long
def test_a_column_that_is_left_out_first_does_not_hide_a_relation(at_nodes, rows):
    rows = rows.assign(rare=1 * (rows.index < 2), old=1 * (rows["age"] > 60))
    rows["senior"] = rows["old"] ^ (rows.index == 7)
    settings = {"data.formula": "y ~ rare + age + old + senior + I(bmi**2)", "data.test": 0}
    with pytest.raises(FedkinError, match="'senior' follows from 'old'"):
        at_nodes(rows, "pooled", settings | SECURE | {"data.standardize": False})

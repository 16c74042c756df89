"""Several rows for each person, and columns of ids."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from base.errors import FedkinError
from data.formats.frames import from_columns
from data.schema.ids import has_twins
from data.schema.splits import Split, Use

from support import as_file, regressions

BY_PERSON = {"data.person": "who"}


def visits(people=60, times=5, sites=3, columns=30, seed=0):
    """A person's rows are nearly the same, and their label is the flip of a coin."""
    rng, who = np.random.default_rng(seed), np.repeat(range(people * sites), times)
    x = rng.normal(size=(people * sites, columns))[who] + 0.01 * rng.normal(
        size=(len(who), columns)
    )
    y = rng.integers(2, size=people * sites)[who]
    return pd.DataFrame(x).add_prefix("x").assign(y=y, who=who + 1000, site=who // people)


def warned(saved):
    return " ".join(saved.result["warnings"])


ids = st.lists(st.sampled_from([*map(str, range(12)), "A-7", "b 7", "Zoë", "007"]), min_size=1)


@given(ids, st.integers(0, 99), st.sampled_from([None, 0, 1, 2]), st.booleans())
def test_a_persons_rows_are_never_parted(who, seed, fold, in_time):
    table = from_columns({"who": who, "day": np.arange(len(who)) % 7}, "")
    times = {"order_by": "day", "cuts": (3, 5), "earlier": 2} if in_time else {}
    split = Split(seed=seed, validation=0.2, test=0.3, person="who", fold=fold, **times)
    whole = split.model_copy(update={"fold": None})
    parts = pd.DataFrame({"use": split.uses("a", table), "fold": whole.fold_numbers("a", table, 4)})
    assert parts.groupby(who).nunique().max(axis=None) == 1


@pytest.mark.parametrize("form", ["{}", "P{:04d}", "{}00"])
def test_people_are_split_in_the_shares_and_alike_at_every_site(form):
    who, split = [*map(form.format, range(1000))], Split(validation=0.1, test=0.2, person="who")
    uses = split.uses("a", from_columns({"who": who}, ""))
    np.testing.assert_allclose(np.bincount(uses) / 1000, [0.7, 0.1, 0.2], atol=0.03)
    np.testing.assert_array_equal(split.uses("b", from_columns({"who": who[::-7]}, "")), uses[::-7])


def test_a_person_in_time_goes_by_their_first_row():
    table = from_columns({"who": [*"abab"], "day": [9, 8, 1, 7]}, "")
    uses = Split(order_by="day", cuts=(5, 5), person="who").uses("a", table)
    assert uses.tolist() == [Use.TRAIN, Use.TEST] * 2


def test_a_coin_flip_cannot_be_learned_by_person(run):
    settings = as_file(visits(columns=60)) | {"strategy": "local", "data.ignore": "who"}
    by_row, by_person = run(settings), run(settings, BY_PERSON, {"data.ignore": ""})
    assert by_row.result["test"]["accuracy"] > 0.97
    assert "nearly duplicate" in warned(by_row)
    assert "data.person" in warned(by_row)
    assert by_person.result["test"]["accuracy"] < 0.7
    assert not warned(by_person)


def test_a_verdict_counts_people(run):
    frame = regressions([[1, 2]] * 3, rows=100, noise=1).assign(who=range(300))
    settings = BY_PERSON | {"strategy": "pooled", "baselines": "local", "model.ridge": 0}
    once, often = (run(as_file(pd.concat([frame] * n)), settings).comparison for n in (1, 9))
    pd.testing.assert_frame_equal(often[["rows", "observed"]], once[["rows", "observed"]])
    # As 9 times the rows, they would have a third of the width.
    np.testing.assert_allclose(often["high"] - often["low"], once["high"] - once["low"], rtol=0.05)


@pytest.mark.parametrize("seed", range(3))
def test_independent_rows_are_not_taken_for_twins(seed):
    rng = np.random.default_rng(seed)
    x = rng.normal(size=(400, 6))
    related = x @ rng.normal(size=(6, 6)), np.column_stack([x, 2.54 * x]), np.exp(3 * x)
    assert not any(map(has_twins, (x, (4 * x).round(), *related)))
    changing = rng.normal(size=(800, 3))
    assert has_twins(np.hstack([np.repeat(x, 2, axis=0), changing]))


@pytest.mark.parametrize(
    ("name", "form"),
    [("childid", "{}"), ("patient_id", "P-{}"), ("Subject No.", "{:06d}"), ("kode", "K{}")],
)
@pytest.mark.parametrize("times", [1, 4])
def test_an_id_is_left_out_whether_or_not_it_repeats(run, name, form, times):
    frame = visits(people=30, times=times, columns=1)
    frame[name] = (frame.pop("who") ** 2).map(form.format)
    saved = run(as_file(frame), strategy="pooled", find_person=False)
    assert [*saved.result["data"]["columns"]] == ["x0"]
    assert f"{name!r} is left out" in warned(saved)
    assert (f"set data.person={name}" in warned(saved)) == (times > 1)


@pytest.mark.parametrize(
    ("change", "settings", "complaint"),
    [
        ({"who": ""}, {}, r"Site '0'.*line 5, column 'who'.*names no person"),
        ({"use": "test"}, {"data.split-column": "use"}, r"Site '0'.*another row of that person"),
        ({}, {"data.person": "woh"}, r"no column 'woh'.*'who'"),
        ({}, {"data.features": "x0,who"}, "cannot also be a feature"),
        ({}, {"data.person": "site"}, r"data\.test-sites"),
    ],
)
def test_what_contradicts_the_people_is_refused(run, change, settings, complaint):
    frame = visits(people=9, columns=1).assign(use="train").astype(str)
    frame.loc[3, [*change]] = [*change.values()]
    with pytest.raises(FedkinError, match=complaint):
        run(as_file(frame), BY_PERSON, settings, strategy="pooled")


def test_predictions_and_newcomers_need_no_column_of_people(run):
    frame = regressions([[1, 2]] * 3, rows=40).assign(who=np.arange(120) // 2)
    saved = run(as_file(frame), BY_PERSON, strategy="mixed")
    saved.join(frame[["x0", "y"]].head(40), "new")
    assert saved.predict({"x0": [1.0]}, "new") == pytest.approx([3], abs=0.1)


@pytest.mark.grid
@pytest.mark.parametrize("name", ["radon", "chemistry", "stays", "weather", "melanoma"])
def test_real_tables_of_one_row_each_raise_no_alarm(run, real_data, name):
    site, target = pd.read_csv(path := real_data / f"tables/{name}.csv", nrows=0).columns[:2]
    data = {"path": path, "site-column": site, "target": target, "split-column": "split"}
    saved = run({"data": data}, strategy="pooled", task="regression")
    assert not saved.result["data"]["left_out"]
    assert "data.person" not in warned(saved)

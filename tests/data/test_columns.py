"""Agreement on columns, from summaries alone, against the same thing done on pooled rows."""

import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from base.errors import FedkinError
from data.schema.moments import Moments
from fedkin.checks.case import weights_of

from support import as_file, as_folder, regressions

ALL_ROWS = {"data.test": 0, "data.validation": 0, "strategy": "fedavg"}


@given(st.lists(st.lists(st.floats(-100, 100), max_size=5), min_size=1), st.sampled_from([0, 1e9]))
def test_pooled_moments_are_those_of_all_values(parts, offset):
    parts = [np.array(part) + offset for part in [*parts, [1, 2]]]
    pooled, values = Moments.pooled(map(Moments.of, parts)), np.concatenate(parts)
    assert pooled.mean == pytest.approx(values.mean(), rel=1e-14, abs=1e-9)
    assert pooled.deviation == pytest.approx(values.std(), rel=1e-6)


def test_a_folder_in_any_column_order_equals_one_file(run):
    frame = regressions([[1, 2, 3], [3, 2, 1]]).assign(kind=["u", "v", "w", "u"] * 10)
    first, second = (rows.drop(columns="site") for _, rows in frame.groupby("site"))
    folder = {
        "s00.csv": first.to_csv(index=False),
        "s01.csv": second[second.columns[::-1]].to_csv(index=False),
        "notes.txt": "not a site",
    }
    np.testing.assert_array_equal(
        weights_of(run(as_folder(folder))), weights_of(run(as_file(frame)))
    )


def test_numbers_are_scaled_and_filled_in_by_all_sites_training_rows(run):
    folder = {
        "a.csv": "x,y,use\n1,0.5,train\n,1.5,train\n900,2,validation\n",
        "b.csv": "x,y,use\n3,2.5,train\n?,1,train\n8,0,train\n-99.0,1,train\n700,1,test\n",
    }
    settings = {"data.split-column": "use", "data.missing": "?,x:-99", "strategy": "fedavg"}
    encoded = run(as_folder(folder), settings).encode({"x": [1, None, "NA", "?", -99, 10]})
    np.testing.assert_allclose(encoded[:, 0], np.array([-3, 0, 0, 0, 0, 6]) / np.std([1, 3, 8]))


def test_categories_and_classes_are_the_union_by_name(run):
    folder = {
        "a.csv": "region,y\n" + "NA,007\nEU,yes\n" * 5,
        "b.csv": "y,region\n" + "Größe,Asia\nyes, EU \n" * 5,
    }
    saved = run(as_folder(folder), ALL_ROWS)
    regions = {"region": ["Asia", "EU", "NA", "Mars", ""]}
    np.testing.assert_array_equal(saved.encode(regions), np.eye(5, 3))
    with pytest.warns(UserWarning, match="'Mars'"):
        assert saved.predict(regions)[:3].tolist() == ["Größe", "yes", "007"]


def test_text_is_scikit_learns_tf_idf_on_the_pooled_rows(run):
    texts = ["The cat sat; the CAT ran", "dogs ran far", "", "a cat, 12 dogs", "Ёжик ran", "of it"]
    frame = pd.DataFrame({"note": texts, "y": list("pqpqpq"), "site": list("aaabbb")})
    encoded = run(as_file(frame), ALL_ROWS, {"data.text": "note"}).encode(frame)
    reference = TfidfVectorizer(
        token_pattern=r"[^\W\d_]{2,}", stop_words="english", sublinear_tf=True
    ).fit_transform(texts)
    np.testing.assert_allclose(encoded.toarray(), reference.toarray())


@pytest.mark.parametrize("strategy", ["ifca", "gtv", "finetune", "fmtc"])
def test_numbers_categories_and_text_work_together(run, strategy):
    frame = regressions([[1, 0]] * 2, rows=40).assign(
        note=["awful service", "lovely service"] * 40, kind=list("uuvw") * 20, y=["no", "yes"] * 40
    )
    frame["x0"] += [0, 9] * 40
    settings = {"data.text": "note", "fmtc.clusters": 2, "ifca.clusters": 1}
    assert run(as_file(frame), settings, strategy=strategy).result["test"]["accuracy"] == 1


def test_useless_columns_are_left_out_with_a_reason(run):
    frame = regressions([[1, 0]] * 2).assign(
        id=[f"{i:03d}" for i in range(40)], same=0.1, none="", tag="x"
    )
    result = run(as_file(frame), ALL_ROWS).result
    assert result["model"]["inputs"] == 1
    for warning, reason in zip(
        result["warnings"], ["it is an id", "empty", "constant", "constant"], strict=True
    ):
        assert reason in warning


@pytest.mark.parametrize(
    ("settings", "inputs"),
    [({"data.features": "x1"}, 1), ({"data.ignore": "x0"}, 2), ({"data.categories": "zip"}, 6)],
)
def test_settings_choose_the_features(run, settings, inputs):
    frame = regressions([[1, 1, 0]] * 2).assign(zip=[1, 2, 3, 4] * 10)
    assert run(as_file(frame), ALL_ROWS, settings).result["model"]["inputs"] == inputs


@pytest.mark.parametrize(
    ("first", "second", "task", "expected"),
    [
        ([0, 1], ["0.0", "1.0"], "auto", {"classes": 2}),
        (range(6), range(6, 12), "auto", {"classes": 0}),
        ([0, 1], [0.5, 1], "auto", {"classes": 0}),
        ([0, 1], [0, "NA"], "auto", {"classes": 2}),
        ([0, 1], [0, 1], "regression", {"classes": 0}),
        (range(6), range(6, 12), "classification", {"classes": 12}),
    ],
)
def test_the_target_decides_the_task(run, first, second, task, expected):
    folder = {
        name: "x,y\n" + "".join(f"{i},{y}\n" for i, y in enumerate(values))
        for name, values in (("a.csv", first), ("b.csv", second))
    }
    assert expected.items() <= run(as_folder(folder), ALL_ROWS, task=task).result["model"].items()


@pytest.mark.parametrize(
    ("second", "complaint"),
    [
        (
            "x,y\n1,2\n2,3\nn.d.,4\n",
            r"Site 'b'.*line 4, column 'x': 'n\.d\.' is not a number.*data\.missing",
        ),
        ("x,y\nlow,2\nhigh,3\n", r"Site 'b'.*'low' is not a number.*data\.categories"),
        ("x,y\n1,2\n2,3\n3,high\n", r"Site 'b'.*line 4, column 'y'.*task=classification"),
        ("x,y\n1,yes\n2,no\n", r"words at 'b' and numbers at 'a'"),
        ("y\n1\n", r"Site 'b'.*no column 'x', unlike 'a'.*data\.ignore"),
        ("x,z\n1,2\n", r"Site 'b'.*no column 'y'.*data\.target"),
        ("x,y\n", r"Site 'b'.*no rows"),
        ("", r"Site 'b'.*is empty"),
    ],
)
def test_a_site_that_disagrees_is_named(run, second, complaint):
    with pytest.raises(FedkinError, match=complaint):
        run(as_folder({"a.csv": "x,y\n1,0.5\n2,1.5\n", "b.csv": second}), ALL_ROWS)


def two_sites(first, second=None, rows=60):
    """Return two sites with `x` and `y`, and further columns of their own."""
    frame = regressions([[1, 0]] * 2, rows=rows).rename(columns={"x0": "x"})
    own = zip(frame.groupby("site"), (first, first if second is None else second), strict=True)
    return as_folder(
        {
            f"{k}.csv": x.drop(columns="site").assign(**more).to_csv(index=False)
            for (k, x), more in own
        }
    )


@pytest.mark.parametrize("standardize", [True, False])
def test_a_column_that_a_site_lacks_is_missing_there(run, standardize):
    dose, settings = {"dose": [3, 8, 4] * 20}, ALL_ROWS | {"data.standardize": standardize}
    lacking = run(two_sites(dose, {}), settings)
    shutil.rmtree("sites")
    empty = run(two_sites(dose, {"dose": ""}), settings)
    np.testing.assert_array_equal(weights_of(lacking), weights_of(empty))
    assert "'s01' has no 'dose'" in lacking.result["warnings"][0]
    assert "No training row of 's01' has a value in 'dose'" in empty.result["warnings"][0]
    assert lacking.predict({"x": [1]}, "s01") == empty.predict({"x": [1], "dose": [5]}, "s01")


def test_a_column_that_looks_misspelt_stops_the_run(run):
    with pytest.raises(FedkinError, match=r"Site 's00'.*no column 'hieght'.*Is its 'height'"):
        run(two_sites({"height": [1, 2] * 30}, {"hieght": [1, 2] * 30}))


def test_a_column_that_is_constant_at_one_site_is_pointed_out(run):
    frame = regressions([[1, 1, 0]] * 3, rows=30)
    frame.loc[frame["site"] == "s01", "x1"] = 0
    (warning,) = run(as_file(frame), ALL_ROWS).result["warnings"]
    assert "'x1' never varies at 's01'" in warning


@pytest.mark.parametrize(
    ("name", "values", "kind"),
    [
        ("n", range(60), None),
        ("Patient ID", np.arange(60) ** 2, None),
        ("case", [f"c{at}" for at in range(60)], None),
        ("ward_id", [3, 17, 40] * 20, "category"),
        ("income", np.arange(60) ** 2, "number"),
        ("lipid", np.arange(60) ** 2, "number"),
    ],
)
def test_an_id_is_no_feature_unless_it_is_named(run, name, values, kind):
    settings = two_sites({name: values}) | ALL_ROWS
    data = run(settings).result["data"]
    assert data["columns"].get(name, {}).get("kind") == kind
    assert (name in data["left_out"]) == (kind is None)
    assert name in run(settings, {"data.features": ["x", name]}).result["data"]["columns"]


@pytest.mark.parametrize(
    ("first", "second", "levels"), [("Aa", "Bb", 4), ("AB", "ab", 2), ("Aa", "aa", 2)]
)
def test_case_parts_categories_only_if_one_site_uses_both(run, first, second, levels):
    folder = two_sites({"kind": list(first) * 30}, {"kind": list(second) * 30})
    assert run(folder, ALL_ROWS).result["data"]["columns"]["kind"]["inputs"] == levels


@pytest.mark.parametrize(
    ("first", "second", "settings", "warning"),
    [
        ({"p": [40, 60]}, {"p": ["40%", "60%"]}, {}, "data.units=s01:p:xFACTOR"),
        (
            {"d": ["2025-01-13", "2025-02-28"]},
            {"d": ["2013-01-25", "2028-02-25"]},
            {},
            "day, month",
        ),
        ({"y": ["ill", "well"]}, {"y": ["I", "W"]}, {}, "only 's00' has 'ill', 'well'"),
        ({"k": ["007", "012"]}, {"k": [7, 12]}, {}, "'k' has both '7', '007'"),
        ({"age": [53, 61]}, {"age": ["053", "061"]}, {}, "leading zeros at 's01'"),
        ({}, {}, {"data.missing": "xx:0"}, "'xx:0', which names no column"),
        ({}, {}, {"data.missing": "xx:0", "data.features": "x"}, "'xx:0', which names no column"),
    ],
)
def test_a_site_that_writes_a_column_differently_is_named(run, first, second, settings, warning):
    sites = ({name: cells * 30 for name, cells in own.items()} for own in (first, second))
    assert warning in " ".join(run(two_sites(*sites), ALL_ROWS, settings).result["warnings"])


def test_too_many_categories_are_refused(run):
    levels = [f"c{at}" for at in range(10_001)] * 2
    sites = two_sites({"kind": levels}, {"kind": ["a", "b"] * 10_001}, len(levels))
    with pytest.raises(FedkinError, match=r"'kind' has 10,003 categories \(10,001 at 's00'\)"):
        run(sites, ALL_ROWS, {"data.categories": "kind"})


def test_a_new_category_is_missing_with_a_warning(run):
    saved = run(two_sites({"kind": ["a", "b"] * 30}), ALL_ROWS)
    with pytest.warns(UserWarning, match="'kind'.*holds 'c'"):
        new, missing = saved.predict({"x": [1, 1], "kind": ["c", None]})
    assert new == missing


def test_a_column_that_is_empty_in_many_new_rows_brings_a_warning(run):
    saved = run(two_sites({"dose": [1, 2] * 30}), ALL_ROWS)
    rows = pd.DataFrame({"x": range(10), "dose": np.nan})
    with pytest.warns(UserWarning, match="No row of .* has a value in 'dose'"):
        predicted = saved.predict(rows)
    with warnings.catch_warnings(action="error"):
        np.testing.assert_allclose(saved.predict(rows[:9]), predicted[:9])


@pytest.mark.parametrize(
    ("labels", "positive", "classes", "expected"),
    [
        ([0, 1, 4], ">0", ["negative", "positive"], 2 / 3),
        ([0, 1, 4], "1,4", ["negative", "positive"], 2 / 3),
        (["ill", "well", "well"], "Ill", ["well", "ill"], 1 / 3),
    ],
)
def test_positive_makes_two_classes(run, labels, positive, classes, expected):
    sites = two_sites({"y": labels * 20, "x": 1}) | {"data.ignore": "x"}
    saved = run(sites, ALL_ROWS, {"data.positive": positive})
    chances = saved.probabilities({"x": [1]})
    assert list(chances) == classes
    assert chances.iloc[0, 1] == pytest.approx(expected, abs=0.01)
    with pytest.raises(FedkinError, match="no training row is positive"):
        run({"data.path": "sites", "data.target": "y", "data.positive": "9"})


def test_columns_of_0_and_1_bring_no_warning_about_units_or_marks(run):
    frame = regressions([[1, 0]] * 5, rows=200)
    frame["smoker"] = np.arange(1000) % np.repeat([2, 2, 2, 999, 2000], 200) == 1
    frame["y"] = np.arange(1000) % np.repeat([2, 150, 150, 150, 150], 200) == 0
    settings = as_file(frame.astype({"smoker": int, "y": int}))
    assert not run(settings, ALL_ROWS, strategy="pooled", task="regression").result["warnings"]

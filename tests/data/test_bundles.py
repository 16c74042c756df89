"""npz files and LEAF's JSON."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp

from base.errors import FedkinError
from data.formats.registry import read_table
from fedkin.checks.case import weights_of

from support import BIN, as_file, command, regressions

QUICK = {"data.target": "y", "strategy": "fedavg", "rounds": 3, "model.hidden": 8}


def leaf(path, users):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    data = {user: {"x": x, "y": y} for user, (x, y) in users.items()}
    counts = [len(y) for _, y in users.values()]
    Path(path).write_text(json.dumps({"users": [*users], "num_samples": counts, "user_data": data}))


def writer(rows, seed):
    rng = np.random.default_rng(seed)
    return rng.random((rows, 64)).round(3).tolist(), rng.integers(3, size=rows).tolist()


@given(
    hnp.arrays(np.uint8, hnp.array_shapes(min_dims=3, max_dims=3, min_side=2)),
    st.text(st.characters(codec="utf-8", exclude_characters="\0")),
)
def test_an_npz_file_gives_back_its_arrays(images, label):
    with tempfile.TemporaryDirectory() as folder:
        np.savez(f"{folder}/a.npz", x=images, y=np.full((len(images), 1), label))
        table = read_table(Path(folder, "a.npz"))
    np.testing.assert_array_equal(table["x"], images)
    assert table["y"].tolist() == [label] * len(images)


@pytest.mark.long
def test_channels_may_come_first_or_last(run):
    x, y = np.random.default_rng(0).integers(255, size=(60, 6, 8, 3)), np.arange(60) % 3
    np.savez("last.npz", x=x, y=y)
    np.savez("first.npz", x=x.transpose(0, 3, 1, 2), y=y)
    dealing = QUICK | {"data.sites": 4, "data.partition": "rotate", "data.groups": 2}
    last, first = (run(dealing, {"data.path": f"{name}.npz"}) for name in ("last", "first"))
    np.testing.assert_array_equal(weights_of(first), weights_of(last))
    assert last.result["model"]["inputs"] == 6 * 8 * 3

    printed = command(BIN / "fedkin", "predict", last.path, "first.npz", check=True).stdout
    assert [",".join(row.split(",")[:2]) for row in printed.split()[1:]] == [
        f"{a},{b}" for a, b in zip(y, last.predict({"x": x}), strict=True)
    ]
    with pytest.raises(FedkinError, match=r"shape \(6, 7, 3\), and the models take \(6, 8, 3\)"):
        last.predict({"x": x[:, :, :7]})


@pytest.mark.parametrize("standardize", [True, False])
def test_a_matrix_gives_the_models_that_its_columns_give(run, standardize):
    frame = regressions([[1, 2, 3, 4], [4, 3, 2, 1]])
    frame.loc[3, "x1"] = np.nan
    np.savez("a.npz", x=frame.filter(regex="^x"), y=frame["y"], site=frame["site"].to_numpy(str))
    settings = as_file(frame) | {"strategy": "local", "data.standardize": standardize}
    columns, matrix = run(settings), run(settings, {"data.path": "a.npz"})
    np.testing.assert_allclose(weights_of(matrix), weights_of(columns))
    renamed = frame.rename(columns=lambda name: name.replace("x", "x_"))
    np.testing.assert_allclose(matrix.predict(renamed), columns.predict(frame))


def test_keras_layout_keeps_its_test_rows(run):
    x, y = np.ones((50, 4, 4)), np.arange(50) % 2
    np.savez("a.npz", x_train=x[:43], y_train=y[:43], x_test=x[43:], y_test=y[43:])
    sites = run(QUICK, {"data.path": "a.npz", "data.sites": 2}).result["sites"].values()
    assert sum(site["rows"]["test"] for site in sites) == 7


def test_leafs_folders_give_a_site_for_each_user_with_its_split(run):
    leaf("femnist/train/0.json", {"f01": writer(9, 0), "f02": writer(7, 1), "f04": ([], [])})
    leaf("femnist/train/1.json", {"f03": writer(5, 2)})
    leaf("femnist/test/0.json", {"f01": writer(2, 3), "f03": writer(1, 4)})
    result = run(QUICK, {"data.path": "femnist"}).result
    assert {name: tuple(site["rows"].values()) for name, site in result["sites"].items()} == {
        "f01": (9, 2),
        "f02": (7, 0),
        "f03": (5, 1),
    }
    assert (result["model"]["name"], result["model"]["inputs"]) == ("mlp", 64)
    table = read_table(Path("femnist/train/1.json"))
    np.testing.assert_allclose(table["x"], np.reshape(writer(5, 2)[0], (5, 8, 8)), rtol=1e-6)


@pytest.mark.parametrize(
    ("text", "complaint"),
    [
        ('[{"x": 1}]', "not in LEAF's format"),
        ('{"user_data": {"a": {"x": [[1, 2], [3]], "y": [0, 1]}}}', "rows of one length"),
        ('{"user_data": {"a": {"x": [[1, 2]], "y": [0, 1]}}}', "equally long"),
        ('{"user_data": {"a": {"x": [[1, 2]], "y"', "not in LEAF's format"),
        ('{"user_data": {}}', "has no rows"),
    ],
)
def test_bad_leaf_files_are_explained(text, complaint):
    Path("a.json").write_text(text)
    with pytest.raises(FedkinError, match=complaint):
        read_table(Path("a.json"))


@pytest.mark.parametrize(
    ("arrays", "complaint"),
    [
        ({"x": np.ones((4, 3, 3)), "y": np.ones(5)}, r"'y \(5,\)'.*arrays of one length"),
        ({"x": np.array([{}] * 4), "y": np.ones(4)}, "without Python objects"),
        ({"x": np.full((4, 3, 3), np.nan), "y": np.ones(4)}, "Row 1 of the array 'x'"),
        ({"x": np.ones((4, 3, 3)), "y": np.eye(4)}, "Site 'b'.*one value a row"),
        ({"x": np.ones((4, 3, 2)), "y": np.arange(4)}, r"shape \(3, 2\) at site 'b'"),
        ({"x": np.ones(4), "y": np.arange(4)}, "Site 'b'.*same shape everywhere"),
    ],
)
def test_bad_npz_files_are_explained(run, arrays, complaint):
    Path("sites").mkdir()
    np.savez("sites/a.npz", x=np.ones((4, 3, 3)), y=np.arange(4))
    np.savez("sites/b.npz", **arrays)
    with pytest.raises(FedkinError, match=complaint):
        run(QUICK, {"data.path": "sites"})

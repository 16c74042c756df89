"""The data sets of torch, Hugging Face and Flower Datasets give what the same arrays give."""

import sys
from functools import cache

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from torch.utils import data

import fedkin
from fedkin.checks.case import weights_of

from support import RAW, ROOT, command

datasets = pytest.importorskip("datasets")  # which `make test-lowest` hides
flwr_datasets = pytest.importorskip("flwr_datasets")
FederatedDataset, partitioner = flwr_datasets.FederatedDataset, flwr_datasets.partitioner

RNG = np.random.default_rng(0)
X, Y = RNG.integers(256, size=(24, 6, 5, 3), dtype=np.uint8), np.arange(24) % 3
CHANNELS_FIRST, HALVES = torch.tensor(X).movedim(-1, 1), (range(12), range(12, 24))
NAMES = ["zebra", "cat", "dog"]
QUICK = {"strategy": "finetune", "rounds": 1, "train.lr": 0.1, "train.steps": 1, "report": False}
CNN = {"model.name": "cnn", "model.hidden": 2}


def fit(sites, *settings, **more):
    return fedkin.run(QUICK, *settings, sites=sites, quiet=True, **more)


class Items(data.Dataset):
    def __init__(self, item, rows):
        self.item, self.rows = item, rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, at):  # with no IndexError at the end
        return self.item(self.rows[at % len(self)])


class Stream(data.IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return ((CHANNELS_FIRST[at], int(Y[at])) for at in self.rows)


@cache
def pictures(names=("0", "1", "2")):
    features = {"img": datasets.Image(), "label": datasets.ClassLabel(names=[*names])}
    columns = {"img": [*map(Image.fromarray, X)], "label": Y}
    return datasets.Dataset.from_dict(columns, datasets.Features(features))


def to_tensors(batch):
    return batch | {"img": [torch.tensor(np.array(x)).movedim(-1, 0) for x in batch["img"]]}


IMAGES = {
    "subset": lambda rows: data.Subset(data.TensorDataset(CHANNELS_FIRST, torch.tensor(Y)), rows),
    "channels last": lambda rows: data.TensorDataset(torch.tensor(X[rows]), torch.tensor(Y[rows])),
    "PIL": lambda rows: Items(lambda at: (Image.fromarray(X[at]), Y[at]), rows),
    "dicts": lambda rows: Items(lambda at: {"img": CHANNELS_FIRST[at], "label": Y[at]}, rows),
    "iterable": Stream,
    "hugging face": lambda rows: pictures().select(rows),
    "torch format": lambda rows: pictures().select(rows).with_format("torch"),
    "pandas format": lambda rows: pictures().select(rows).with_format("pandas"),
    "transform": lambda rows: pictures().select(rows).with_transform(to_tensors),
    "streamed": lambda rows: pictures().select(rows).to_iterable_dataset(),
    "undecoded": lambda rows: (
        pictures().cast_column("img", datasets.Image(decode=False)).select(rows)
    ),
}


@pytest.fixture(scope="module")
def of_arrays(tmp_path_factory):
    saved = fit([(X[rows], Y[rows]) for rows in HALVES], CNN, out=tmp_path_factory.mktemp("arrays"))
    saved.join((X[5:], Y[5:]), "new")
    return saved


@pytest.mark.grid
@pytest.mark.parametrize("kind", IMAGES)
def test_images_give_the_models_that_their_arrays_give(of_arrays, kind):
    saved = fit([IMAGES[kind](rows) for rows in HALVES], CNN)
    saved.join(IMAGES[kind](range(5, 24)), "new")
    np.testing.assert_array_equal(weights_of(saved), weights_of(of_arrays))
    assert saved.predict(IMAGES[kind](range(24)), 1).tolist() == of_arrays.predict(X, 1).tolist()


def test_an_image_table_as_a_dataframe_or_a_parquet_file(of_arrays):
    table = pictures().add_column("site", np.repeat([0, 1], 12))
    table.to_parquet("all.parquet")
    in_file = {"data.path": "all.parquet", "data.site-column": "site"}
    for sites, more in (table, {}), (table.to_pandas(), {}), (None, in_file):
        saved = fit(sites, CNN, more, target="label")
        np.testing.assert_array_equal(weights_of(saved), weights_of(of_arrays)[:2])


def test_a_users_module_gets_the_tensors_that_the_data_set_holds():
    images = torch.rand(24, 7, 6, 5, generator=torch.Generator().manual_seed(0)).requires_grad_()
    module = {"model.name": "leaf_cnn.py:build", "options": "hidden=2"}
    saved = fit([data.TensorDataset(images, torch.tensor(Y))], module)
    logits = saved.module("0")(images / images.max())
    chances = saved.probabilities(images, 0)
    np.testing.assert_allclose(chances, logits.softmax(1).detach(), atol=1e-6)


def test_grey_and_palette_images_among_coloured_ones_become_rgb(of_arrays):
    images = [Image.fromarray(X[at]).convert(mode) for at, mode in enumerate(["L", "P", "RGB"])]
    expected = np.array([image.convert("RGB") for image in images])
    np.testing.assert_array_equal(of_arrays.encode(images), of_arrays.encode(expected))


def test_a_class_label_keeps_its_names_and_their_order_and_may_be_missing(of_arrays):
    named = pictures(tuple(NAMES))
    saved = fit([named.select(rows) for rows in HALVES], CNN)
    assert saved.result["data"]["classes"] == NAMES
    assert saved.predict(named, 0).tolist() == [NAMES[at] for at in of_arrays.predict(X, 0)]
    unlabelled = named.map(lambda row, at: {"label": -1} if at < 4 else {}, with_indices=True)
    assert fit([unlabelled], RAW).result["sites"]["0"]["rows"]["train"] == 20


def test_numbers_sequences_arrays_and_text_are_read_as_a_dict_of_columns_is():
    columns = {
        "age": RNG.random(24, np.float32),
        "vector": RNG.normal(size=(24, 3)),
        "grid": RNG.normal(size=(24, 2, 2)),
        "note": [f"saw some {NAMES[at]}" for at in Y],
        "y": RNG.normal(size=24),
    }
    linear = {"model.name": "linear", "data.text": "note"}
    plain = datasets.Dataset.from_dict(columns | {"hidden": RNG.normal(size=24)})
    expected = fit([columns], linear, target="y")
    own = weights_of(expected.personalise(columns, "own"))
    typed = plain.cast_column("grid", datasets.Array2D((2, 2), "float64"))
    for at, table in enumerate([plain, typed]):
        table = table.with_format("torch", columns=[*columns])
        saved = fit([table], linear)
        np.testing.assert_array_equal(weights_of(saved), weights_of(expected))
        np.testing.assert_array_equal(weights_of(saved.personalise(table, f"own{at}")), own)
        np.testing.assert_array_equal(
            saved.predict(table.to_pandas(), 0), saved.predict(columns, 0)
        )


def test_a_sites_own_split_is_kept():
    saved = fit([pictures().train_test_split(test_size=9, seed=0)])
    assert saved.result["sites"]["0"]["rows"] == {"train": 15, "test": 9}


def test_a_partitioner_or_a_federated_dataset_is_all_the_sites(of_arrays, monkeypatch):
    halves = partitioner.IidPartitioner(2)
    halves.dataset = pictures()
    splits = datasets.DatasetDict(train=pictures(), test=pictures())
    monkeypatch.setattr(datasets, "load_dataset", lambda **_: splits)
    for sites in (
        halves,
        FederatedDataset(dataset="mnist", partitioners={"train": 2}, shuffle=False),
    ):
        np.testing.assert_array_equal(weights_of(fit(sites, CNN)), weights_of(of_arrays)[:2])
    with pytest.raises(fedkin.FedkinError, match="partitions 'train', 'test'"):
        fit(FederatedDataset(dataset="mnist", partitioners={"train": 2, "test": 2}))


def test_natural_ids_name_the_sites_and_are_no_input():
    writers = partitioner.NaturalIdPartitioner("writer")
    writers.dataset = pictures().add_column("writer", ["bo", "al"] * 12)
    saved = fit(writers, CNN)
    assert (saved.sites, [*saved.result["data"]["columns"]]) == (["al", "bo"], ["img"])


def ragged():
    return datasets.Dataset.from_dict(
        {"ids": [[1] * (2 + at) for at in Y], "x": X[:, 0, 0, 0], "y": Y}
    )


@pytest.mark.parametrize(
    ("sites", "message"),
    [
        (lambda: [ragged()], r"Site '0'.*'ids'.*\(2,\), and another \(3,\).*pad.*data\.ignore"),
        (lambda: [Items(lambda at: (Image.new("L", (at + 2, 2)), at), Y)], "'0'.*'x'.*Resize"),
        (lambda: [{"x": [{"bytes": b"?", "path": None}] * 3, "y": Y[:3]}], "'0'.*cannot identify"),
        (lambda: {"a": Items(lambda at: (1, 2, 3), Y)}, r"'a'.*3 parts. Return \(x, y\)"),
        (lambda: {"a": Items(lambda at: 1 / 0, Y)}, "'a'.*fails with ZeroDivisionError"),
        (lambda: {"a": Stream([])}, "'a'.*is empty"),
        (lambda: {"a": data.DataLoader(Stream([]))}, "'a'.*a DataLoader's `dataset`"),
        (lambda: partitioner.IidPartitioner(2), "no rows. Set its `dataset`"),
        (lambda: datasets.DatasetDict(train=pictures()), "splits, not sites"),
        (lambda: [datasets.DatasetDict(all=pictures())], "'0'.*splits are 'all'"),
        (pictures, "no column 'site'.*`site_column`"),
    ],
)
def test_bad_data_sets_are_explained(sites, message):
    with pytest.raises(fedkin.FedkinError, match=message):
        fit(sites(), target="y")


def test_a_column_that_cannot_be_read_may_be_ignored():
    assert [*fit([ragged()], ignore="ids").result["data"]["columns"]] == ["x"]


def test_one_of_two_class_labels_is_not_guessed():
    table = pictures().rename_column("label", "fine").add_column("coarse", Y % 2)
    with pytest.raises(fedkin.FedkinError, match=r"data\.target"):
        fit([table.cast_column("coarse", datasets.ClassLabel(2))])


def test_a_run_that_loses_every_column_fails_unless_it_needs_none():
    frame = pd.DataFrame(
        {"text": [f"note {at}" for at in range(48)], "same": 1, "y": [1.5, 2] * 24}
    )
    with pytest.raises(fedkin.FedkinError) as error:
        fit([frame], target="y")
    error.match(
        r"no inputs.*'same' \(it is constant\).*'text' \(most rows.*data\.text.*data\.ignore"
    )
    for strategy in "none", "describe":
        assert fit([frame], target="y", strategy=strategy).sites == []
    for table, ignored in (frame, "text,same"), (frame[["y"]], ""):
        saved = fit([table], RAW, target="y", ignore=ignored, strategy="local")
        assert saved.parameters("0")["0.bias"] == pytest.approx([1.75])


@pytest.mark.slow
def test_no_library_of_data_sets_is_imported():
    code = """import sys, fedkin
rows = {"x": [1, 2, 4] * 9, "y": [1.5, 2, 3] * 9}
fedkin.run(sites=[rows], target="y", strategy="local", report=False)
print(sys.modules.keys() & {"datasets", "flwr_datasets", "torch"})"""
    done = command(sys.executable, "-c", code, env={"PYTHONPATH": str(ROOT)})
    assert done.stdout == "set()\n"


def test_the_index_of_a_filtered_dataframe_is_no_input():
    frame = pd.DataFrame(
        {"x": np.random.default_rng(0).normal(size=200), "label": np.arange(200) // 100}
    )
    rows = datasets.Dataset.from_pandas(
        frame[frame.index % 7 % 4 > 0].sample(frac=1, random_state=0)
    )
    sites = [rows.shard(2, at) for at in range(2)]
    saved = fedkin.run(sites=sites, target="label", strategy="pooled", quiet=True, report=False)
    assert [*saved.result["data"]["left_out"]] == ["__index_level_0__"]


def test_a_model_of_colour_takes_grey_images():
    grey = np.random.default_rng(0).random((40, 4, 5))
    colour, labels = np.stack([grey] * 3, axis=-1), np.arange(40) % 2
    sites = [(colour, labels)] * 2
    saved = fedkin.run(sites=sites, strategy="fedavg", rounds=1, quiet=True, report=False)
    for images in grey, grey[..., None]:
        pd.testing.assert_frame_equal(
            saved.probabilities(images, 0), saved.probabilities(colour, 0)
        )

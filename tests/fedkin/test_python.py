"""Tables in memory, tables back, and a site's own export."""

import asyncio
import csv
import io
import shutil
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import fedkin
from fedkin.checks.case import weights_of

from support import ROOT, as_file, blobs, regressions

QUICK = {"strategy": "finetune", "rounds": 3}


def by_site(frame):
    return {site: rows.drop(columns="site") for site, rows in frame.groupby("site")}


def test_frames_and_arrays_give_the_files_models_and_leave_nothing_behind(run, monkeypatch):
    monkeypatch.setattr(tempfile, "tempdir", Path(tempfile.mkdtemp(dir=".")).absolute())
    frame = regressions([[1, 2, 3], [3, 2, 1]]).replace({"site": {"s00": "../a/b"}})
    filed, sites = run(as_file(frame), QUICK), by_site(frame)
    pairs = {site: (x[["x0", "x1"]].to_numpy(), x["y"].to_numpy()) for site, x in sites.items()}
    for given, new in (sites, frame), (pairs, frame[["x0", "x1"]].to_numpy()):
        saved = fedkin.run(QUICK, sites=given, target="y", quiet=True)
        np.testing.assert_allclose(weights_of(saved), weights_of(filed))
        np.testing.assert_allclose(saved.predict(new, "s01"), filed.predict(frame, "s01"))
    assert not list(tempfile.tempdir.glob("fedkin*"))


def test_it_works_in_a_running_event_loop_as_a_notebook_has():
    async def cell():
        return fedkin.run(
            QUICK, sites=by_site(regressions([[1, 2]] * 2)), target="y", baselines="local"
        )

    saved = asyncio.run(cell())
    assert "&lt;h1&gt;" in saved._repr_html_()
    assert (
        saved.scores.loc[("s01", "local"), "rmse"]
        == saved.result["baselines"]["local"]["sites"]["s01"]["test"]["rmse"]
    )
    assert saved.comparison.index.tolist() == [("s00", "finetune"), ("s01", "finetune")]
    assert saved.history.index[-1] == saved.result["exchanges"]


@pytest.mark.parametrize("labels", [[3, 10], [False, True], ["007", "None"]])
def test_labels_come_back_as_they_were_given_with_their_probabilities(labels):
    frame = regressions([[5, 0]] * 2, rows=40, noise=0)
    frame = frame.assign(y=np.where(frame["y"] > 0, *labels)).set_index(frame.index * 2)
    saved = fedkin.run(QUICK, sites=by_site(frame), target="y", quiet=True)
    predicted, chances = saved.predict(frame, "s00"), saved.probabilities(frame, "s00")
    assert np.mean(predicted == frame["y"]) > 0.9
    assert chances.index.equals(frame.index)
    assert chances.idxmax(axis=1).tolist() == predicted.tolist()
    logits = saved.module("s00")(torch.tensor(saved.encode(frame)))
    np.testing.assert_allclose(chances.iloc[:, 1], logits.sigmoid().detach()[:, 0])


def test_truth_values_with_gaps_and_sites_with_numbers_for_names():
    frame = pd.DataFrame(
        {"flag": [True, False, np.nan, True] * 9, "y": [True, False, True, None] * 9}
    )
    saved = fedkin.run(QUICK, sites={0: frame, 1: frame.dropna().astype(bool)}, target="y")
    assert saved.predict(frame[:2], site=0).tolist() == [True, False]
    assert saved.export(1).sites == ["1"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"data": {"a": pd.DataFrame({"x": [1]})}}, "sites="),
        ({"sites": 1}, "must be a dict"),
        ({"sites": {"a": 3}}, "Site 'a'.*must be a DataFrame"),
        ({"sites": {"a": (np.ones((3, 2)), [1, 2])}}, "Site 'a'.*same length"),
        ({"sites": {"a": {"x": [1, 2, "u"], "y": [1, 2, 3]}}}, "Site 'a'.*3, column 'x'"),
    ],
)
def test_bad_tables_are_explained(arguments, message):
    with pytest.raises(fedkin.FedkinError, match=message):
        fedkin.run(**arguments, target="y", quiet=True)


def test_predictions_for_excel(run, cli):
    saved = run(as_file(regressions([[1, 2]] * 2)), strategy="fedavg")
    Path("new.csv").write_text('Name;X0\nZoë;-1,500\n"a;=cmd(1)";2\n', "cp1252")
    assert "data.decimal" in cli("predict", saved.path, "new.csv")[0]
    words = "predict", saved.path, "new.csv", "data.decimal=comma", "--out", "out.csv"
    assert cli(*words) == (0, "")
    header, *rows = csv.reader(io.StringIO(Path("out.csv").read_text("utf-8")))
    assert header == ["\ufeffName", "X0", "prediction"]
    assert [row[:2] for row in rows] == [["Zoë", "-1,500"], ["a;'=cmd(1)", "2"]]
    assert float(rows[0][2]) == saved.predict({"x0": [-1.5]})[0]
    assert "already exists" in cli(*words)[0]


@pytest.mark.grid
@pytest.mark.parametrize(
    "settings",
    [
        {"strategy": "gtv", "baselines": "local", "data.test-sites": 0.25},
        {"strategy": "ifca", "model.name": "mlp", "ifca.head": 1, "ifca.clusters": 2},
        {"strategy": "fedavg", "model.name": f"{ROOT}/tests/networks.py:noisy"},
        {"strategy": "fmtc", "fmtc.clusters": 3},
    ],
    ids=lambda settings: settings["strategy"],
)
def test_an_export_predicts_alone_and_names_no_other_site(run, cli, settings):
    frame = blobs(sites=4, columns=5).replace({"site": {f"s0{n}": f"rival{n}" for n in (0, 1, 3)}})
    saved = run(as_file(frame), settings, {"data.decimal": "rival0:comma", "rounds": 2})
    expected = saved.predict(frame, "s02")
    own = Path(cli("export", saved.path, "--site", "s02")[1].strip())
    assert "already exists" in cli("export", saved.path, "--site", "s02")[0]
    shutil.rmtree(saved.path)
    exported = fedkin.load(own)
    np.testing.assert_array_equal(exported.predict(frame.drop(columns="site")), expected)
    assert {len(stack) for stack in exported._stored.parameters.values()} == {1}
    assert not any(b"rival" in file.read_bytes() for file in own.iterdir())
    assert "s02" in exported.report().read_text()
    assert "Scores on" in exported.summary()

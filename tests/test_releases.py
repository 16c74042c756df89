"""What any release has stored opens, predicts and resumes."""

import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import fedkin
from strategies import checkpoint

from support import ROOT

SAVED = sorted(path.parent for path in ROOT.glob("tests/releases/*/*/result.json"))


@pytest.fixture(params=SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def saved(request):
    shutil.copytree(request.param.parent, "release")
    return Path("release", request.param.name)


def expected(saved):
    return json.loads(saved.with_suffix(".json").read_text())


def predicts_as_it_did(run, saved):
    predicted = run.predict(saved.with_name("rows.csv"))[::5].tolist()
    before = expected(saved)["predictions"]
    return predicted == (pytest.approx(before, abs=1e-3) if type(before[0]) is float else before)


def test_each_method_has_a_saved_run():
    assert {path.name for path in SAVED} == {"fmtc", "gtv", "ifca"}


def test_a_saved_run_predicts_reports_and_exports(saved):
    run, rows = fedkin.load(saved), pd.read_csv(saved.with_name("rows.csv"))
    assert predicts_as_it_did(run, saved)
    assert "north" in run.report().read_text("utf-8")
    assert "Run folder" in run.summary()
    assert len(run.history) == run.result["exchanges"] - 1
    assert set(run.scores.index.get_level_values("site")) == set(rows["site"])
    unnamed = rows.drop(columns="site")
    assert run.export("north").predict(unnamed).tolist() == run.predict(rows, "north").tolist()


def test_a_site_can_join_a_saved_run(saved):
    run, rows = fedkin.load(saved), pd.read_csv(saved.with_name("rows.csv"))
    north = rows[rows["site"] == "north"].drop(columns="site")
    if run.result["task"] == "clustering":
        with pytest.raises(fedkin.FedkinError, match="no common model"):
            run.join(north, "twin")
    else:
        assert run.join(north, "twin") == run.groups["north"]


def test_a_saved_checkpoint_resumes(saved):
    Path("out").mkdir()
    Path("out/run.log").touch()
    shutil.copy(saved.with_suffix(".checkpoint"), "out/checkpoint.safetensors")
    rows = {"data.path": saved.with_name("rows.csv")}
    run = fedkin.run(expected(saved)["settings"], rows, out="out", resume=True, quiet=True)
    assert run.result["resumed_at"] > 2
    assert predicts_as_it_did(run, saved)


def test_a_later_versions_checkpoint_is_refused_and_kept(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        checkpoint.write(path := Path("checkpoint.safetensors"), {}, {})
    with pytest.raises(fedkin.FedkinError, match="A later fedkin"):
        checkpoint.read(path)
    assert path.exists()

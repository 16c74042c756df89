"""What any release has stored opens, predicts and resumes."""

import json
import shutil
import warnings
import zlib
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import fedkin
from fedkin.checks.case import weights_of
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import checkpoint, journal, wire
from strategies.shared.averaging.models import Models

from support import ROOT

SAVED = sorted(path.with_suffix("") for path in ROOT.glob("tests/releases/*/*.checkpoint"))
ON_THE_ROWS = {"data.path": "rows.csv", "report": False}
RELEASES = sorted({path.parent for path in SAVED})

#: The checkpoints that are rightly fitted again, by release, with the exchanges that still apply.
#: Every other checkpoint must keep all of its exchanges.
FITTED_AGAIN = {
    # These runs have a linear model, whose intercepts 0.1.0 had in the ridge penalty. Their states
    # belong to another objective, so only the roll call applies (see `Agreement.revised`).
    ("0.1.0", name): 1
    for name in ("auto", "compare", "fedavg", "finetune", "gtv", "local", "oneshot", "sattler")
}
# 0.2.0's mixed model, on which rules grow, had a jitter that acted as a ridge. Under secure sums it
# also had another update of the variances. What came before the first such fit still applies.
FITTED_AGAIN |= {("0.2.0", "trees"): 3, ("0.2.0", "secure"): 3}
# The effects of these were of the wrong rows. They keep the agreement on columns.
FITTED_AGAIN |= {("0.2.0", name): 2 for name in ("count", "mixed", "pooled", "survival")}
# `compare` now estimates its effects beside its search, which tries fewer settings.
FITTED_AGAIN |= {("0.2.0", "compare"): 2}


@pytest.fixture(params=SAVED, ids=lambda path: f"{path.parent.name}-{path.name}")
def saved(request):
    shutil.copytree(request.param.parent, ".", dirs_exist_ok=True)
    return Path(request.param.name)


def expected(saved):
    return json.loads(saved.with_suffix(".json").read_text())


def predicts_as_it_did(run, saved):
    predicted = run.predict("rows.csv")[::5].tolist()
    before = expected(saved)["predictions"]
    return predicted == (pytest.approx(before, abs=1e-3) if type(before[0]) is float else before)


class RecordingGrid(EmbeddedGrid):
    """Notes the number of each exchange that is sent to the sites, apart from the roll call."""

    def __init__(self):
        super().__init__()
        self.sent = []

    def answer(self, sent):
        if sent.metadata.message_type != wire.ROLL_CALL:
            self.sent.append(wire.read_header(sent.content)["stamp"]["exchange"])
        return super().answer(sent)


def resumed(saved, kept):
    """Resume a checkpoint, and check that exactly the exchanges after the first `kept` are made."""
    Path("out").mkdir()
    Path("out/run.log").touch()
    shutil.copy(saved.with_suffix(".checkpoint"), "out/checkpoint.safetensors")
    settings, grid = expected(saved)["settings"] | ON_THE_ROWS, RecordingGrid()
    run = fedkin.run(settings, out="out", resume=True, runtime=grid, quiet=True)
    assert grid.sent == list(range(kept + 1, run.result["exchanges"] + 1)), "exchanges made"
    assert run.result["resumed_at"] == kept
    return run


def unbroken(saved):
    return fedkin.run(expected(saved)["settings"], ON_THE_ROWS, quiet=True)


def stored_exchanges(saved):
    """Count the exchanges in a checkpoint of either format, and the roll call."""
    content = checkpoint.read(saved.with_suffix(".checkpoint"))[1]
    return 1 + sum(len(entry["history"]) for entry in content.get("entries", [content]))


def test_each_released_strategy_has_a_saved_run():
    released = "auto compare fedavg finetune fmtc gtv ifca local network oneshot sattler"
    released += " count ditto fedbn fedem fedprox fedrep mixed pooled secure survival trees"
    assert {*released.split()} <= {path.name for path in SAVED}


@pytest.mark.grid
def test_a_saved_run_predicts_reports_and_exports(saved):
    run, rows = fedkin.load(saved), pd.read_csv(saved.with_name("rows.csv"))
    assert predicts_as_it_did(run, saved)
    assert "north" in run.report().read_text("utf-8")
    assert "Run folder" in run.summary()
    assert len(run.history) == run.result["exchanges"] - 1
    assert set(run.scores.index.get_level_values("site")) == set(rows["site"])
    unnamed = rows.drop(columns="site")
    assert run.export("north").predict(unnamed).tolist() == run.predict(rows, "north").tolist()


def test_a_saved_history_has_no_checksum_and_is_refused_if_it_is_cut_short():
    history = Path(shutil.copytree(SAVED[0], "copy"), "history.csv")
    history.write_bytes(history.read_bytes()[:-200])
    with pytest.raises(fedkin.FedkinError, match=r"history\.csv is damaged"):
        fedkin.load("copy")


def test_a_saved_run_keeps_all_that_its_result_holds(saved):
    written = json.loads((saved / "result.json").read_text("utf-8"))
    written.pop("sha256", None)
    assert (run := fedkin.load(saved)).result == written
    if effects := written.get("effects"):
        with warnings.catch_warnings(action="ignore"):
            assert [*run.effects["term"]] == [row["term"] for row in effects["table"]]


@pytest.mark.grid
def test_a_site_can_join_a_saved_run(saved):
    run, rows = fedkin.load(saved), pd.read_csv(saved.with_name("rows.csv"))
    north = rows[rows["site"] == "north"].drop(columns="site")
    if run.result["task"] == "clustering" or run.result["strategy"] == "local":
        with pytest.raises(fedkin.FedkinError, match="no common model"):
            run.join(north, "twin")
    elif saved.name == "secure":
        assert run.personalise(north, "own", "north").sites == ["north"]
    else:
        assert run.join(north, "twin") == run.groups["north"]


def rounds_as_the_saved_runs_did():
    """Say whether this BLAS adds up a strided dot product as the one that saved them."""
    pairs = np.random.default_rng(0).normal(size=(200, 9, 2)).mT
    return zlib.crc32(np.array([first @ second for first, second in pairs])) == 3771295271


@pytest.mark.long
def test_a_saved_checkpoint_keeps_its_exchanges_in_a_version_with_more_settings(saved, new_setting):
    before, stored = fedkin.load(saved).result, stored_exchanges(saved)
    if before["versions"]["fedkin"] != "0.1.0" and not rounds_as_the_saved_runs_did():
        pytest.skip("a fingerprint has all digits of the columns' means, and these differ here")
    kept = FITTED_AGAIN.get((before["versions"]["fedkin"], saved.name), stored)
    assert stored > 2  # it holds some of the fit, after the roll call and the agreement on columns
    run = resumed(saved, kept)
    if kept < stored:
        np.testing.assert_array_equal(weights_of(run), weights_of(unbroken(saved)))
        assert "from there on it is fitted again" in "".join(run.result["warnings"])
    else:
        assert run.result["warnings"] == before["warnings"]
        # Effects have since had a survey of their own.
        more = bool(before.get("effects"))
        # Held-out sites are now also scored before they adapt, and keep that model until placed.
        held_out = [name for name, site in before["sites"].items() if site.get("held_out")]
        assert run.result["exchanges"] == before["exchanges"] + more + bool(held_out)
        for name in held_out:
            run.join("rows.csv", name, again=True)
        assert predicts_as_it_did(run, saved)


def test_a_changed_fingerprint_is_noticed(monkeypatch):
    """The predictions would not show it, since a run that is fitted again gives the same."""
    shutil.copytree(ROOT / "tests/releases/0.2.0", ".", dirs_exist_ok=True)
    monkeypatch.setattr(journal, "fingerprint", partial(journal.fingerprint, "changed"))
    with pytest.raises(AssertionError, match="exchanges made"):
        resumed(saved := Path("fedavg"), stored_exchanges(saved))


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_saved_export_predicts_as_its_run(release):
    shutil.copytree(release, ".", dirs_exist_ok=True)
    export, rows = fedkin.load("export"), pd.read_csv("rows.csv").drop(columns="site")
    assert export.probabilities(rows).equals(fedkin.load("network").probabilities(rows, "north"))
    assert "the model of &#39;north&#39;" in export.report().read_text("utf-8")


def sharing_nothing(weights, choices, shared=0, copies=Models.copies):
    return copies(weights, choices)


@pytest.mark.long
@pytest.mark.parametrize(
    ("name", "value", "kept", "phase"),
    [
        ("strategies.ifca.server.search._WARM_UP", 7, 8, "average"),
        ("strategies.ifca.server.search.Models.copies", sharing_nothing, 3, "try learning rates"),
        ("strategies.ifca.server.phases.Pruning.name", "thin out", 11, "thin out"),
        ("strategies.ifca.server.method.IFCA.revision", 2, 2, "sketch gradients"),
    ],
)
def test_a_checkpoint_of_another_plan_keeps_what_applies(monkeypatch, name, value, kept, phase):
    shutil.copytree(RELEASES[0], ".", dirs_exist_ok=True)
    monkeypatch.setattr(name, value)
    run = resumed(saved := Path("ifca"), kept)
    np.testing.assert_allclose(weights_of(run), weights_of(unbroken(saved)), atol=1e-5)
    assert f"What came before {phase!r} of ifca is kept" in "".join(run.result["warnings"])


@pytest.mark.parametrize("release", RELEASES, ids=lambda path: path.name)
def test_a_sweep_finds_its_earlier_runs_after_a_setting_is_added(release, new_setting):
    saved = json.loads((release / "sweep.json").read_text())
    assert [*fedkin.sweep(saved["settings"], vary={"seed": [0]}, quiet=True)["run"]] == saved[
        "runs"
    ][:1]


def test_a_later_versions_checkpoint_is_refused_and_kept(monkeypatch):
    with monkeypatch.context() as later:
        later.setattr(checkpoint, "FORMAT", checkpoint.FORMAT + 1)
        checkpoint.write(path := Path("checkpoint.safetensors"), {}, {})
    with pytest.raises(fedkin.FedkinError, match="A later fedkin"):
        checkpoint.read(path)
    assert path.exists()

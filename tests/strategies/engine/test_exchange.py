"""Faults between server and sites, and what a run keeps when it fails."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from flwr.app import Message

import fedkin
from base.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.checks.grids import FaultyGrid, StoppedError, StoppingGrid, silence
from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import Part, wire
from strategies.engine.replies import gather

from support import as_file, crash, regressions


def settings_in(folder):
    frame = regressions(np.random.default_rng(0).normal(size=(4, 3)))
    return as_file(frame, folder / "sites.csv") | {
        "strategy": "fedavg",
        "rounds": 4,
        "train.lr": 0.1,
    }


@pytest.fixture
def settings(tmp_path):
    return settings_in(tmp_path)


@pytest.fixture(scope="module")
def absent(tmp_path_factory):
    """Return the run in which 's02' is silent in round 2."""
    folder, grid = tmp_path_factory.mktemp("absent"), FaultyGrid(4, "s02", {2}, silence)
    return fedkin.run(settings_in(folder), out=folder / "run", runtime=grid, quiet=True)


def tampering(change):
    def fault(sent, reply):
        batch, stamp = wire.unpack_batch(reply.content)
        return Message(wire.pack_batch(batch, change(batch, stamp) or stamp), reply_to=sent)

    return fault


@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        (crash, "MemoryError: out of memory"),
        (tampering(lambda b, _: b.sums.update({"head.0": np.full(3, np.nan)})), "is not finite"),
        (tampering(lambda b, _: b.sums.update({"head.0": np.ones(2)})), "has the shape (2,)"),
        (tampering(lambda b, _: b.notes.__setitem__(0, {"x": np.nan})), "note is not finite"),
        (tampering(lambda b, _: b.sums.update({"head.0": np.array([*"abc"])})), "is malformed"),
        (lambda sent, _: Message(wire.pack({}), reply_to=sent), "is malformed"),
        (tampering(lambda b, _: b.own.clear()), "sent the arrays []"),
        (tampering(lambda b, _: b.sites.append("s00")), "other sites"),
        (tampering(lambda _, stamp: wire.Stamp(stamp.exchange - 1, 1)), "round 1 (exchange 3)"),
    ],
)
def test_a_bad_reply_counts_as_none(settings, run, absent, fault, reason):
    rejected = run(settings, grid=FaultyGrid(4, "s02", {2}, fault))
    np.testing.assert_array_equal(weights_of(rejected), weights_of(absent))
    (warning,) = rejected.result["warnings"]
    assert "round 2" in warning
    assert "'s02'" in warning
    assert reason in warning


def test_a_node_keeps_a_bad_part_out_of_its_sum():
    values = {"a": 2.0**24, "b": np.inf, "c": 1}
    parts = [(site, Part(sums={"w": np.float32([value])})) for site, value in values.items()]
    batch = gather(parts, own={}, sums={"w": (1,)})
    assert (batch.sites, list(batch.rejected)) == (["a", "c"], ["b"])
    assert batch.sums["w"].tolist() == [2**24 + 1]  # which float32 cannot hold


def test_below_the_quorum_the_run_fails_and_can_resume(settings, run):
    settings |= {"federation.quorum": 0.8}
    with pytest.raises(FedkinError, match=r"'s02'.*needs 4 of 4 sites.*resume=true"):
        run(settings, out="out", grid=FaultyGrid(4, "s02", {3}, silence))
    resumed = run(settings, out="out", resume=True, grid=EmbeddedGrid(4))
    unbroken = run(settings, grid=EmbeddedGrid(4))
    np.testing.assert_array_equal(weights_of(resumed), weights_of(unbroken))


def test_participation_samples_new_sites_each_round(settings, run):
    asked = []

    class Watching(EmbeddedGrid):
        def send_and_receive(self, messages, *, timeout=None):
            asked.append(tuple(wire.read_header(messages[0].content).get("sites", ())))
            return super().send_and_receive(messages)

    saved = run(settings, participation=0.5, grid=Watching())
    assert pd.read_csv(saved.path / "history.csv")["sites"].tolist() == [4, 2, 2, 2, 2, 4]
    assert len(set(asked[2:6])) > 1


def test_the_roll_call_waits_for_late_nodes(settings, run):
    class Slow(EmbeddedGrid):
        polls = 0

        def get_node_ids(self):
            self.polls += 1
            return super().get_node_ids()[: self.polls - 1]

    assert len(run(settings, grid=Slow(nodes=3)).sites) == 4


def test_the_roll_call_ends_at_the_deadline(settings, run):
    class Short(EmbeddedGrid):
        def get_node_ids(self):
            return super().get_node_ids()[:1]

    with pytest.raises(FedkinError, match="Only 2 sites, on 1 of 2 nodes"):
        run(settings, {"federation.deadline": 0.5}, grid=Short(nodes=2))


@pytest.mark.parametrize(("seconds", "saved"), [(0, True), (3600, False)])
def test_checkpoints_are_written_by_elapsed_time(settings, run, seconds, saved):
    seen = []

    class Watching(EmbeddedGrid):
        def send_and_receive(self, messages, *, timeout=None):
            seen.append(Path("out/checkpoint.safetensors").exists())
            return super().send_and_receive(messages)

    run(settings, {"checkpoint-seconds": seconds}, out="out", grid=Watching())
    assert seen == [False, False] + [saved] * 5
    assert not Path("out/checkpoint.safetensors").exists()


def test_a_resume_refuses_other_settings_or_data_and_loses_nothing(settings, run):
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(4))
    with pytest.raises(FedkinError, match="'seed' changed"):
        run(settings, out="out", resume=True, seed=1)
    original = settings["data.path"].read_text()
    settings["data.path"].write_text(original + "1,2,3,s01\n")
    with pytest.raises(FedkinError, match="'the data of s01' changed"):
        run(settings, out="out", resume=True)
    settings["data.path"].write_text(original)
    assert run(settings, out="out", resume=True).result["resumed_at"] == 4


def test_a_run_folder_is_never_overwritten(settings, run):
    run(settings, out="out")
    Path("mine").mkdir()
    Path("mine/result.json").write_text(json.dumps({"mine": True}))
    before = {path: path.read_bytes() for path in Path().glob("*/*")}

    for out, resume in [("out", False), ("mine", False), ("mine", True), ("sites.csv", True)]:
        with pytest.raises(FedkinError, match="already exists"):
            run(settings, out=out, resume=resume)
    with pytest.raises(FedkinError, match="cannot be"):
        run(settings, out="out", seed="x")
    run(settings, out="out", resume=True, grid=StoppingGrid(0))
    assert {path: path.read_bytes() for path in Path().glob("*/*")} == before

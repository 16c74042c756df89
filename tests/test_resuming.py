"""A run that is killed, interrupted or short of disk loses nothing that it has saved."""

import errno
import os
import shlex
import signal
import subprocess
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from data.errors import FedkinError
from fedkin.checks.case import weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid
from server_app.folder import RunFolder
from strategies import checkpoint

from support import BIN, as_file, command, regressions, wait_until

LATEST, BEFORE = Path("out/checkpoint.safetensors"), Path("out/checkpoint-before.safetensors")


@pytest.fixture
def settings():
    frame = regressions([[1, 2, 3], [3, 2, 1]] * 3, noise=0.5)
    return as_file(frame) | {"strategy": "ifca", "rounds": 8, "checkpoint-seconds": 0}


def saved_since(stamp):
    try:
        return LATEST.stat().st_mtime_ns != stamp and LATEST.stat().st_mtime_ns
    except FileNotFoundError:
        return False


@pytest.mark.parametrize("strategy", ["auto", "fmtc"])
def test_a_search_that_is_killed_again_and_again_gives_the_unbroken_models(settings, run, strategy):
    settings |= {"strategy": strategy}
    words = [
        BIN / "fedkin",
        "run",
        "out=out",
        "--resume",
        *(f"{k}={v}" for k, v in settings.items()),
    ]
    stamp, kills = None, 0
    for delay in np.random.default_rng(0).uniform(0, 0.1, size=3):
        with subprocess.Popen(words, stderr=subprocess.DEVNULL, stdout=subprocess.DEVNULL) as one:
            wait_until(lambda: saved_since(stamp) or one.poll() is not None, pause=0.002)  # noqa: B023
            try:
                one.wait(delay)
            except subprocess.TimeoutExpired:
                one.kill()
        stamp, kills = saved_since(None), kills + (one.returncode == -signal.SIGKILL)
    assert command(*words).returncode == 0
    assert kills
    np.testing.assert_array_equal(weights_of(fedkin.load("out")), weights_of(run(settings)))
    assert not list(Path("out").glob("checkpoint*"))


@pytest.mark.parametrize(
    ("torn", "resumed_at"), [([LATEST], 5), ([BEFORE], 6), ([LATEST, BEFORE], None)]
)
def test_a_torn_checkpoint_falls_back_to_the_one_before(settings, run, torn, resumed_at):
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(6))
    for path in torn:
        path.write_bytes(path.read_bytes()[:-40])
    resumed = run(settings, out="out", resume=True)
    assert resumed.result["resumed_at"] == resumed_at
    assert ("is damaged" in Path("out/run.log").read_text()) == (LATEST in torn)
    np.testing.assert_array_equal(weights_of(resumed), weights_of(run(settings)))


@given(place=st.floats(0, 1, exclude_max=True), bit=st.integers(0, 7), cut=st.booleans())
def test_no_damage_to_a_checkpoint_goes_unseen(tmp_path_factory, place, bit, cut):
    path = tmp_path_factory.mktemp("saved") / "checkpoint.safetensors"
    for number in 1, 2:
        checkpoint.write(path, {"w": np.full((2, 3), number / 3), "n": np.array(7)}, {"at": number})
    content = bytearray(path.read_bytes())
    content[at := int(place * len(content))] ^= 1 << bit
    path.write_bytes(content[:at] if cut else content)
    arrays, rest = checkpoint.read(path)
    assert arrays["w"].tolist() == [[rest["at"] / 3] * 3] * 2
    assert (arrays["n"].shape, arrays["n"]) == ((), 7)


def test_a_full_disk_loses_nothing_that_was_saved(settings, run, cli, monkeypatch):
    writes = iter(range(4))

    def filling(file):
        if next(writes, None) is None:
            raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as full:
        full.setattr(os, "fsync", filling)
        error, _ = cli("run", "out=out", *(f"{key}={value}" for key, value in settings.items()))
    assert "No space left on device" in error
    assert cli(*shlex.split(error.splitlines()[-1])[1:])[0] == 0
    assert fedkin.load("out").result["resumed_at"] == 5
    np.testing.assert_array_equal(weights_of(fedkin.load("out")), weights_of(run(settings)))


def test_a_changed_edge_file_is_refused_and_a_moved_one_is_not(settings, run):
    Path("edges.csv").write_text("source,target\ns00,s02\ns01,s03\n")
    settings |= {"strategy": "gtv", "gtv.graph": "edges.csv", "out": "out"}
    with pytest.raises(StoppedError):
        run(settings, grid=StoppingGrid(4))
    Path("edges.csv").rename("moved.csv")
    Path("edges.csv").write_text("source,target\ns00,s01\n")
    with pytest.raises(FedkinError, match=r"'gtv\.graph' changed"):
        run(settings, resume=True)
    assert run(settings, {"gtv.graph": "moved.csv"}, resume=True).result["resumed_at"] == 4


def test_two_attempts_never_share_a_folder(settings, run):
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(4))
    with RunFolder(Path("out")).locked(), pytest.raises(FedkinError, match="still going on"):
        run(settings, out="out", resume=True)
    assert run(settings, out="out", resume=True).result["resumed_at"] == 4

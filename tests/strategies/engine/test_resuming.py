"""A run that is killed, interrupted or short of disk loses nothing that it has saved."""

import errno
import os
import shlex
import signal
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fedkin
from base.errors import FedkinError
from fedkin.checks.case import stored, weights_of
from fedkin.checks.grids import StoppedError, StoppingGrid
from server_app.run_folder.folder import RunFolder
from strategies.engine import checkpoint
from strategies.engine.fingerprint import fingerprint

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


@pytest.mark.slow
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


def test_a_setting_that_a_checkpoint_lacks_counts_as_its_default(settings, run, request):
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(6))
    later = request.getfixturevalue("new_setting")
    later["novelty"] = 2
    with pytest.raises(FedkinError, match="'novelty' changed"):
        run(settings, out="out", resume=True)
    later["novelty"] = 1
    assert run(settings, out="out", resume=True).result["resumed_at"] == 6


@fedkin.step
def mean_target(job, site, given):
    return fedkin.Part({"mean": site.fitting.y.mean()})


class Scale(fedkin.Phase):
    """Phases of this class differ in nothing that their requests show."""

    def __init__(self, job, factor):
        super().__init__(job, rounds=2)
        self.factor = factor

    def request(self, state):
        return fedkin.Request(mean_target, own={"mean": ()})

    def update(self, state, replies):
        return fedkin.State({"value": self.factor * abs(replies.own["mean"]).sum()})


class Shift(Scale):
    def update(self, state, replies):
        return fedkin.State({"value": self.factor + abs(replies.own["mean"]).sum()})


class Sampled(Scale):
    def request(self, state):
        return replace(super().request(state), attendance="sample")


def chain(*links):
    class Chain(fedkin.Method):
        def fit(self):
            value = 0
            for kind, factor in links:
                value = 2 * value + (yield kind(self.job, factor))["value"]
            weights = fedkin.common(self.job, np.full(self.job.model.size, value))
            return fedkin.Fit(self.job.model, weights, 1, True)

    return Chain


A, B, C = (Scale, 1.0), (Scale, 2.0), (Scale, 3.0)


@pytest.mark.grid
@pytest.mark.parametrize(
    ("links", "kept", "warned"),
    [
        ((A, B, C), 3, False),
        ((A, B, C, A), 3, False),
        ((A, C, B, C), 1, True),
        ((B, C), 0, True),
        ((A, B), 2, True),
        ((A, B, (Scale, 3.001)), 2, True),
        ((A, (Shift, 2.0), C), 1, True),
        ((A, (Sampled, 2.0), C), 1, True),
    ],
)
def test_a_changed_plan_keeps_the_phases_before_the_change(settings, run, links, kept, warned):
    with pytest.raises(StoppedError):
        run(settings, strategy=chain(A, B, C), out="out", grid=StoppingGrid(8))
    resumed = run(settings, strategy=chain(*links), out="out", resume=True)
    unbroken = run(settings, strategy=chain(*links))
    assert stored(resumed) == stored(unbroken)
    assert resumed.result["resumed_at"] == 2 + 2 * kept
    assert any("fitted again" in warning for warning in resumed.result["warnings"]) == warned


def test_a_changed_fit_does_not_cost_the_others_theirs(settings, run, monkeypatch):
    settings |= {"strategy": "fedavg", "baselines": "ifca"}
    unbroken = run(settings)
    fits = unbroken.history["strategy"].value_counts()
    with pytest.raises(StoppedError):
        run(settings, out="out", grid=StoppingGrid(unbroken.result["exchanges"] - 1))
    monkeypatch.setattr(fedkin.FedAvg, "revision", 2)
    with pytest.raises(StoppedError):  # what has not been reached again must outlast this
        run(settings, out="out", resume=True, grid=StoppingGrid(2))
    resumed = run(settings, out="out", resume=True)
    assert resumed.result["resumed_at"] == 2 + 1 + fits["ifca"] - 1
    assert stored(resumed) == stored(unbroken)
    assert resumed.result["baselines"] == unbroken.result["baselines"]


@given(
    st.lists(st.floats(1, 9).map(lambda x: round(x, 3)), min_size=1, max_size=5), st.integers(0, 4)
)
def test_a_fingerprint_sees_any_entry_but_not_rounding(values, place):
    array = np.array([*values, 10, 0])
    changed = array + 1e-5 * (np.arange(len(array)) == place % len(values))
    assert fingerprint(array) == fingerprint(array * (1 + 2e-16) - 1e-17) != fingerprint(changed)
    assert fingerprint(array) not in (fingerprint(2 * array), fingerprint(array[None]))


def test_resuming_a_completed_run_says_what_differs(settings, run, cli):
    Path("edges.csv").write_text("source,target\ns00,s02\n")
    settings |= {"strategy": "gtv", "gtv.graph": "edges.csv", "gtv.alpha": 1, "out": "out"}
    before = stored(run(settings))

    def again(*more):
        return cli("run", "--resume", *(f"{key}={x}" for key, x in settings.items()), *more)

    assert again("federation.quorum=1")[0] == 0
    error, printed = again("strategy=local", "seed=1")
    assert "'seed', 'strategy' changed since it began (seed was '0', strategy was 'gtv')" in error
    assert not printed
    Path("more.csv").write_text(settings["data.path"].read_text() + "1,2,3,s01\n1,2,3,new\n")
    assert "'the data of new', 'the data of s01' changed" in again("data.path=more.csv")[0]
    with pytest.raises(FedkinError, match="'the data of new'"):  # as under plain `flwr run`
        run(settings, {"data.path": "more.csv"}, resume=True)
    Path("edges.csv").write_text("source,target\ns00,s01\n")
    assert "'gtv.graph' changed" in again()[0]
    assert stored(fedkin.load("out")) == before


def test_a_completed_run_whose_data_is_out_of_reach_says_so(settings, run, capsys):
    run(settings, out="out")
    settings["data.path"].unlink()
    assert fedkin.run(settings, out="out", resume=True).sites
    assert "data has changed since is not known" in capsys.readouterr().err

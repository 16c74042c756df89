"""A kit's node: its processes, its pace, and what it relies on in Flower."""

import inspect
import os
import signal
import subprocess
from contextlib import closing, nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from flwr.supercore.inflatable import inflatable_utils
from flwr.superlink.grid import http_grid
from flwr.supernode import start_client_internal as loop
from flwr.supernode.cli import flower_supernode

from fedkin.deploy import node, supernode, workers
from fedkin.deploy.writing import Deployment
from server_app import flower_private
from server_app.flower_private import Task
from strategies.engine import pace

from support import wait_until


def note_process(token):
    Path(f"{token}.part").write_text(str(os.getpid()))
    Path(f"{token}.part").replace(token)
    return "fails" not in Path(token).name


@pytest.fixture
def give(tmp_path):
    """Hand a task over, and return the process that carried it out."""

    def give(key, name="task"):
        pool.give(key, str(note := tmp_path / name))
        wait_until(note.exists, pause=0.01)
        process = int(note.read_text())
        note.unlink()
        pool.retire()
        return process

    with closing(pool := workers.Workers(note_process, "pathlib")):
        yield give


def test_a_key_keeps_its_process_until_that_fails_dies_or_hangs(give, monkeypatch):
    first, other = give("a"), give("b")
    assert first != other
    assert (give("a"), give("b"), give("a", "fails")) == (first, other, first)
    second = give("a")
    assert second != first
    os.kill(second, signal.SIGKILL)
    wait_until(lambda: not psutil.pid_exists(second), pause=0.01)
    third = give("a")
    assert third != second
    monkeypatch.setattr(workers, "_FINISH_SECONDS", 0.1)
    os.mkfifo("stuck.part")  # writing to it blocks
    with closing(pool := workers.Workers(note_process, "pathlib")):
        pool.give("a", str(Path("stuck").absolute()))
        pool.give("a", str(Path("next").absolute()))
        wait_until(Path("next").exists, pause=0.01)
    assert psutil.pid_exists(third)


def test_processes_end_when_they_are_too_many_or_idle(give, monkeypatch):
    monkeypatch.setattr(workers, "_MOST", 2)
    a, b, _, c = map(give, "abac")
    assert [*map(psutil.pid_exists, (a, b, c))] == [True, False, True]
    monkeypatch.setattr(workers, "_IDLE_SECONDS", 0)
    give("c")
    assert not psutil.pid_exists(a)


def test_another_bundle_or_a_withdrawn_approval_gets_another_process(monkeypatch):
    (deployment := Deployment(Path("kits"))).create(["localhost"], 8443, ["basel"])
    kit, keys = deployment.site("basel"), []
    (approval := kit.state / "approved/0123.py").parent.mkdir()
    approval.touch()

    def acquire():
        if len(keys) == 3:
            approval.unlink()
        return Task("token", "aaba"[len(keys)])

    monkeypatch.setattr(workers.Workers, "give", lambda _, key, token: keys.append(key))
    tasks = SimpleNamespace(acquiring=lambda: nullcontext(acquire))
    node.serve(kit, SimpleNamespace(poll=lambda: 0 if len(keys) == 4 else None), tasks)
    assert [keys.index(key) for key in keys] == [0, 0, 2, 3]


@pytest.fixture
def slept(monkeypatch):
    """Pauses, on a clock that only they move."""
    pauses = []
    clock = SimpleNamespace(monotonic=lambda: sum(pauses), sleep=pauses.append)
    for module in pace, supernode:
        monkeypatch.setattr(module, "time", clock)
    return pauses


def test_a_node_polls_often_after_a_reply_and_as_flowers_does_when_idle(slept):
    clock = supernode.Clock()
    for seconds in [3] * 60 + [0.5, 3]:
        clock.sleep(seconds)
    assert slept[:60] == sorted(slept[:60])
    assert (slept[0], slept[59], slept[61]) == (0.25, 3, 0.25)


def test_a_slow_superlink_is_polled_less(slept):
    polls = pace.Pace(0.1, 3)
    slept += [polls.pause(), 0.5]
    assert polls.pause() == pytest.approx(1)


def test_flowers_loop_still_sleeps_by_the_clock_that_it_is_given(monkeypatch):
    """If this fails after an upgrade, nodes still work, at Flower's own pace."""

    class EnoughError(Exception):
        pass

    def sleep(seconds):
        asked.append(seconds)
        if len(asked) == 2:
            raise EnoughError

    asked, runs = [], [7, None]
    monkeypatch.setattr(loop, "time", loop.time)
    monkeypatch.setattr(loop, "register_signal_handlers", lambda **_: None)
    monkeypatch.setattr(loop, "_init_connection", lambda **_: nullcontext([1] * 8))
    monkeypatch.setattr(loop, "_pull_and_store_message", lambda **_: runs.pop())
    monkeypatch.setattr(subprocess, "Popen", None)  # it must start no executor of its own
    monkeypatch.setattr(flower_private, "retry_pulls_sooner", lambda: None)
    server = SimpleNamespace(), SimpleNamespace()
    cli = inspect.getmodule(flower_supernode)
    monkeypatch.setattr(cli, "_start_supernode_http_api", lambda *_: server)
    for name in "add_exit_handler", "event", "warn_if_flwr_update_available":
        monkeypatch.setattr(cli, name, lambda *_, **__: None)
    words = [
        "node",
        "--insecure",
        "--isolation",
        "process",
    ]
    monkeypatch.setattr("sys.argv", words)
    with pytest.raises(EnoughError):
        flower_private.run_supernode(SimpleNamespace(sleep=sleep))
    assert asked == [3, 0.5]


def test_flower_still_takes_its_wait_for_a_messages_parts_from_that_default():
    flower_private.retry_pulls_sooner()
    wait = inspect.signature(inflatable_utils.pull_objects).parameters["initial_backoff"]
    assert wait.default == flower_private._RETRY_SECONDS
    for caller in loop, http_grid:
        assert caller.pull_objects is inflatable_utils.pull_objects
        assert "initial_backoff" not in inspect.getsource(caller)

"""A kit's node: its processes, its pace, and what it relies on in Flower."""

import inspect
import os
import signal
import subprocess
from contextlib import nullcontext
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from flwr.supercore.inflatable import inflatable_utils
from flwr.superlink.grid import http_grid
from flwr.supernode import start_client_internal as loop
from flwr.supernode.cli import flower_supernode

from fedkin.deploy import node, supernode, worker
from fedkin.deploy.writing import Deployment
from server_app import flower_private
from server_app.flower_private import Task
from strategies.engine import pace

from support import wait_until


def note_process(answer, token):
    Path(f"{token}.part").write_text(str(os.getpid()))
    Path(f"{token}.part").replace(token)
    return "fails" not in Path(token).name


@pytest.fixture
def kit():
    (deployment := Deployment(Path("kits"))).create(["localhost"], 8443, ["basel"])
    return deployment.site("basel")


def serve(kit, script):
    """Serve a node whose every poll takes the script's next task, until the script ends."""
    ended = []

    def acquire():
        return next(script, None) or ended.append(0)

    tasks = SimpleNamespace(acquiring=lambda: nullcontext(acquire), carry_out=note_process)
    node.serve(kit, tasks, SimpleNamespace(poll=lambda: 0 if ended else None))


def given(bundle, name="task"):
    """Hand a task over, and return the process that carried it out."""
    yield Task(str(note := Path(name).absolute()), bundle)
    wait_until(note.exists, pause=0.01)
    process = int(note.read_text())
    note.unlink()
    return process


def test_a_process_stays_until_it_fails_dies_or_hangs(kit, monkeypatch):
    def script():
        first = yield from given("a")
        assert (yield from given("a")) == (yield from given("a", "fails")) == first
        second = yield from given("a")
        assert second != first
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(second), pause=0.01)
        third = yield from given("a")
        assert third != second
        os.mkfifo("stuck.part")  # writing to it blocks
        yield Task(str(Path("stuck").absolute()), "a")
        monkeypatch.setattr(worker, "_FINISH_SECONDS", 0.1)
        processes.extend([third, (yield from given("a"))])

    processes = []
    serve(kit, script())
    assert len(set(processes)) == 2
    assert not any(map(psutil.pid_exists, processes))


def test_an_idle_process_ends_and_the_next_task_gets_another(monkeypatch):
    note = Path("task").absolute()
    idle = worker.Worker(partial(note_process, None), "a", str(note))
    wait_until(note.exists, pause=0.01)
    idle.end_if_idle()
    process = int(note.read_text())
    assert psutil.pid_exists(process)
    monkeypatch.setattr(worker, "_IDLE_SECONDS", 0)
    wait_until(lambda: idle.end_if_idle() or not psutil.pid_exists(process), pause=0.01)
    assert not idle.take("a", str(note))


def test_another_bundle_or_a_withdrawn_approval_gets_another_process(kit):
    def script():
        for bundle in "aab":
            processes.append((yield from given(bundle)))
        approval.unlink()
        processes.append((yield from given("b")))
        assert [*map(psutil.pid_exists, processes)] == [False, False, False, True]

    (approval := kit.state / "approved/0123.py").parent.mkdir()
    approval.touch()
    processes = []
    serve(kit, script())
    assert [processes.index(process) for process in processes] == [0, 0, 2, 3]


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

"""A kit's node: its processes, its pace, and what it relies on in Flower."""

import ctypes
import inspect
import os
import re
import signal
import subprocess
import threading
import time
from contextlib import nullcontext
from pathlib import Path
from types import SimpleNamespace

import psutil
import pytest
from flwr.app import Message, RecordDict
from flwr.supercore.constant import TaskType
from flwr.supercore.inflatable import inflatable_utils
from flwr.supercore.object_store.in_memory_object_store import InMemoryObjectStore
from flwr.supercore.run import RunNotRunningException
from flwr.superlink.grid import http_grid
from flwr.supernode import start_client_internal as loop
from flwr.supernode.cli import flower_supernode
from flwr.supernode.nodestate.in_memory_nodestate import InMemoryNodeState

from client_app.privacy import records
from fedkin.deploy import node, supernode, worker
from fedkin.deploy.writing import Deployment
from server_app import flower_private
from server_app.flower_private import Task, assume_identity, set_message_id
from strategies.engine import pace

from support import wait_until

NOTHING = object()


def note_process(answer, token):
    if token.endswith("hangs"):
        answer.keywords["tell"]("a long step")
        with records.opened(SimpleNamespace(state=Path(token).parent)) as ledger:
            records.settled(ledger, "unsent", bytes(10**7))  # too large to stay in memory
            note_process(answer, token.removesuffix("hangs"))
            ctypes.PyDLL(None).sleep(600)  # which lets no other thread run
    Path(f"{token}.part").write_text(str(os.getpid()))
    Path(f"{token}.part").replace(token)
    return "fails" not in Path(token).name


def note_only(token, tell):
    return note_process(None, token)


@pytest.fixture
def kit():
    (deployment := Deployment(Path("kits"))).create(["localhost"], 8443, ["basel"])
    return deployment.site("basel")


class Queue(SimpleNamespace):
    carry_out = staticmethod(note_process)

    def __reduce__(self):  # a worker needs no more
        return Queue, ()


def serve(kit, script, report=lambda token, failure: False):
    """Serve a node whose every poll takes the script's next task, until the script ends."""
    ended = []

    def acquire():
        task = next(script, None) or ended.append(0)
        return None if task is NOTHING else task

    tasks = Queue(acquiring=lambda: nullcontext(acquire), report=report)
    node.serve(kit, tasks, SimpleNamespace(poll=lambda: 0 if ended else None))


def given(bundle, name="task"):
    """Hand a task over, and return the process that carried it out."""
    yield Task(str(note := Path(name).absolute()), 7, bundle)
    wait_until(note.exists, pause=0.01)
    process = int(note.read_text())
    note.unlink()
    return process


@pytest.mark.long
def test_a_process_stays_until_it_fails_or_dies(kit):
    def script():
        first = yield from given("a")
        assert (yield from given("a")) == (yield from given("a", "fails")) == first
        second = yield from given("a")
        assert second != first
        os.kill(second, signal.SIGKILL)
        wait_until(lambda: not psutil.pid_exists(second), pause=0.01)
        third = yield from given("a")
        assert third != second
        processes.extend([first, second, third])

    processes = []
    serve(kit, script())
    assert len(set(processes)) == 3
    assert not any(map(psutil.pid_exists, processes))


@pytest.mark.long
@pytest.mark.parametrize("cause", ["the run no longer waits", "its worker ended with code -9"])
def test_a_long_task_has_a_heartbeat_until_it_is_dropped_or_its_worker_dies(
    kit, monkeypatch, cause
):
    def report(token, failure):
        reports.append(failure)
        return wanted and not failure

    def polls_until(condition):
        end = time.monotonic() + 60
        while not condition():
            assert time.monotonic() < end
            yield NOTHING

    def script():
        nonlocal wanted
        yield Task(f"{(note := Path('task').absolute())}hangs", 7, "a")
        yield from polls_until(note.exists)
        reports.clear()
        yield from polls_until(lambda: len(reports) > 2)
        assert re.fullmatch(r"busy with run 7, .* a long step \d+ s ago", node.busy_with(kit))
        process, wanted = int(note.read_text()), "-9" in cause
        if wanted:
            os.kill(process, signal.SIGKILL)
        yield from polls_until(lambda: not node.busy_with(kit))
        assert not psutil.pid_exists(process)
        assert (cause in reports[-1]) == wanted
        assert (yield from given("a", "next")) != process

    for name in "_BEAT_SECONDS", "_FINISH_SECONDS":
        monkeypatch.setattr(node, name, 0.01)
    reports, wanted, owner = [], True, SimpleNamespace(state=Path.cwd())
    with records.opened(owner) as ledger:
        records.settled(ledger, "kept", b"whole")
    serve(kit, script(), report)
    assert f"asked for a long step: dropped, {cause}" in (kit.state / "log.txt").read_text()
    with records.opened(owner) as ledger:
        assert ledger.execute("PRAGMA integrity_check").fetchall() == [("ok",)]
        assert ledger.execute("SELECT * FROM facts").fetchall() == [("kept", b"whole")]


def test_a_node_that_was_killed_is_not_busy_for_ever(kit):
    (note := kit.state / "busy.txt").write_text("busy")
    assert node.busy_with(kit) == "busy"
    os.utime(note, (0, time.time() - 60))
    assert not node.busy_with(kit)


@pytest.mark.parametrize(
    ("event", "reason"),
    [
        ("stop", "the run has ended"),
        ("expiry", "federation.deadline"),
        ("expiry while the SuperLink is down", "federation.deadline"),
        ("failure", "no memory"),
    ],
)
def test_a_supernode_answers_for_a_task_that_will_not_complete(monkeypatch, event, reason):
    def get_run():
        if event == "stop":
            raise RunNotRunningException
        if "down" in event:
            over.wait()

    def sleep(seconds):
        time.sleep(0.01)
        if event == "failure":  # in the middle of its reply
            set_message_id(half := Message(RecordDict(), reply_to=sent), "half")
            state.store_message(half)
            state.finish_task(task, "failed", "no memory")

    monkeypatch.setattr(flower_private, "_ASK_SECONDS", 0)
    assume_identity(7)
    state, over = InMemoryNodeState(InMemoryObjectStore()), threading.Event()
    sent = Message(RecordDict(), 5, "train", ttl=0.2 if "expiry" in event else 60)
    set_message_id(sent, sent.object_id)
    state.store_message(sent)
    state.claim_task(task := state.create_task(TaskType.CLIENT_APP, 7))
    flower_private._await_reply(state, get_run, sleep)
    over.set()
    (reply,) = state.get_messages_legacy(is_reply=True)
    assert reason in reply.error.reason
    assert state.object_store.get(reply.metadata.message_id)
    assert not state.acknowledge_task_heartbeat(task)


@pytest.mark.long
def test_an_idle_process_ends_and_the_next_task_gets_another(monkeypatch):
    note = Path("task").absolute()
    idle = worker.Worker(note_only, "a", task := Task(str(note), 7, "a"))
    wait_until(note.exists, pause=0.01)
    idle.end_if_idle()
    process = int(note.read_text())
    assert psutil.pid_exists(process)
    monkeypatch.setattr(worker, "_IDLE_SECONDS", 0)
    wait_until(lambda: idle.end_if_idle() or not psutil.pid_exists(process), pause=0.01)
    assert not idle.take("a", task)


@pytest.mark.long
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
        if len(asked) == 3:
            raise EnoughError

    asked, runs = [], [7, None]
    monkeypatch.setattr(loop, "time", loop.time)
    monkeypatch.setattr(loop, "register_signal_handlers", lambda **_: None)
    monkeypatch.setattr(loop, "_init_connection", lambda **_: nullcontext([print] * 8))
    monkeypatch.setattr(loop, "_pull_and_store_message", lambda **_: runs.pop())
    monkeypatch.setattr(flower_private, "_await_reply", lambda *_: asked.append("awaited"))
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
    assert asked == [3, "awaited", 0.5]


def test_flower_still_takes_its_wait_for_a_messages_parts_from_that_default():
    flower_private.retry_pulls_sooner()
    wait = inspect.signature(inflatable_utils.pull_objects).parameters["initial_backoff"]
    assert wait.default == flower_private._RETRY_SECONDS
    for caller in loop, http_grid:
        assert caller.pull_objects is inflatable_utils.pull_objects
        assert "initial_backoff" not in inspect.getsource(caller)

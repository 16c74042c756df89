"""A node that runs only approved code. It takes the place of Flower's own executor.

Flower's would install each run's bundle and import it. The SuperNode is started without one, so if
this process fails, nothing runs at all.
"""

import signal
import subprocess
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path

from flwr.app import Context, Message

from base import plugins
from base.errors import FedkinError, UnreachableError, printable
from base.files import write_whole
from client_app.exit import reply
from client_app.owner import Owner
from client_app.privacy import log
from fedkin.deploy.approving import Approvals
from fedkin.deploy.kits import SiteKit
from fedkin.deploy.worker import Worker
from server_app.flower_private import Tasks
from strategies.engine import wire
from strategies.engine.pace import Pace

_POLL_SECONDS = 0.08, 0.25
#: How often a task that lasts is looked after, and when a note that the node is busy is stale.
_BEAT_SECONDS, _STALE_SECONDS = 2.0, 30.0
#: A worker finishes its task a moment before it says that it is free.
_FINISH_SECONDS = 2.0
_BUSY = "busy.txt"
#: The most characters that describe a task, which may name thousands of columns.
_LONGEST = 300


def serve(kit: SiteKit, tasks: Tasks, supernode: subprocess.Popen[bytes]) -> None:
    """Hand each of the SuperNode's messages to a worker process, until the SuperNode ends.

    Messages share a process only if they have the same bundle, under the same approvals. So
    nothing that a file has left in memory outlives its approval, or meets another run's files.
    """
    approvals, pace = Approvals(kit.state, kit.settings.site), Pace(*_POLL_SECONDS)
    worker, due = None, 0.0
    try:
        with tasks.acquiring() as acquire:
            while supernode.poll() is None:
                with suppress(UnreachableError):  # it is still starting
                    if (task := acquire()) or time.monotonic() > due:
                        _show(kit, _attend(kit, tasks, worker) if worker else "")
                        due = time.monotonic() + _BEAT_SECONDS
                    if task:
                        key = task.bundle, approvals.approved()
                        if not (worker and worker.take(key, task)):
                            worker = Worker(partial(_work, kit, tasks), key, task)
                        pace = Pace(*_POLL_SECONDS)
                if worker:
                    worker.end_if_idle()
                time.sleep(pace.pause())
    finally:
        if worker:
            worker.end()
        _show(kit, "")


def busy_with(kit: SiteKit) -> str:
    """Say what the kit's node is working on, if that has taken more than a moment."""
    with suppress(OSError):
        if time.time() - (note := kit.state / _BUSY).stat().st_mtime < _STALE_SECONDS:
            return note.read_text("utf-8")
    return ""


def _show(kit: SiteKit, work: str) -> None:
    with suppress(FedkinError, OSError):  # a full disk must not stop the node
        if work:
            write_whole(kit.state / _BUSY, printable(work).encode())
        else:
            (kit.state / _BUSY).unlink()


def _attend(kit: SiteKit, tasks: Tasks, worker: Worker) -> str:
    """Keep the worker's task alive and describe it, or end the worker if the task is over.

    The heartbeat comes from this process, because a step can hold up all threads of its own.
    Killing a worker is safe: the ledger is written in transactions, each before its reply leaves.
    """
    code, task, failure = worker.process.exitcode, worker.task, ""
    if not worker.is_busy():
        return ""
    if code is not None:
        remedy = "it may need more memory" if code == -signal.SIGKILL else "see the node's output"
        failure = f"its worker ended with code {code}; {remedy}"
    if tasks.report(task.token, failure):
        seconds = time.monotonic() - worker.since
        return f"busy with run {task.run}, which asked for {worker.doing} {seconds:.0f} s ago"
    if worker.is_busy(_FINISH_SECONDS):
        asked, why = str(worker.doing), failure or "the run no longer waits for it"
        worker.end()
        with suppress(FedkinError):
            log.write(Owner.read(kit.node_config), task.run, _asker(kit), asked, f"dropped, {why}")
    return ""


def _work(kit: SiteKit, tasks: Tasks, token: str, tell: Callable[[str], None]) -> bool:
    return tasks.carry_out(partial(answer, kit, tell=lambda asked: tell(asked[:_LONGEST])), token)


def _asker(kit: SiteKit, account: str = "") -> str:
    return f"{account or 'the coordinator'} at {kit.settings.coordinator}"


def answer(
    kit: SiteKit,
    message: Message,
    context: Context,
    bundle: bytes,
    account: str,
    tell: Callable[[str], None] | None = None,
) -> Message:
    """Answer a message if its bundle is approved, under the limits that the node started with."""
    context.node_config = kit.node_config
    owner, who = Owner.read(context.node_config), _asker(kit, account)
    try:
        approvals = Approvals(Path(owner.state), owner.site)
        plugins.confined[:] = [approvals.confinement(bundle, f"{who}, in run {context.run_id},")]
    except FedkinError as error:
        log.write(owner, context.run_id, who, "its own code", f"refused, {error}")
        return Message(wire.pack({"error": str(error)}), reply_to=message)
    return reply(message, context, who=who, lasting=True, tell=tell)

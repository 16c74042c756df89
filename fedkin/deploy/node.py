"""A node that runs only approved code. It takes the place of Flower's own executor.

Flower's would install each run's bundle and import it. The SuperNode is started without one, so if
this process fails, nothing runs at all.
"""

import subprocess
import time
from contextlib import suppress
from functools import partial
from pathlib import Path

from flwr.app import Context, Message

from base import plugins
from base.errors import FedkinError, UnreachableError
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


def serve(kit: SiteKit, tasks: Tasks, supernode: subprocess.Popen[bytes]) -> None:
    """Hand each of the SuperNode's messages to a worker process, until the SuperNode ends.

    Messages share a process only if they have the same bundle, under the same approvals. So
    nothing that a file has left in memory outlives its approval, or meets another run's files.
    """
    approvals, pace = Approvals(kit.state, kit.settings.site), Pace(*_POLL_SECONDS)
    work, worker = partial(tasks.carry_out, partial(answer, kit)), None
    try:
        with tasks.acquiring() as acquire:
            while supernode.poll() is None:
                with suppress(UnreachableError):  # it is still starting
                    if task := acquire():
                        key = task.bundle, approvals.approved()
                        if not (worker and worker.take(key, task.token)):
                            worker = Worker(work, key, task.token)
                        pace = Pace(*_POLL_SECONDS)
                if worker:
                    worker.end_if_idle()
                time.sleep(pace.pause())
    finally:
        if worker:
            worker.end()


def answer(
    kit: SiteKit, message: Message, context: Context, bundle: bytes, account: str
) -> Message:
    """Answer a message if its bundle is approved, under the limits that the node started with."""
    context.node_config = kit.node_config
    owner = Owner.read(context.node_config)
    who = f"{account or 'the coordinator'} at {kit.settings.coordinator}"
    try:
        approvals = Approvals(Path(owner.state), owner.site)
        plugins.confined[:] = [approvals.confinement(bundle, f"{who}, in run {context.run_id},")]
    except FedkinError as error:
        log.write(owner, context.run_id, who, "its own code", f"refused, {error}")
        return Message(wire.pack({"error": str(error)}), reply_to=message)
    return reply(message, context, who=who, lasting=True)

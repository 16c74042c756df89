"""A node that runs only approved code. It takes the place of Flower's own executor.

Flower's would install each run's bundle and import it. The SuperNode is started without one, so if
this process fails, nothing runs at all.
"""

import subprocess
import time
from contextlib import closing, suppress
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
from fedkin.deploy.workers import Workers
from server_app.flower_private import Tasks
from strategies.engine import wire
from strategies.engine.pace import Pace

_POLL_SECONDS = 0.08, 0.25


def serve(kit: SiteKit, supernode: subprocess.Popen[bytes], tasks: Tasks) -> None:
    """Hand each of the SuperNode's messages to a worker process, until the SuperNode ends.

    Messages share a process only if they have the same bundle, under the same approvals.

    So nothing that a file has left in memory outlives its approval, or meets another run's files.
    """
    approvals, pace = Approvals(kit.state, kit.settings.site), Pace(*_POLL_SECONDS)
    workers = Workers(partial(_work, kit, tasks), preload=__name__)
    with closing(workers), tasks.acquiring() as acquire:
        while supernode.poll() is None:
            with suppress(UnreachableError):  # it is still starting
                if task := acquire():
                    workers.give((task.bundle, approvals.approved()), task.token)
                    pace = Pace(*_POLL_SECONDS)
            workers.retire()
            time.sleep(pace.pause())


def _work(kit: SiteKit, tasks: Tasks, token: str) -> bool:
    return tasks.carry_out(token, partial(answer, kit))


def answer(
    kit: SiteKit, message: Message, context: Context, bundle: bytes, account: str
) -> Message:
    """Answer a message if its bundle is approved, under the limits that the node started with."""
    owner = Owner.read(config := kit.node_config)
    context.node_config = config
    who = f"{account or 'the coordinator'} at {kit.settings.coordinator}"
    try:
        approvals = Approvals(Path(owner.state), owner.site)
        plugins.confined[:] = [approvals.confinement(bundle, f"{who}, in run {context.run_id},")]
    except FedkinError as error:
        log.write(owner, context.run_id, who, "its own code", f"refused, {error}")
        return Message(wire.pack({"error": str(error)}), reply_to=message)
    return reply(message, context, who=who, lasting=True)

"""A node that runs only approved code. It takes the place of Flower's own executor.

Flower's would install each run's bundle and import it. The SuperNode is started without one, so if
this process fails, nothing runs at all.
"""

import multiprocessing
import subprocess
from contextlib import suppress
from pathlib import Path

from flwr.app import Context, Message

from base import plugins
from base.errors import FedkinError, UnreachableError
from client_app.exit import reply
from client_app.owner import Owner
from client_app.privacy import log
from fedkin.deploy.approving import Approvals
from fedkin.deploy.kits import SiteKit
from server_app.flower_private import Tasks
from strategies.engine import wire

_POLL_SECONDS = 0.2


def serve(kit: SiteKit, supernode: subprocess.Popen[bytes], tasks: Tasks) -> None:
    """Each message gets a process of its own, forked from one that has done the imports."""
    processes = multiprocessing.get_context("forkserver")
    processes.set_forkserver_preload([__name__])
    while supernode.poll() is None:
        with suppress(UnreachableError):  # it is still starting
            if token := tasks.acquire():
                processes.Process(target=_work, args=(kit, tasks, token), daemon=True).start()
        multiprocessing.active_children()  # which clears those that have ended
        with suppress(subprocess.TimeoutExpired):
            supernode.wait(_POLL_SECONDS)


def _work(kit: SiteKit, tasks: Tasks, token: str) -> None:
    tasks.carry_out(token, lambda *task: answer(kit, *task))


def answer(
    kit: SiteKit, message: Message, context: Context, bundle: bytes, account: str
) -> Message:
    """The limits are those that the kit had when the node started."""
    owner = Owner.read(config := kit.node_config)
    context.node_config = config
    who = f"{account or 'the coordinator'} at {kit.settings.coordinator}"
    try:
        approvals = Approvals(Path(owner.state), owner.site)
        plugins.confined[:] = [approvals.confinement(bundle, f"{who}, in run {context.run_id},")]
    except FedkinError as error:
        log.write(owner, context.run_id, who, "its own code", f"refused, {error}")
        return Message(wire.pack({"error": str(error)}), reply_to=message)
    return reply(message, context, who=who)

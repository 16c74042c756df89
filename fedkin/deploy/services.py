"""Starting a kit's services: each is Flower's own program or nginx, with the kit's files."""

import os
import secrets
import shlex
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any

from base.errors import FedkinError, UnreachableError
from base.logs import log
from data.sources.discovery import own_file
from fedkin.deploy import keys, kits, node
from fedkin.deploy.kits import CERTIFICATE, KEY, SUPERLINK, CoordinatorKit, SiteKit
from fedkin.deploy.probing import Proxy, UnregisteredError
from fedkin.deploy.register import synchronise
from fedkin.deploy.templating import nginx_config
from fedkin.programs import environment, free_port, program
from server_app.flower_private import Control, Tasks, may_activate
from strategies.engine.delivery import LONGEST_POLL_SECONDS

#: Health checks look for this file, which the SuperLink's service makes once keys are registered.
READY = Path("/tmp/ready")
_POLL_SECONDS = 2.0
#: The SuperLink takes a node that was killed for alive until its heartbeat is 60 s overdue.
_HANDOVER_SECONDS = 75
#: A SuperLink that has just started answers a moment before it has registered the keys.
_REGISTER_SECONDS = 20
_SUPERNODE = sys.executable, "-P", "-m", "fedkin.deploy.supernode"


def start(kit: CoordinatorKit | SiteKit, service: str) -> None:
    """Run one of the kit's services. This does not return."""
    offered: dict[str, Callable[[Any], None]] = {"node": _node}
    if isinstance(kit, CoordinatorKit):
        offered = {SUPERLINK: _superlink, "server": _server, "proxy": _proxy}
    if service not in offered:
        raise FedkinError(
            f"The kit {kit.path} has no service {service!r}. It has: {', '.join(offered)}."
        )
    offered[service](kit)


def _superlink(kit: CoordinatorKit) -> None:
    folder, port = kit.path / SUPERLINK, kit.control.rpartition(":")[2]
    keys.load_tls_key(folder / KEY)
    host = "0.0.0.0" if kits.in_container() else "127.0.0.1"
    command = _command(
        "flower-superlink",
        f"--host={host}",
        f"--port={port}",
        f"--ssl-ca-certfile={kit.authority}",
        f"--ssl-certfile={folder / CERTIFICATE}",
        f"--ssl-keyfile={folder / KEY}",
        "--enable-supernode-auth",
        f"--superexec-auth-secret-file={kit.secret}",
        # With these two, a run outlives a restart of the SuperLink.
        f"--database={kit.path}/state/superlink.db",
        "--isolation=process",
    )
    _supervise(command, partial(_register_until_ended, kit))


def _register_until_ended(kit: CoordinatorKit, link: subprocess.Popen[bytes]) -> None:
    control, done = Control.at(kit.control, kit.authority), None
    while link.poll() is None:
        with suppress(UnreachableError, FileNotFoundError):
            files = {site: path.stat().st_mtime_ns for site, path in kit.public_keys.items()}
            if files != done:
                synchronise(kit, control)
                done = files
                if kits.in_container():
                    READY.touch()
        with suppress(subprocess.TimeoutExpired):
            link.wait(0.3 if done is None else _POLL_SECONDS)


def _server(kit: CoordinatorKit) -> None:
    kits.read_file(kit.secret)
    health = ["--health-server-address=127.0.0.1:9099"] if kits.in_container() else []
    _become(
        "flower-superexec",
        f"--runtime-api-address={kit.control}",
        f"--root-certificates={kit.authority}",
        f"--superexec-auth-secret-file={kit.secret}",
        *health,
    )


def _proxy(kit: CoordinatorKit) -> None:
    config = kit.path / "state/nginx.conf"
    text = nginx_config(kit.path, config.parent, kit.settings.port, kit.control, "127.0.0.1")
    config.write_text(text, "utf-8")
    # Root's workers would become `nobody`, who cannot read the kit.
    user = " user root;" if os.geteuid() == 0 else ""
    if user:
        log.warning("Warning: the proxy runs as root. Start it as the user who owns the kit.")
    _become("nginx", "-e", "stderr", "-c", str(config), "-g", f"daemon off;{user}")


def _node(kit: SiteKit) -> None:
    if not os.access(file := own_file(kit.data), os.R_OK):
        raise FedkinError(f"{file} is missing, or may not be read. Correct `data` in {kit.FILE}.")
    kit.prepare_state()
    _await_turn(kit)
    port = 9094 if kits.in_container() else free_port()
    tasks = Tasks(f"127.0.0.1:{port}", secrets.token_hex(32).encode())
    keys.write_secret(secret := Path(tempfile.mkdtemp(prefix="fedkin-"), "secret"), tasks.secret)
    os.environ.update(environment())
    # It needs no --node-config: `node.answer` gives each message the kit's.
    command = _command(
        *_SUPERNODE,
        f"--superlink={kit.settings.coordinator}",
        f"--root-certificates={kit.authority}",
        f"--auth-supernode-private-key={kit.key}",
        f"--port={port}",
        "--isolation=process",
        f"--superexec-auth-secret-file={secret}",
    )
    _supervise(command, partial(node.serve, kit, tasks))


def _supervise(command: list[str], beside: Callable[[subprocess.Popen[bytes]], None]) -> None:
    """Run a program, and do something `beside` it until it ends."""
    with subprocess.Popen(command, env=environment()) as program:
        for number in signal.SIGINT, signal.SIGTERM:
            signal.signal(number, lambda *_: program.terminate())
        try:
            beside(program)
        finally:
            program.terminate()
    raise SystemExit(0 if program.returncode == -signal.SIGTERM else program.returncode)


def _await_turn(kit: SiteKit) -> None:
    """Wait for a coordinator that is down, and for it to miss this node's last process."""
    proxy, said = Proxy(kit.settings.coordinator, kit.authority), ""
    key, since = keys.load_node_key(kit.key), time.monotonic()
    while True:
        try:
            proxy.reach()
            proxy.guards()
            proxy.clock()
            proxy.card(kit)
            if may_activate(proxy.address, proxy.authority, key):
                # The server repeats a request that the last process took only if it sees a gap.
                time.sleep(LONGEST_POLL_SECONDS)
                return
            if time.monotonic() - since > _HANDOVER_SECONDS:
                raise FedkinError(
                    f"Another node is online with the key of {kit.settings.site!r}. Stop it; if it "
                    "is not yours, have the coordinator remove the site and add it again."
                )
            news = "The coordinator still has a node with this key online."
        except UnregisteredError:
            if time.monotonic() - since > _REGISTER_SECONDS:
                raise
            news = "The coordinator does not know this key yet."
        except UnreachableError as error:
            news, since = str(error), time.monotonic()
        if news != said:
            log.info("%s Waiting.", said := news)
        time.sleep(_POLL_SECONDS)


def _command(name: str, *arguments: str) -> list[str]:
    command = [program(name), *arguments]
    log.info("Starting %s", shlex.join(command))
    return command


def _become(*words: str) -> None:
    command = _command(*words)
    os.execve(command[0], command, environment())

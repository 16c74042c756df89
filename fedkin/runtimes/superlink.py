"""A private SuperLink for one simulation. The user's own daemon and ~/.flwr are left alone."""

import os
import re
import shutil
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

import tomli_w

from base.errors import FedkinError
from fedkin.programs import environment, free_port, program

CONNECTION = "fedkin"
_START_SECONDS = 120
_LAST_LINES = 10
_RAISED = re.compile(r"[\w.]*(Error|Exception): ")


class SuperLink(NamedTuple):
    scratch: Path
    """Deleted when the SuperLink ends."""
    environment: dict[str, str]

    def spawn(self, *command: str | Path) -> subprocess.Popen[bytes]:
        # From an empty folder, because Ray's workers import from the working directory first.
        with (self.scratch / "flower.log").open("ab") as log:
            return subprocess.Popen(
                command,
                cwd=self.scratch / "empty",
                env=self.environment,
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )

    def last_words(self) -> str:
        lines = (self.scratch / "flower.log").read_text("utf-8", errors="replace").splitlines()
        # Flower wraps a cause in three tracebacks, which push it out of the last lines.
        causes = dict.fromkeys(filter(_RAISED.match, lines[:-_LAST_LINES]))
        return "\n".join(["Flower's errors and last lines:", *causes, *lines[-_LAST_LINES:]])


@contextmanager
def private_superlink(furnish: Callable[[Path], dict[str, str]]) -> Iterator[SuperLink]:
    """Start a SuperLink for one simulation, and end it with the block.

    `furnish` fills the scratch folder, and returns further variables for the SuperLink.
    """
    # The path stays short because Ray puts its sockets below it.
    scratch = Path(tempfile.mkdtemp(prefix="fk", dir="/tmp" if os.name == "posix" else None))
    port = free_port()
    (scratch / "empty").mkdir()
    connection = {CONNECTION: {"address": f"127.0.0.1:{port}", "insecure": True}}
    (scratch / "config.toml").write_text(tomli_w.dumps({"superlink": connection}))
    # Ray's processes talk by this machine's own address, which no proxy of the user's must get.
    private = {
        "FLWR_HOME": str(scratch),
        "RAY_TMPDIR": str(scratch),
        "no_proxy": "*",
        "NO_PROXY": "*",
    }
    try:
        link = SuperLink(scratch, environment() | private | furnish(scratch))
    except BaseException:
        shutil.rmtree(scratch)  # from here on, that is the supervisor's job
        raise
    command = (
        program("flower-superlink"),
        "--insecure",
        "--simulation",
        "--host=127.0.0.1",
        f"--port={port}",
    )
    # -P keeps the script's own folder off the module path.
    script = Path(__file__).with_name("supervisor.py")
    with link.spawn(sys.executable, "-P", script, scratch, *command):  # leaving closes its stdin
        _await_port(port, link)
        yield link


def _await_port(port: int, link: SuperLink) -> None:
    end = time.monotonic() + _START_SECONDS
    while time.monotonic() < end:
        with suppress(OSError), socket.create_connection(("127.0.0.1", port), timeout=1):
            return
        time.sleep(0.1)
    raise FedkinError(
        f"Flower's SuperLink did not start. Try --runtime embedded. {link.last_words()}"
    )

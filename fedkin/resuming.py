"""Telling the user the command that goes on with a run which ended early."""

import os
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from base.errors import FedkinError
from base.logs import log
from data.formats import handover
from fedkin.deploy.kits import in_container
from server_app.run_folder.folder import CHECKPOINT
from strategies.engine import checkpoint
from strategies.settings import Settings


@contextmanager
def offering_resume(settings: Settings, runtime: str) -> Iterator[None]:
    saved = Path(settings.out, CHECKPOINT)
    try:
        yield
    except KeyboardInterrupt:
        if checkpoint.exists(saved):
            log.info("%s", _offer(settings, runtime))
        raise
    except FedkinError as error:
        # The message is all that comes back from a server in another process.
        if "resume=true" in str(error) and checkpoint.exists(saved):
            raise FedkinError(f"{error}\n{_offer(settings, runtime)}") from None
        raise


def _offer(settings: Settings, runtime: str) -> str:
    changed = {key: value for key, value in settings.changed().items() if key != "resume"}
    if settings.data.path.endswith(handover.SUFFIX):
        return "The run's state is saved."  # its tables were in memory
    if in_container():
        command = ["docker", "compose", "run", "--rm", "submit"]
        changed["out"] = os.path.relpath(settings.out)
    else:
        command = ["fedkin", "run"]
        if runtime != "embedded":
            command += ["--runtime", runtime]
    words = [*command, *(f"{key}={value}" for key, value in changed.items()), "--resume"]
    return f"The run's state is saved. To go on:\n  {shlex.join(words)}"

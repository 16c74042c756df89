"""The simulation runtime: `flwr run` on a private SuperLink, followed through the run folder."""

import subprocess
import time
from pathlib import Path

import tomli_w

from data.errors import FedkinError
from fedkin.runtimes.following import Echo, record_failure
from fedkin.runtimes.programs import program
from fedkin.runtimes.staging import stage
from fedkin.runtimes.superlink import CONNECTION, private_superlink
from server_app import result
from server_app.folder import RESULT, RunFolder
from server_app.logs import log
from strategies.parallel import cores
from strategies.settings import Settings

#: Each node is a process with its own copy of the libraries.
_MOST_NODES = 8
_POLL_SECONDS = 0.1


def run_simulation(settings: Settings) -> None:
    folder = RunFolder(Path(settings.out))
    if settings.resume:
        (folder.path / RESULT).unlink(missing_ok=True)  # an earlier attempt's failure
    log.info("Starting Flower's simulation")
    try:
        last_words = _submit(settings, folder)
    except KeyboardInterrupt:
        record_failure(folder, settings, result.INTERRUPTED)
        raise
    # `flwr run` exits 0 whatever happens, so the folder has the verdict.
    if not folder.completed:
        cause = f"Flower's simulation ended before the run did. {last_words}"
        record_failure(folder, settings, cause)
        raise FedkinError(folder.result()["error"])


def _submit(settings: Settings, folder: RunFolder) -> str:
    nodes = min(cores(), _MOST_NODES)
    federation = f"num-supernodes={nodes} client-resources-num-cpus=1 init-args-num-cpus={nodes}"
    with private_superlink() as link:
        stage(app := link.scratch / "app", settings)
        # A file, because Flower's own parsing of KEY=VALUE drops or mangles some values silently.
        config = link.scratch / "run-config.toml"
        config.write_text(tomli_w.dumps(settings.flat()), "utf-8")
        command = [program("flwr"), "run", str(app), CONNECTION, "--stream"]
        command += ["--run-config", str(config), "--federation-config", federation]
        with link.spawn(*command) as flwr:
            try:
                _follow(folder, flwr)
            finally:
                flwr.kill()
        return link.last_words()


def _follow(folder: RunFolder, flwr: subprocess.Popen[bytes]) -> None:
    """Repeat the server's log until the run has a result, or Flower gives up."""
    echo, ended = Echo(folder), False
    while not ended:
        time.sleep(_POLL_SECONDS)
        ended = flwr.poll() is not None or (folder.path / RESULT).exists()
        echo.catch_up()

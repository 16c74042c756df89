"""The simulation runtime: `flwr run` on a private SuperLink, followed through the run folder."""

import os
import subprocess
import time
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import tomli_w

from base.errors import FedkinError, count
from base.logs import log
from data.sources.opening import count_sites
from fedkin.programs import program
from fedkin.runtimes.cluster import Cluster
from fedkin.runtimes.following import Echo, record_failure
from fedkin.runtimes.staging import stage
from fedkin.runtimes.superlink import CONNECTION, private_superlink
from server_app import recording
from server_app.run_folder.folder import RESULT, RunFolder
from strategies.engine.parallel import cores
from strategies.settings import Settings

_APP = "app"
_THREADS = "OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"
_POLL_SECONDS = 0.1
#: Flower drives its workers from a default thread pool, so further nodes would only wait.
MOST_NODES = min(32, (os.cpu_count() or 1) + 4)
#: To have more nodes, this share of the usable cores may stay idle.
_IDLE = 0.1


class Size(NamedTuple):
    nodes: int
    cores: int
    """Each node's."""


def divide(machines: Sequence[int], most: int) -> Size:
    """Use the machines' cores with at `most` so many nodes. Python scales best by processes.

    That is one node for each core, unless there are more cores than `most`. The cores are then
    divided among fewer nodes.
    """
    sizes = [
        Size(min(sum(cpus // cores for cpus in machines), most), cores)
        for cores in range(1, max(machines) + 1)
    ]
    usable = max(size.nodes * size.cores for size in sizes)
    return max(size for size in sizes if size.nodes * size.cores >= (1 - _IDLE) * usable)


def run_simulation(settings: Settings, cluster: Cluster | None = None) -> None:
    folder = RunFolder(Path(settings.out))
    if settings.resume:
        (folder.path / RESULT).unlink(missing_ok=True)  # an earlier attempt's failure
    try:
        last_words = _submit(settings, folder, cluster)
    except KeyboardInterrupt:
        record_failure(folder, settings, recording.INTERRUPTED)
        raise
    # `flwr run` exits 0 whatever happens, so the folder has the verdict.
    if not folder.completed:
        cause = f"Flower's simulation ended before the run did. {last_words}"
        record_failure(folder, settings, cause)
        raise FedkinError(folder.result().error)


def _submit(settings: Settings, folder: RunFolder, cluster: Cluster | None) -> str:
    size = _size(settings, cluster.cores if cluster else [cores()])
    shape = f"{count(size.nodes, 'node')} of {count(size.cores, 'core')}"
    log.info("Starting Flower's simulation: %s", shape)
    federation = f"num-supernodes={size.nodes} client-resources-num-cpus={size.cores}"
    if not cluster:
        federation += f" init-args-num-cpus={size.nodes * size.cores}"

    def furnish(scratch: Path) -> dict[str, str]:
        stage(scratch / _APP, settings)
        if cluster:
            return cluster.receive(scratch / _APP, settings.data)
        # Ray sets a worker's threads only if the user has not, and each would take them all.
        return {name: str(size.cores) for name in _THREADS if name in os.environ}

    with private_superlink(furnish) as link:
        # A file, because Flower's own parsing of KEY=VALUE drops or mangles some values silently.
        config = link.scratch / "run-config.toml"
        config.write_text(tomli_w.dumps(settings.flat()), "utf-8")
        command = [program("flwr"), "run", str(link.scratch / _APP), CONNECTION, "--stream"]
        command += ["--run-config", str(config), "--federation-config", federation]
        with link.spawn(*command) as flwr:
            try:
                _follow(folder, flwr)
            finally:
                flwr.kill()
        return link.last_words()


def _size(settings: Settings, machines: list[int]) -> Size:
    sites = None
    with suppress(FedkinError):  # the run reports any fault
        sites = count_sites(settings.data)
    return divide(machines, min(sites or MOST_NODES, MOST_NODES))


def _follow(folder: RunFolder, flwr: subprocess.Popen[bytes]) -> None:
    """Repeat the server's log until the run has a result, or Flower gives up."""
    echo, ended = Echo(folder), False
    while not ended:
        time.sleep(_POLL_SECONDS)
        ended = flwr.poll() is not None or (folder.path / RESULT).exists()
        echo.catch_up()

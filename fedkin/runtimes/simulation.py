"""The simulation runtime: `flwr run` on a private SuperLink, followed through the run folder."""

import os
from collections.abc import Sequence
from contextlib import suppress
from math import prod
from pathlib import Path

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
#: Flower drives its workers from a default thread pool, so further nodes would only wait.
MOST_NODES = min(32, (os.cpu_count() or 1) + 4)
#: To have more nodes, this share of the usable cores may stay idle.
_IDLE = 0.1


def divide(machines: Sequence[int], most: int) -> tuple[int, int]:
    """Return the number of nodes, at `most` so many, and each one's share of the machines' cores.

    Python scales best by processes, so there is a node for each core if `most` allows it.
    """
    sizes = [
        (min(sum(cpus // each for cpus in machines), most), each)
        for each in range(1, max(machines) + 1)
    ]
    usable = max(map(prod, sizes))
    return max(size for size in sizes if prod(size) >= (1 - _IDLE) * usable)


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
        raise FedkinError(record_failure(folder, settings, cause))


def _submit(settings: Settings, folder: RunFolder, cluster: Cluster | None) -> str:
    most, result = MOST_NODES, folder.path / RESULT
    with suppress(FedkinError):  # the run reports any fault
        most = min(count_sites(settings.data) or most, most)
    nodes, each = divide(cluster.cores if cluster else [cores()], most)
    log.info("Starting Flower's simulation: %s of %s", count(nodes, "node"), count(each, "core"))
    federation = f"num-supernodes={nodes} client-resources-num-cpus={each}"
    if not cluster:
        federation += f" init-args-num-cpus={nodes * each}"

    def furnish(scratch: Path) -> dict[str, str]:
        stage(scratch / _APP, settings)
        if cluster:
            return cluster.receive(scratch / _APP, settings.data)
        # Ray sets a worker's threads only if the user has not, and each would take them all.
        return {name: str(each) for name in _THREADS if name in os.environ}

    with private_superlink(furnish) as link:
        # A file, because Flower's own parsing of KEY=VALUE drops or mangles some values silently.
        config = link.scratch / "run-config.toml"
        config.write_text(tomli_w.dumps(settings.flat()), "utf-8")
        command = program("flwr"), "run", link.scratch / _APP, CONNECTION, "--stream"
        with link.spawn(
            *command, "--run-config", config, "--federation-config", federation
        ) as flwr:
            try:
                Echo(folder).follow(until=lambda: flwr.poll() is not None or result.exists())
            finally:
                flwr.kill()
        return link.last_words()

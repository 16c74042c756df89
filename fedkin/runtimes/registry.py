"""The runtimes that `--runtime` can name."""

from collections.abc import Callable
from functools import partial

from fedkin.runtimes import cluster
from fedkin.runtimes.connection import Connection
from fedkin.runtimes.embedded import run_embedded
from fedkin.runtimes.simulation import run_simulation
from strategies.settings import Settings


def open_runtime(name: str) -> Callable[[Settings], None]:
    if name.startswith(cluster.PREFIX):
        return partial(run_simulation, cluster=cluster.Cluster.open(name))
    local: dict[str, Callable[[Settings], None]] = {
        "embedded": run_embedded,
        "simulation": run_simulation,
    }
    return local.get(name) or Connection.open(name)

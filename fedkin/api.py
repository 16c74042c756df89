"""Starting runs from Python."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from data.arrays import Json
from data.errors import FedkinError
from fedkin.config import Config, merge
from fedkin.resuming import offering_resume
from fedkin.runtimes import RUNTIMES
from fedkin.runtimes.connection import Connection
from fedkin.saved import Run
from fedkin.tables import Rows, handed_over
from server_app.folder import RunFolder
from server_app.logs import log, progress
from server_app.run import prepare, serve
from server_app.session import agree, find_sites
from strategies.auto.server import CANDIDATES
from strategies.contract import Job
from strategies.federation import Federation
from strategies.registry import AUTO
from strategies.settings import Settings


def run(
    *configs: Config,
    sites: Mapping[Any, Rows] | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Carry out a run and return it. A run that fails raises `FedkinError`.

    Each of `configs` is a TOML file or a mapping of settings, with dotted or nested keys. Later
    ones win, and keywords come last. `sites` gives each site's rows in place of `data.path`: a
    DataFrame, an array or a pair `(x, y)`. `runtime` is `embedded`, `simulation`, a
    coordinator's kit or a connection of Flower's; in a ServerApp of your own, it is the grid.
    Progress goes to stderr unless `quiet`.

        fedkin.run(sites={"basel": basel, "bern": bern}, target="outcome", strategy="gtv")
    """
    connection = _connection(runtime, sites)
    with handed_over(sites, merge(*configs, settings)) as config, progress(quiet):
        prepared = prepare(_adapted(connection, config))
        if RunFolder(Path(prepared.out)).completed:
            log.info("The run in %s is already complete.", prepared.out)
        elif isinstance(runtime, str):
            with offering_resume(prepared, runtime):
                (connection or RUNTIMES[runtime])(prepared)
        else:
            serve(runtime, prepared)
    return load(prepared.out)


def compare(
    *configs: Config,
    sites: Mapping[Any, Rows] | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Do as `run`, with local, FedAvg, fine-tuning, IFCA and GTVMin all fitted and compared."""
    connection = _connection(runtime, sites)
    with handed_over(sites, merge({"strategy": AUTO}, *configs, settings)) as config:
        given = Settings.load(_adapted(connection, config))
        if not given.data.target_column:
            raise FedkinError("A comparison needs a column to predict. Set data.target.")
        baselines = [*dict.fromkeys([*(x.name for x in CANDIDATES), *given.baselines])]
        return run(config, baselines=baselines, runtime=runtime, quiet=quiet)


def connect(
    grid: Grid, *configs: Config, quiet: bool = False, **settings: Any
) -> tuple[Federation, Job]:
    """Find the sites on a ServerApp's grid, and return the arguments of any of our strategies."""
    prepared = Settings.load(merge(*configs, settings)).anchored()
    with progress(quiet):
        session = agree(grid, prepared, *find_sites(grid, prepared, checkpoint=None))
    return session.federation, session.job


def load(path: str | PathLike[str]) -> Run:
    """Open the folder of a completed run."""
    return Run(Path(path))


def _connection(runtime: str | Grid, sites: object) -> Connection | None:
    if not isinstance(runtime, str) or runtime in RUNTIMES:
        return None
    connection = Connection.open(runtime)
    if sites is not None:
        raise FedkinError("A deployment's nodes hold their own rows. Leave `sites` out.")
    return connection


def _adapted(connection: Connection | None, config: Json) -> Json:
    return connection.adapt(config) if connection else config

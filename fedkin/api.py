"""Starting runs from Python."""

from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError
from base.garbage import collected_rarely
from base.logs import log_progress, log_warnings
from base.screen import progress
from fedkin.config import Config, merge
from fedkin.given_rows import Rows, handed_over
from fedkin.resuming import offering_resume
from fedkin.runtimes import cluster
from fedkin.runtimes.connection import Connection
from fedkin.runtimes.embedded import run_embedded
from fedkin.runtimes.simulation import run_simulation
from fedkin.saved.run import Run
from server_app.fits import with_rules
from server_app.own_module import suited
from server_app.run import prepare, serve
from server_app.run_folder.folder import RunFolder
from server_app.startup.identity import confirm_completed
from server_app.startup.session import agree, find_sites
from strategies.engine import Job
from strategies.engine.federation import Federation
from strategies.registry import AUTO
from strategies.selection.auto.candidates import CANDIDATES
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
    DataFrame, an array or a pair `(x, y)`. `runtime` is `embedded`, `simulation`,
    `ray:HOST:PORT`, a coordinator's kit or a connection of Flower's; in a ServerApp of your own,
    it is the grid.
    Progress goes to stderr unless `quiet`.

        fedkin.run(sites={"basel": basel, "bern": bern}, target="outcome", strategy="gtv")
    """
    return _run(merge(*configs, settings), sites, runtime, quiet, prepare)


def compare(
    *configs: Config,
    sites: Mapping[Any, Rows] | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Do as `run`, with all of `auto`'s candidates fitted and compared."""
    config = merge({"strategy": AUTO}, *configs, settings)
    return _run(config, sites, runtime, quiet, _prepare_comparison)


def connect(
    grid: Grid, *configs: Config, quiet: bool = False, **settings: Any
) -> tuple[Federation, Job]:
    """Find the sites on a ServerApp's grid, and return the arguments of any of our strategies."""
    prepared = Settings.load(merge(*configs, settings)).anchored()
    with progress(quiet):
        session = suited(agree(grid, *find_sites(grid, prepared, checkpoint=None)))
        job, _ = with_rules(grid, session.federation, session.job)
    return session.federation, job


def load(path: str | PathLike[str]) -> Run:
    """Open the folder of a completed run."""
    return Run(Path(path))


def _run(
    config: Json,
    sites: Mapping[Any, Rows] | None,
    runtime: str | Grid,
    quiet: bool,
    preparing: Callable[[Json], Settings],
) -> Run:
    carry_out = _open(runtime) if isinstance(runtime, str) else partial(serve, runtime)
    if isinstance(carry_out, Connection):
        if sites is not None:
            raise FedkinError("A deployment's nodes hold their own rows. Leave `sites` out.")
        config = carry_out.adapt(config)
    private = Settings.load({"privacy.epsilon": config.get("privacy.epsilon", 0)}).privacy.private
    with handed_over(sites, config, by_cell=private) as config, progress(quiet), collected_rarely():
        prepared = preparing(config)
        if (folder := RunFolder(Path(prepared.out))).completed:
            confirm_completed(folder.result(), prepared)
        else:
            with offering_resume(prepared, runtime) if isinstance(runtime, str) else nullcontext():
                log_progress("Finding the sites")
                carry_out(prepared)
        finished = load(prepared.out)
        log_warnings(*finished.result["warnings"])  # A resumed run has not shown its earlier ones.
    return finished


def _open(runtime: str) -> Callable[[Settings], object]:
    if runtime.startswith(cluster.PREFIX):
        return partial(run_simulation, cluster=cluster.Cluster.open(runtime))
    if runtime in ("embedded", "simulation"):
        return run_embedded if runtime == "embedded" else run_simulation
    return Connection.open(runtime)


def _prepare_comparison(config: Json) -> Settings:
    given = Settings.load(config)
    if not given.data.target_column:
        raise FedkinError("A comparison needs a column to predict. Set data.target.")
    baselines = dict.fromkeys([*CANDIDATES, *given.baselines])
    return prepare(config | {"baselines": list(baselines)})

"""Starting runs from Python."""

from collections.abc import Callable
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
from fedkin.given_rows import Sites, handed_over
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
from server_app.startup.implied import with_implied
from server_app.startup.session import agree, find_sites
from strategies.engine import Job
from strategies.engine.federation import Federation
from strategies.registry import AUTO, DESCRIBE, STUDY
from strategies.selection.auto.candidates import CANDIDATES
from strategies.settings import Settings


def run(
    *configs: Config,
    sites: Sites | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Fit a strategy to the sites' data, and write the result to a run folder.

    - `configs`: TOML files or mappings of settings, with dotted or nested keys. Later ones win.
    - `sites`: Each site's rows in a dict or list, in place of `data.path`. They are a DataFrame, a
      dict of columns, an array, a pair `(x, y)`, or a torch or Hugging Face Dataset. Or one
      DataFrame or Dataset of all sites' rows, with the column that `site_column` names. Or a
      partitioner or FederatedDataset of Flower Datasets.
    - `runtime`: Where the run takes place. It is "embedded" (this process), "simulation",
      "ray:HOST:PORT", the folder of a coordinator's kit, or the name of one of Flower's
      connections. In a ServerApp of your own, pass its grid.
    - `quiet`: Whether to keep progress and warnings off stderr.
    - `settings`: Settings as keywords, which win over `configs`. Those of `data.*` need no prefix,
      as in `target`, `time`, `person` and `formula`.

    Returns the completed `Run`. Raises `FedkinError` if the run fails.

        run = fedkin.run(sites={"basel": basel, "bern": bern}, target="outcome", strategy="gtv")
    """
    return _run(merge(*configs, settings), sites, runtime, quiet, prepare)


def compare(
    *configs: Config,
    sites: Sites | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Find out whether learning together helps each site, and keep the best method's models.

    This is `run` with `strategy="auto"`, which also fits every candidate and compares it with each
    site learning alone. It takes the same arguments, and needs a target.

    Returns the completed `Run`, whose `comparison` has each site's gain.

        fedkin.compare(sites={"basel": basel, "bern": bern}, target="outcome").comparison
    """
    config = merge({"strategy": AUTO}, *configs, settings)
    return _run(config, sites, runtime, quiet, _prepare_comparison)


def describe(
    *configs: Config,
    sites: Sites | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Describe the cohort by site and overall, as in the "Table 1" of a paper. Nothing is fitted.

    It takes the arguments of `run`. `by` names a column whose levels are described side by side.

    Returns the completed `Run`, whose `tables` have the figures.

        fedkin.describe(sites=patients, site_column="clinic", by="arm").tables["table1"]
    """
    return _run(merge(*configs, settings, {"strategy": DESCRIBE}), sites, runtime, quiet, prepare)


def study(
    *configs: Config,
    sites: Sites | None = None,
    runtime: str | Grid = "embedded",
    quiet: bool = False,
    **settings: Any,
) -> Run:
    """Estimate common effects on all complete rows, with an intercept or baseline hazard per site.

    It takes the arguments of `run`, and needs a `formula` or a `target`.

    Returns the completed `Run`, which has `effects`, `covariance`, `tables` and `figures`.

        fedkin.study(sites=patients, site_column="clinic", formula="preterm ~ arm + age").effects
    """
    config = merge({"strategy": STUDY}, *configs, settings)
    if (other := config["strategy"]) != STUDY:
        raise FedkinError(
            f"A study fits its own model, with an intercept for each site. Unset strategy={other}, "
            "or fit that with `fedkin run`."
        )
    return _run(config, sites, runtime, quiet, prepare)


def connect(
    grid: Grid, *configs: Config, quiet: bool = False, **settings: Any
) -> tuple[Federation, Job]:
    """Find the sites on a ServerApp's grid and agree on their columns, to run a strategy yourself.

    - `grid`: The grid that Flower gives to the ServerApp's main function.
    - `configs`, `quiet`, `settings`: As for `run`.

    Returns the two arguments that each of our strategies takes. Nothing is saved to disk.

        strategy = fedkin.IFCA(*fedkin.connect(grid, context.run_config))
        strategy.start(grid)
    """
    prepared = Settings.load(with_implied(merge(*configs, settings))).anchored()
    with progress(quiet):
        session = suited(agree(grid, *find_sites(grid, prepared, checkpoint=None)))
        job, _ = with_rules(grid, session.federation, session.job)
    return session.federation, job


def load(path: str | PathLike[str], kit: str | PathLike[str] | None = None) -> Run:
    """Open a completed run, or an export of one, from its folder `path`.

    At a site, new rows are read with the corrections and file settings in its `site.toml`. `kit` is
    the folder of that file. By default it is the kit that holds the rows' file, or else the one
    that `FEDKIN_KIT` names, or that holds the working directory or `path`.

    Returns the `Run`. Raises `FedkinError` if the run failed or its files are damaged.

        fedkin.load("first").predict("new_patients.csv", site="basel")
    """
    return Run(Path(path), Path(kit) if kit else None)


def _run(
    config: Json,
    sites: Sites | None,
    runtime: str | Grid,
    quiet: bool,
    preparing: Callable[[Json], Settings],
) -> Run:
    """Carry out a run with the settings that `preparing` makes of `config`, unless it is done."""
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
    """Return the function that carries out a run on this runtime."""
    if runtime.startswith(cluster.PREFIX):
        return partial(run_simulation, cluster=cluster.Cluster.open(runtime))
    if runtime in ("embedded", "simulation"):
        return run_embedded if runtime == "embedded" else run_simulation
    return Connection.open(runtime)


def _prepare_comparison(config: Json) -> Settings:
    """Prepare a run that has all of `auto`'s candidates among its baselines."""
    given = Settings.load(with_implied(config))
    if not given.data.target_column:
        raise FedkinError("A comparison needs a column to predict. Set data.target.")
    baselines = dict.fromkeys([*CANDIDATES, *given.baselines])
    return prepare(config | {"baselines": list(baselines)})

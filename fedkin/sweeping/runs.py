"""Running a sweep. Each run has a folder of its own, and so its own checkpoint."""

import time
from collections.abc import Mapping
from functools import cache
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from base.arrays import Json
from base.errors import FedkinError
from base.files import file_digest
from base.logs import log, log_progress
from base.screen import progress
from fedkin.config import Config, merge
from fedkin.given_rows import Rows, handed_over
from fedkin.runtimes.embedded import run_embedded
from fedkin.sweeping.grid import MOST_RUNS, folder_name, points
from server_app.report.formatting import as_words
from server_app.run_folder.folder import RunFolder
from strategies.engine.parallel import cores
from strategies.registry import METHODS, choose_methods, register
from strategies.settings import Settings
from strategies.shared.method import Method

if TYPE_CHECKING:
    import pandas as pd

    from fedkin.sweeping.tally import Tally

_RUNS = "runs"
#: With one core the runs take place in this process, and their own log must stay off the screen.
_log = log.getChild("sweep")


def sweep(
    *configs: Config,
    vary: Mapping[str, Any],
    sites: Mapping[Any, Rows] | None = None,
    quiet: bool = False,
    **settings: Any,
) -> "pd.DataFrame":
    """Run every combination of some settings' values on all cores, and return their test scores.

    - `vary`: The values to try, as a list, range or array for each setting.
    - `configs`, `sites`, `quiet`, `settings`: As for `run`. With the same `out`, a later sweep
      keeps the runs that are complete.

    Returns a DataFrame with a row for each run and fitted strategy. It has the varied settings,
    the strategy as `fit`, the scores, the run's folder as `run`, and any `error`.

        fedkin.sweep("base.toml", strategy="gtv", vary={"gtv.alpha": [0.1, 1], "seed": range(5)})
    """
    lists = {
        key: [*islice(x, MOST_RUNS + 1)] if hasattr(x, "shape") or isinstance(x, range) else x
        for key, x in vary.items()
    }
    with handed_over(sites, merge(*configs, settings)) as fixed:
        return carry_out(fixed, merge(lists), quiet).table


def carry_out(fixed: Json, varied: Json, quiet: bool) -> "Tally":
    """Carry out the runs that are not yet complete, and write the results of all."""
    from joblib import Parallel, delayed

    from fedkin.sweeping.tally import write_tally

    name = fixed.get("out") or f"runs/{time.strftime('%Y%m%d-%H%M%S')}-sweep"
    out, digest = Path(name).expanduser().absolute(), cache(file_digest)
    if RunFolder(out).occupied and not (out / _RUNS).is_dir():
        raise FedkinError(f"{out} already exists, and holds no sweep. Choose another `out`.")
    planned, labels = {}, {}
    for point in points(varied):  # a mistake in any shows before the first run starts
        settings = Settings.load({"report": False} | fixed | point).anchored()
        choose_methods(settings)
        path = out / _RUNS / folder_name(settings, digest)
        labels[path] = as_words(point)
        planned[path] = settings.model_copy(update={"out": str(path), "resume": True})
    RunFolder(out / _RUNS).make()
    due = [settings for path, settings in planned.items() if not RunFolder(path).completed]
    workers = Parallel(min(cores(), len(due) or 1), return_as="generator_unordered")
    calls = (delayed(_attempt)(run.flat(), _notebook_strategies(run)) for run in due)
    errors, done = {}, len(planned) - len(due)
    with progress(quiet, _log):
        _log.info("Sweep in %s: %d runs, of which %d remain", out, len(planned), len(due))
        log_progress("Sweeping", f"runs {done}/{len(planned)}", to=_log)
        for path, error in workers(calls):
            done += 1
            log_progress("Sweeping", f"runs {done}/{len(planned)}", to=_log)
            if error:
                errors[path] = error
                _log.info("The run with %s failed: %s", labels[path], error)
    return write_tally(out, list(varied), planned, errors)


def _notebook_strategies(settings: Settings) -> list[type[Method]]:
    """Return the strategies that were given as classes, which a worker cannot find by name."""
    _, candidates, baselines = choose_methods(settings)
    names = settings.strategy, *settings.baselines
    return [x for x in (*candidates, *baselines) if x not in METHODS and x.name in names]


def _attempt(flat: Json, methods: list[type[Method]]) -> tuple[Path, str]:
    """Carry out one run in a worker. Return its folder, and its error message if it failed."""
    for method in methods:
        register(method)
    settings = Settings.load(flat)
    folder = RunFolder(Path(settings.out))
    try:
        folder.claim(resume=True)
        with folder.locked():
            pass  # a killed sweep's worker may still have been at it
        run_embedded(settings)
    except FedkinError as error:
        return folder.path, str(error)
    return folder.path, ""

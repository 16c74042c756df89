"""One run, from its settings to its folder, on any Grid."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flwr.serverapp import Grid

from data.arrays import Json
from data.errors import FedkinError
from server_app import result
from server_app.fits import fit_all
from server_app.folder import CHECKPOINT, LOG, RESULT, RunFolder
from server_app.logs import logging_to
from server_app.session import Session, agree, find_sites
from strategies.registry import choose_methods
from strategies.settings import Settings, defaults, flatten


def prepare(config: Mapping[str, Any]) -> Settings:
    """Check all that can be checked without the sites, and settle the paths."""
    try:
        settings = Settings.load(config)
        choose_methods(settings)
    except FedkinError as error:
        _record_refusal(defaults() | flatten(config), error)
        raise
    folder = RunFolder.choose(settings.out, settings.strategy.rpartition(":")[2], settings.resume)
    return settings.model_copy(update={"out": str(folder.path)}).anchored()


def serve(grid: Grid, settings: Settings) -> RunFolder:
    """Carry out a prepared run. If it fails, save what it has done, say so, and raise."""
    folder = RunFolder.choose(settings.out, settings.strategy, settings.resume)
    if folder.completed:
        return folder
    folder.claim(settings.resume)
    (folder.path / RESULT).unlink(missing_ok=True)  # an earlier attempt's failure
    journal = None
    with logging_to(logging.FileHandler(folder.path / LOG, encoding="utf-8", errors="replace")):
        try:
            roster, journal = find_sites(grid, settings, folder.path / CHECKPOINT)
            _fit(grid, agree(grid, settings, roster, journal), folder)
        except BaseException as error:
            with suppress(FedkinError):  # a full disk must not hide the first cause
                if journal and journal.history:
                    journal.save()
                    folder.write_history(journal.history)
            with suppress(FedkinError):
                folder.write_result(result.failed(settings.flat(), _cause(error), journal))
            raise
    return folder


def _fit(grid: Grid, session: Session, folder: RunFolder) -> None:
    fits = fit_all(grid, session)
    chosen = next(iter(fits.outcomes.values()))
    folder.write_models(chosen.job, chosen.fit)
    folder.write_history(session.federation.journal.history)
    folder.write_result(result.completed(session, fits))
    (folder.path / CHECKPOINT).unlink(missing_ok=True)


def _record_refusal(given: Json, error: FedkinError) -> None:
    """If `out` is set, a script may look there for the verdict: `flwr run` exits 0 regardless."""
    if given["out"]:
        with suppress(FedkinError):
            folder = RunFolder.choose(str(given["out"]), "", resume=False)
            folder.claim(resume=False)
            texts = {key: str(value) for key, value in given.items()}
            folder.write_result(result.failed(texts, str(error)))


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return result.INTERRUPTED
    return str(error) if isinstance(error, FedkinError) else f"{type(error).__name__}: {error}"

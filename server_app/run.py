"""One run, from its settings to its folder, on any Grid."""

from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError
from base.files import WriteError
from base.logs import LogFile, log_progress, logging_to
from server_app import recording
from server_app.external import fit_and_validate
from server_app.run_folder.folder import CHECKPOINT, LOG, RESULT, RunFolder
from server_app.startup.departures import start_again
from server_app.startup.identity import confirm_completed
from server_app.startup.implied import with_implied
from server_app.startup.session import agree, find_sites
from strategies.engine import checkpoint
from strategies.engine.federation import DepartureError
from strategies.registry import choose_methods
from strategies.settings import Settings, defaults, flatten


def prepare(config: Mapping[str, Any]) -> Settings:
    """Check all that can be checked without the sites, and settle the paths."""
    try:
        settings = Settings.load(with_implied(config))
        choose_methods(settings)
    except FedkinError as error:
        _record_refusal(defaults() | flatten(config), error)
        raise
    # Whoever mends a setting expects to repeat the command. The log keeps the first attempt.
    again = settings.out and RunFolder(Path(settings.out).expanduser()).holds_only_a_failure
    resume = settings.resume or bool(again)
    folder = RunFolder.choose(settings.out, settings.strategy.rpartition(":")[2], resume)
    return settings.model_copy(update={"out": str(folder.path), "resume": resume}).anchored()


def serve(grid: Grid, settings: Settings) -> RunFolder:
    """Carry out a prepared run. If it fails, save what it has done, say so, and raise."""
    folder = RunFolder.choose(settings.out, settings.strategy, settings.resume)
    if folder.completed:
        confirm_completed(folder.result(), settings)
        return folder
    folder.claim(settings.resume)
    with folder.locked(wait=False), logging_to(LogFile(folder.path / LOG)):
        if not folder.completed:  # by another process, a moment ago
            _attempt(grid, settings, folder)
    return folder


def _attempt(grid: Grid, settings: Settings, folder: RunFolder) -> None:
    (folder.path / RESULT).unlink(missing_ok=True)  # an earlier attempt's failure
    journal = None
    try:
        settings, roster, journal = find_sites(grid, settings, folder.path / CHECKPOINT)
        try:
            run = fit_and_validate(grid, session := agree(grid, settings, roster, journal))
        except DepartureError as error:
            start_again(roster.departed, roster, journal, settings, f"The step {error}")
            run = fit_and_validate(grid, session := agree(grid, settings, roster, journal))
        log_progress("Writing the results")
        if lead := next(iter(run.fits.outcomes.values()), None):
            folder.write_models(lead.job, lead.stored, session.rare, roster.corrected)
        result = recording.completed(session, run)
        result.history_sha256 = folder.write_history(journal.history)
        folder.write_result(result)
        checkpoint.discard(folder.path / CHECKPOINT)
    except BaseException as error:
        with suppress(FedkinError):  # a full disk must not hide the first cause
            if journal and journal.history:
                journal.save()
                folder.write_history(journal.history)
        with suppress(FedkinError):
            folder.write_result(recording.failed(settings.flat(), _cause(error), journal))
        if isinstance(error, WriteError | MemoryError):
            raise FedkinError(_cause(error)) from None
        raise


def _record_refusal(given: Json, error: FedkinError) -> None:
    """Write a failed result for settings that were refused.

    If `out` is set, a script may look there for the verdict: `flwr run` exits 0 regardless.
    """
    if given["out"]:
        with suppress(FedkinError):
            folder = RunFolder.choose(str(given["out"]), "", resume=False)
            folder.claim(resume=False)
            texts = {key: str(value) for key, value in given.items()}
            folder.write_result(recording.failed(texts, str(error)))


def _cause(error: BaseException) -> str:
    if not isinstance(error, Exception):  # Flower stops a run by an exit or an exception of its own
        return recording.INTERRUPTED
    if isinstance(error, WriteError):
        return f"{error} Then go on with the run by resume=true."
    if isinstance(error, MemoryError):
        return (
            "The run needs more memory than there is. Lower what sizes it, such as model.hidden, "
            "ifca.clusters, fmtc.width or data.vocabulary, or leave columns out."
        )
    return str(error) if isinstance(error, FedkinError) else f"{type(error).__name__}: {error}"

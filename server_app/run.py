"""One run, from its settings to its folder, on any Grid."""

import logging
from collections.abc import Mapping
from contextlib import suppress
from typing import Any

from flwr.serverapp import Grid

from data.arrays import Json
from data.errors import FedkinError
from models.plugins import Plugin
from server_app import result
from server_app.agreement import Agreement
from server_app.folder import CHECKPOINT, LOG, RESULT, RunFolder
from server_app.logs import log, logging_to
from server_app.roster import Roster, call_roll
from strategies.federation import Federation
from strategies.journal import Journal
from strategies.registry import choose_methods
from strategies.settings import Settings, defaults, flatten

#: Settings that may change on a resume, since they decide no model.
_FREE = ("out", "resume", "checkpoint-seconds", "federation.", "data.path", "data.home")


def prepare(config: Mapping[str, Any]) -> Settings:
    """Check all that can be checked without the sites, and settle the paths."""
    try:
        settings = Settings.load(config)
        choose_methods(settings)
    except FedkinError as error:
        _record_refusal(defaults() | flatten(config), error)
        raise
    folder = RunFolder.choose(settings.out, settings.strategy, settings.resume)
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
            # Flower drops some mistyped overrides silently, so show what is in force.
            changed = {"strategy": settings.strategy} | settings.changed()
            log.info("Settings: %s", " ".join(f"{key}={value}" for key, value in changed.items()))
            roster = call_roll(grid, settings)
            rows = sum(profile.rows for profile in roster.profiles.values())
            log.info("Sites: %d, with %d rows in all", len(roster.profiles), rows)
            identity = _identity(settings, roster)
            journal = Journal(folder.path / CHECKPOINT, settings.checkpoint_seconds, identity)
            if journal.resumed_at:
                log.info("Resuming after exchange %d", journal.resumed_at)
            _fit(grid, settings, roster, journal, folder)
        except BaseException as error:
            with suppress(FedkinError):  # a full disk must not hide the first cause
                if journal and journal.history:
                    journal.save()
                    folder.write_history(journal.history)
            with suppress(FedkinError):
                folder.write_result(result.failed(settings.flat(), _cause(error), journal))
            raise
    return folder


def _fit(
    grid: Grid, settings: Settings, roster: Roster, journal: Journal, folder: RunFolder
) -> None:
    task, kinds = choose_methods(settings)
    federation = Federation(roster.nodes, journal)
    agreement = Agreement(federation, settings, roster.profiles, task)
    agreement.start(grid)
    job = agreement.outcome

    methods = [kind(federation, job) for kind in kinds]
    for method in methods:
        method.check()
    for method in methods:
        method.start(grid)

    outcomes = {method.name: method.outcome for method in methods}
    chosen = outcomes[settings.strategy]
    folder.write_models(chosen.job, chosen.fit)
    folder.write_history(journal.history)
    folder.write_result(result.completed(job, outcomes, journal))
    (folder.path / CHECKPOINT).unlink(missing_ok=True)


def _record_refusal(given: Json, error: FedkinError) -> None:
    """If `out` is set, a script may look there for the verdict: `flwr run` exits 0 regardless."""
    if given["out"]:
        with suppress(FedkinError):
            folder = RunFolder.choose(str(given["out"]), "", resume=False)
            folder.claim(resume=False)
            texts = {key: str(value) for key, value in given.items()}
            folder.write_result(result.failed(texts, str(error)))


def _identity(settings: Settings, roster: Roster) -> Json:
    """Return what must stay the same for a resumed run to equal an unbroken one."""
    fixed = {key: value for key, value in settings.flat().items() if not key.startswith(_FREE)}
    if settings.model.from_file:  # it may have moved, but not changed
        plugin = Plugin.read(settings.model.name)
        fixed |= {"model.name": plugin.function, "the file of model.name": plugin.digest}
    return fixed | {f"the data of {site}": p.digest for site, p in roster.profiles.items()}


def _cause(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return result.INTERRUPTED
    return str(error) if isinstance(error, FedkinError) else f"{type(error).__name__}: {error}"

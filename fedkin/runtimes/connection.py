"""The deployment runtime: submit to a SuperLink, and follow the run in the folder that both see."""

import os
import tempfile
import time
import tomllib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from base.arrays import Json
from base.errors import FedkinError, UnreachableError, listing
from base.files import file_digest, write_whole
from base.logs import log
from data.settings import AT_NODES
from fedkin.deploy.kits import CoordinatorKit, open_kit
from fedkin.runtimes.following import Echo, record_failure
from fedkin.runtimes.staging import stage
from server_app import recording
from server_app.flower_private import Control, Submitted
from server_app.run_folder.folder import RESULT, RunFolder
from strategies.settings import Settings, differences, flatten

_STATUS_SECONDS = 2.0
_START_SECONDS = 120
_STOP_SECONDS = 30
#: How often a run is submitted, if Flower keeps losing its server.
_ATTEMPTS = 3
_UNSHARED = (
    "The server must see `out` under the same path as this command does. With compose, that is "
    "anywhere in runs/; if you have replaced that folder, restart the server."
)


@dataclass(frozen=True)
class Connection:
    control: Control
    defaults: Json
    from_kit: bool = False

    @classmethod
    def open(cls, name: str) -> Self:
        """Open a connection that Flower's config names, or that of a coordinator's kit."""
        if name in (known := _flowers_connections()):
            return cls(Control.named(name), {})
        if not Path(name).expanduser().is_dir():
            raise FedkinError(
                f"There is no runtime {name!r}. Choose embedded, simulation, ray:HOST:PORT, the "
                "folder of a coordinator's kit, or one of Flower's connections "
                f"({listing(known) or 'none'})."
            )
        if not isinstance(kit := open_kit(Path(name)), CoordinatorKit):
            raise FedkinError(f"{kit.path} is a site's kit. Only the coordinator starts runs.")
        return cls(
            Control.at(kit.control, kit.authority), flatten(kit.settings.settings), from_kit=True
        )

    def adapt(self, config: Json) -> Json:
        """Return a run's settings with those that the deployment implies.

        Nodes that are registered by name hold their own data, and all are waited for.
        """
        if not (sites := sum(bool(node.name) for node in self.control.nodes())):
            if self.from_kit:
                raise FedkinError("No site is registered. Add one with `fedkin deploy add`.")
            return self.defaults | config
        config = self.defaults | config | {"data.path": AT_NODES}
        wanted = str(config.get("federation.sites") or "auto")
        if wanted.isdecimal() and int(wanted) > sites:
            raise FedkinError(
                f"federation.sites is {wanted}, and {sites} are registered. Lower it, or unset it."
            )
        return config | {"federation.sites": sites if wanted == "auto" else wanted}

    def __call__(self, settings: Settings) -> None:
        folder, settings = RunFolder(Path(settings.out)), _with_files_in_reach(settings)
        if away := self._away():
            log.info("%s", away)
        try:
            ended = self._see_through(settings, folder)
        except KeyboardInterrupt:
            record_failure(folder, settings, recording.INTERRUPTED)
            raise
        if not folder.completed:
            cause = f"The run's server ended before the run did: {ended.details or ended.outcome}."
            remedy = "Go on with the run by resume=true." if folder.path.exists() else _UNSHARED
            error = record_failure(folder, settings, f"{cause} {remedy}")
            raise FedkinError(f"{error}\n{self._away()}".strip())

    def carry_out(self, app: Path, config: Json, folder: RunFolder, deadline: float) -> Submitted:
        """Submit a staged app that logs to the folder, and return once it has ended."""
        echo = Echo(folder)
        return self._follow(self.control.submit(app, config), folder, echo, deadline)

    def _away(self) -> str:
        """Say which registered sites are offline.

        The server sees only the nodes that are online, so it cannot name the others.
        """
        with suppress(UnreachableError):
            if away := sorted(x.name for x in self.control.nodes() if x.name and not x.online):
                return f"No node is online for {listing(away)}."
        return ""

    def _see_through(self, settings: Settings, folder: RunFolder) -> Submitted:
        deadline, going = settings.federation.deadline, self._going_on(settings)
        for attempt in range(1, _ATTEMPTS + 1):
            if going and attempt == 1:
                log.info("The run is still going on. Following it")
                echo = Echo(folder, heard=going.started)
                ended = self._follow(going.id, folder, echo, deadline)
            else:
                with tempfile.TemporaryDirectory() as scratch:
                    stage(app := Path(scratch, "app"), settings)
                    (folder.path / RESULT).unlink(missing_ok=True)  # an earlier attempt's failure
                    log.info("Submitting the run")
                    ended = self.carry_out(app, settings.flat(), folder, deadline)
            if folder.completed or not ended.lost:
                break
            log.info("Flower has lost the run's server.")
            settings = settings.model_copy(update={"resume": True})
            Echo(folder).follow(_STOP_SECONDS, until=folder.is_free)  # it may be saving its state
        return ended

    def _going_on(self, settings: Settings) -> Submitted | None:
        """Return the run that an earlier command submitted for this folder, if it goes on."""
        for run in self.control.runs() if settings.resume else ():
            if not run.outcome and run.config.get("out") == settings.out:
                changed = differences(run.config, settings.flat())
                if changed := [x for x in changed if not x.startswith(("resume", "federation"))]:
                    raise FedkinError(
                        f"The run in {settings.out} is still going on, with another "
                        f"{listing(changed)}. Give its settings, or choose another `out`."
                    )
                return run
        return None

    def _follow(self, run: int, folder: RunFolder, echo: Echo, deadline: float) -> Submitted:
        """Repeat a run's log until the run has ended. On an interruption, stop the run."""
        before, down = folder.written(), False
        begun = reached = time.monotonic()
        try:
            while True:
                echo.follow(_STATUS_SECONDS)
                try:
                    (state,) = self.control.runs(run)
                except UnreachableError:
                    if folder.written() != before:
                        return Submitted(run, {}, True, "unknown", "")
                    if time.monotonic() - reached > deadline + _START_SECONDS:
                        raise
                    if not down:
                        log.info("The SuperLink does not answer. Waiting for it")
                    down = True
                    continue
                reached, down = time.monotonic(), False
                if state.outcome:
                    echo.follow(0)
                    return state
                if not echo.heard and reached - begun > _START_SECONDS:
                    self.control.stop(run)
                    idle = "No server has taken the run up. Start it: `fedkin deploy start server`."
                    silent = f"The run's log is silent. {_UNSHARED}"
                    raise FedkinError(silent if state.started else idle)
        except KeyboardInterrupt:
            log.info("Stopping the run")
            with suppress(FedkinError):
                self.control.stop(run)
                echo.follow(_STOP_SECONDS, until=folder.is_free)
            raise


def _with_files_in_reach(settings: Settings) -> Settings:
    """Copy them to beside the run folder: the server may see nothing else of this host."""
    copies = {}
    for key, path in settings.files.items():
        if (file := Path(path)).is_file():
            copy = Path(settings.out).parent / ".inputs" / file_digest(file)[:16] / file.name
            RunFolder(copy.parent).make()
            write_whole(copy, file.read_bytes())
            copies[key] = str(copy)
    return settings.varied(copies)


def _flowers_connections() -> list[str]:
    """Read Flower's config directly: its own reader would create one."""
    path = Path(os.environ.get("FLWR_HOME") or "~/.flwr", "config.toml").expanduser()
    try:
        connections = tomllib.loads(path.read_text("utf-8")).get("superlink", {})
    except OSError:
        return []
    except ValueError as error:
        raise FedkinError(f"Flower's config {path} is not TOML: {error}. Correct it.") from None
    return [name for name, entry in connections.items() if isinstance(entry, dict)]

"""A second ServerApp, which `fedkin join` submits: a deployed site joins a completed run."""

import json
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from base.arrays import Json
from base.errors import FedkinError, at_site
from server_app import joining
from server_app.logs import LogFile, logging_to
from server_app.run_folder.folder import LOG, RunFolder
from server_app.run_folder.stored import Stored
from server_app.startup.roll_call import online
from strategies.engine.contract import Job, Plan
from strategies.engine.federation import Federation
from strategies.engine.journal import Journal
from strategies.engine.procedure import Procedure

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = RunFolder(Path(str(context.run_config["out"])))
    with folder.locked(), logging_to(LogFile(folder.path / LOG)):
        join(grid, folder, **json.loads(str(context.run_config["options"])))


def join(grid: Grid, folder: RunFolder, site: str, more: Json) -> None:
    result, stored = folder.result(), Stored(folder.path)
    job = joining.admit(site, result, stored, more)
    up = online(grid, job.settings.federation.deadline)
    if not (nodes := {name: node for node, name in up.names.items() if name == site}):
        raise FedkinError(f"No node is online as {site!r}. Start it, and join again.")
    federation = Federation(nodes, Journal(None, 0), up.remote, recourse="join again.")
    procedure = _Joining(federation, job, result, stored)
    procedure.start(grid)
    if not procedure.outcome.entry["placed_by"]:
        with at_site(site):
            raise FedkinError(f"no row of its file has a {stored.schema.target.name!r}. Add some.")
    joining.record(folder, result, stored, site, procedure.outcome)


class _Joining(Procedure[joining.Newcomer]):
    name = "joining"

    def __init__(self, federation: Federation, job: Job, result: Json, stored: Stored) -> None:
        super().__init__(federation, job)
        self._run = result, stored

    def plan(self) -> Plan[joining.Newcomer]:
        return joining.welcome(self.job, *self._run)

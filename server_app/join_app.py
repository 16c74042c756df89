"""A second ServerApp, which `fedkin join` submits: a deployed site joins a completed run."""

import json
from contextlib import suppress
from pathlib import Path

from flwr.app import Context
from flwr.serverapp import Grid, ServerApp

from base.arrays import Json
from base.errors import FedkinError, at_site
from base.logs import LogFile, logging_to
from server_app.joining import Joining
from server_app.run_folder.folder import LOG, RunFolder
from server_app.startup.roll_call import Earlier, RollCall, online

app = ServerApp()


@app.main()
def main(grid: Grid, context: Context) -> None:
    folder = RunFolder(Path(str(context.run_config["out"])))
    with folder.locked(), logging_to(LogFile(folder.path / LOG)):
        join(grid, folder, **json.loads(str(context.run_config["options"])))


def join(grid: Grid, folder: RunFolder, site: str, more: Json, again: bool = False) -> None:
    joining = Joining(folder, site, more, again)
    names, remote = online(grid, joining.job.settings.federation.deadline)
    if not (nodes := [node for node, name in names.items() if name == site]):
        raise FedkinError(f"No node is online as {site!r}. Start it, and join again.")
    # The roll call needs all of the run's columns, and joining may do without some.
    with suppress(FedkinError):
        roster = RollCall(grid, joining.job.settings, Earlier({site}, 1), {}).call()
        joining.corrected = roster.corrected.get(site, ())
    if not joining.add(grid, nodes[0], remote, "Bring it back, then join again."):
        with at_site(site):
            target = joining.job.schema.target.name
            raise FedkinError(f"no row of its file has a {target!r}. Add some.")

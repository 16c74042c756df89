"""The two ways to join a run: with the new site's file at hand, or through its deployed node."""

import json
import tempfile
from pathlib import Path

import numpy as np

from base.arrays import Json
from base.errors import FedkinError, at_site, listing
from client_app.hosting import Host
from data.settings import AT_NODES
from data.tables.table import Table
from fedkin.runtimes.connection import Connection
from fedkin.runtimes.embedded import EmbeddedGrid
from fedkin.runtimes.staging import stage
from fedkin.saved.personalising import rows_of_site
from server_app.joining import Joining
from server_app.report.formatting import format_number
from server_app.report.summary import newcomer
from server_app.result import Result
from server_app.run_folder.folder import RunFolder
from server_app.run_folder.stored import Stored

EITHER = "Give either the site's rows, or the runtime where its node is."
_OVERFLOW = "That happens when a loss overflows: look for huge values in its rows."


def with_file(joining: Joining, stored: Stored, table: Table | None) -> None:
    """Add a site whose rows are at hand, by giving it a node in this process."""
    if not joining.needs_rows and (table is None or not len(table)):
        joining.add_common()
        return
    if table is None:
        raise FedkinError(EITHER)
    (name,), target = joining.job.sites, stored.schema.target.name
    with at_site(name):
        table = rows_of_site(stored, table, name)
        grid = EmbeddedGrid(at_hand=Host(lambda: {name: lambda: table}))
        with np.errstate(over="ignore", invalid="ignore"):
            if joining.add(grid, grid.get_node_ids()[0], False, _OVERFLOW):
                return
        places = ", or its coordinates" if (stored.description.welcome or {}).get("places") else ""
        table.require(target, f"A site's labels decide its model. Add the column{places}.")
        raise FedkinError(f"no row of {table.origin} has a {target!r}. Add some{places}.")


def through_node(folder: RunFolder, site: str, runtime: str, more: Json, again: bool) -> None:
    """Add a site through its node, by submitting a small ServerApp to the deployment."""
    more = more | {"data.path": AT_NODES}
    settings = Joining(folder, site, more, again).job.settings
    connection = Connection.open(runtime)
    if site not in (registered := [node.name for node in connection.control.nodes() if node.name]):
        raise FedkinError(
            f"No node is registered as {site!r}, only as {listing(registered) or 'nothing'}. "
            "Add the site with `fedkin deploy add`, and start its node."
        )
    options = {"site": site, "more": more, "again": again}
    config = {"out": str(folder.path), "options": json.dumps(options)}
    with tempfile.TemporaryDirectory() as scratch:
        stage(app := Path(scratch, "app"), settings, "server_app.join_app:app")
        ended = connection.carry_out(app, config, folder, settings.federation.deadline)
    if ended.outcome != "completed":
        raise FedkinError(ended.details or f"The joining was {ended.outcome}. Join again.")


def placement(result: Result, site: str) -> str:
    """Say where a site has just been placed and, if it was in the run before, where it was."""
    now = newcomer(result, site)
    if not (earlier := result.sites[site].as_json().get("earlier")):
        return now
    old = earlier[-1]
    was = f"{site!r} was in " + ("the run" if old["group"] is None else f"group {old['group']}")
    linked = (b if a == site else a for a, b, _ in result.details.edges if site in (a, b))
    if neighbours := listing(old.get("neighbours", linked)):
        was += f", with the neighbours {neighbours}"
    lines = [f"{was}.", now]
    if scores := ", ".join(f"{name} {format_number(x)}" for name, x in old["retest"].items()):
        lines.append(f"Its earlier model, on the same rows: {scores}")
    return "\n".join(
        [*lines, "The earlier model is kept, and `fedkin export --earlier 1` writes it."]
    )

"""Reading a graph from the user's edge file."""

from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from base.files import file_digest
from data.cleaning.columns import clean
from data.formats.registry import read_table, stem
from data.reading import Reading
from data.tables.cells import per_value
from data.tables.labels import site_name
from data.tables.table import Table
from strategies.engine import Job
from strategies.gtv.maths.graph import Graph

_HEAVIEST = 1e30
_READING = Reading(names=("source", "target", "weight"), verbatim=("source", "target"))


def given_graph(job: Job) -> Graph:
    """Read the user's file of `source,target,weight`. Without weights, every edge weighs 1.

    It may also name the held-out sites, which come last.
    """
    path, sites = Path(job.settings.gtv.edge_file), job.sites + job.held_out
    if not path.is_file():
        raise FedkinError(
            f"gtv.graph names {path}, which is not a file. "
            "Give an edge file, or one of coordinates, models, gradients, mmd, mmd-test and kl."
        )
    return _read(path, file_digest(path), sites, job.settings.data.settle(_READING, stem(path)))


@lru_cache(maxsize=1)
def _read(path: Path, digest: str, sites: tuple[str, ...], reading: Reading) -> Graph:
    """Read and check the file, once for each `digest` of its content.

    A run checks its graph before it fits, and may fit many times.
    """
    table = clean(read_table(path, reading), reading)
    ends = np.column_stack([_positions(table, column, sites) for column in ("source", "target")])
    if (loops := ends[:, 0] == ends[:, 1]).any():
        table.refuse("target", loops, "is also the source. Remove the line.")
    weights = np.ones(len(table))
    if "weight" in table.columns:
        weights = table.numbers("weight", "Correct it.")
    elif others := sorted(table.columns.keys() - {"source", "target"}):
        table.require("weight", f"Rename {others[0]!r} if it holds the weights, or remove it.")
    if not (sound := (weights >= 0) & (weights <= _HEAVIEST)).all():
        remedy = f"Give a number from 0 to {_HEAVIEST:g}."
        table.refuse("weight", ~sound, f"is not a weight. {remedy}")
    ends = np.sort(ends)
    _, first, edge_of = np.unique(ends @ [len(sites), 1], return_index=True, return_inverse=True)
    if (conflicts := weights != weights[first][edge_of]).any():
        table.refuse("weight", conflicts, "differs from an earlier line for this edge. Keep one.")
    present = weights[first] > 1 / _HEAVIEST  # a kernel's far tail would only underflow
    return Graph(len(sites), ends[first][present], weights[first][present])


def _positions(table: Table, column: str, sites: Sequence[str]) -> Array:
    """Return the position among the `sites` of each name in this column."""
    table.require(column, "An edge file has the columns source,target,weight.")
    known = {site: position for position, site in enumerate(sites)}
    positions = per_value(table[column], lambda name: known.get(site_name(name), -1), np.int64)
    if (positions < 0).any():
        table.refuse(column, positions < 0, f"is not a site. Choose from {listing(sites, 4)}.")
    return positions

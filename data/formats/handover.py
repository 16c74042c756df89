"""Tables from memory in one file, so that nodes in other processes can open them."""

import json
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

import numpy as np

from base.arrays import Array
from data.tables.cells import TEXT
from data.tables.table import Table

SUFFIX = ".sites"


def write_sites(tables: Mapping[str, Table], path: Path) -> None:
    """Write the sites' tables as an npz file. Text and all other fields go in as JSON."""
    arrays: dict[str, Array] = {}
    for number, table in enumerate(tables.values()):
        text = {name: x.tolist() for name, x in table.columns.items() if x.dtype == TEXT}
        others = [name for name in table.columns if name not in text]
        arrays |= {f"{number}/{at}": table.columns[name] for at, name in enumerate(others)}
        rest = [text, others, len(table), sorted(table.typed)]
        rest += table.faults, table.shapes, table.levels
        arrays[str(number)] = np.frombuffer(json.dumps(rest).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, sites=json.dumps([*tables]), **arrays)


def open_sites(path: Path) -> dict[str, Callable[[], Table]]:
    """Return each site's name, with a function that loads its table from the file."""
    archive = np.load(path)

    def load(number: int) -> Table:
        rest = json.loads(archive[str(number)].tobytes())
        text, others, rows, typed, faults, shapes, levels = rest
        columns = {name: np.array(cells, TEXT) for name, cells in text.items()}
        columns |= {name: archive[f"{number}/{at}"] for at, name in enumerate(others)}
        return Table(
            "its table",
            columns,
            np.arange(1, rows + 1),
            "from memory",
            typed=frozenset(typed),
            faults=faults,
            levels={name: tuple(order) for name, order in levels.items()},
            shapes={name: tuple(shape) for name, shape in shapes.items()},
        )

    return {site: partial(load, at) for at, site in enumerate(json.loads(str(archive["sites"])))}

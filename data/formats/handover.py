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
    index = {}
    for number, (site, table) in enumerate(tables.items()):
        text = {name: x.tolist() for name, x in table.columns.items() if x.dtype == TEXT}
        others = [name for name in table.columns if name not in text]
        arrays |= {f"{number}/{at}": table.columns[name] for at, name in enumerate(others)}
        rest = {"text": text, "others": others, "typed": sorted(table.typed), "rows": len(table)}
        rest |= {"faults": table.faults, "shapes": table.shapes}
        arrays[str(number)] = np.frombuffer(json.dumps(rest).encode(), np.uint8)
        index[site] = number
    with path.open("wb") as file:
        np.savez(file, allow_pickle=False, index=json.dumps(index), **arrays)


def open_sites(path: Path) -> dict[str, Callable[[], Table]]:
    """Return each site's name, with a function that loads its table from the file."""
    archive = np.load(path)

    def load(site: str, number: int) -> Table:
        rest = json.loads(archive[str(number)].tobytes())
        columns = {name: np.array(cells, TEXT) for name, cells in rest["text"].items()}
        columns |= {name: archive[f"{number}/{at}"] for at, name in enumerate(rest["others"])}
        lines = np.arange(1, rest["rows"] + 1)
        shapes = {name: tuple(shape) for name, shape in rest["shapes"].items()}
        said = {"typed": frozenset(rest["typed"]), "faults": rest["faults"], "shapes": shapes}
        return Table("its table", columns, lines, "from memory", **said)

    return {site: partial(load, site, n) for site, n in json.loads(str(archive["index"])).items()}

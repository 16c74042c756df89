"""Federations of any size. The made-up ones have a CSV file for each site."""

from pathlib import Path

import numpy as np

from base.arrays import Array, Json
from benchmarks.tools import mnist

INPUTS, GROUPS = 10, 4
COLUMNS, CLUSTERS = 50, 5


def regressions(folder: Path, sites: int, rows: int, seed: int) -> Json:
    """Each of four groups has standard normal weights. The noise is 0.5."""
    rng = np.random.default_rng(seed)
    weights = rng.normal(size=(GROUPS, INPUTS))
    for site in range(sites):
        x = rng.normal(size=(rows, INPUTS))
        _write(folder, site, x, x @ weights[site % GROUPS] + 0.5 * rng.normal(size=rows))
    return {"data.path": str(folder), "data.target": "y"}


def blobs(folder: Path, sites: int, rows: int, seed: int) -> Json:
    """All sites' rows lie around the same five centres."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(CLUSTERS, COLUMNS))
    for site in range(sites):
        labels = rng.integers(CLUSTERS, size=rows)
        _write(folder, site, centres[labels] + 2 * rng.normal(size=(rows, COLUMNS)), labels)
    return {"data.path": str(folder), "data.target": "y"}


def pixels(folder: Path, sites: int, rows: int, seed: int) -> Json:
    """MNIST, whose 784 columns make the server's share large. It needs no files of its own."""
    dealt = {"data.partition": "iid", "data.sites": sites, "data.rows": rows, "seed": seed}
    return mnist() | dealt | {"fmtc.clusters": 10}


def _write(folder: Path, site: int, x: Array, y: Array) -> None:
    folder.mkdir(exist_ok=True)
    header = ",".join([*(f"x{column}" for column in range(x.shape[1])), "y"])
    path = folder / f"s{site:05d}.csv"
    np.savetxt(path, np.column_stack([x, y]), "%.5g", ",", header=header, comments="")

"""Rows as the Python API takes them: a file, a DataFrame, a dict of columns, or arrays."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from base.arrays import Json
from base.errors import FedkinError, at_site, suggestion
from data.expressions import SITE
from data.formats import handover
from data.formats.by_cell import from_cells
from data.formats.frames import from_columns
from data.formats.registry import read_table
from data.pictures import pictures_in
from data.reading import Reading
from data.settings import LABEL
from data.sources.partitions import by_column
from data.tables.labels import site_name
from data.tables.table import Table

#: A path, a DataFrame, a mapping of columns, an array `x`, or a pair `(x, y)`.
Rows: TypeAlias = Any
#: Each site's rows by its name, or a DataFrame with a column of sites.
Sites: TypeAlias = Mapping[Any, Rows] | Any
_Y = "y"


def as_table(rows: Rows, reading: Reading, target: str = _Y) -> Table:
    if isinstance(rows, str | PathLike):
        table = read_table(Path(rows), reading)
        if any(map(pictures_in, table.columns.values())):
            # Subfolders are classes, whatever the run's own files called those.
            names = {LABEL: target or LABEL}
            return replace(table, columns={names.get(k, k): x for k, x in table.columns.items()})
        return table
    if isinstance(rows, tuple) and len(rows) == 2:
        columns = _columns(rows[0]) | {target: rows[1]}
    else:
        columns = rows if hasattr(rows, "items") else _columns(rows)
    origin = "the given table"
    return from_cells(columns.items(), origin) if reading.by_cell else from_columns(columns, origin)


@contextmanager
def handed_over(sites: Sites | None, config: Json, by_cell: bool = False) -> Iterator[Json]:
    """Yield settings under which nodes find these sites. Their file lasts for the block."""
    if sites is None:
        yield config
        return
    if config.get("data.path"):
        raise FedkinError("`sites` and data.path both give the rows. Keep one.")
    if hasattr(sites, "groupby"):
        column = config.get("data.site-column") or SITE
        config, sites = config | {"data.site-column": column}, _by_site(sites, column)
    if not isinstance(sites, Mapping) or not sites or len(set(map(site_name, sites))) < len(sites):
        raise FedkinError(
            "`sites` must be a dict that gives each site's name its rows, or a DataFrame."
        )
    if any(isinstance(rows, tuple) for rows in sites.values()):
        config = config | {"data.target": config.get("data.target") or _Y}
    tables = {}
    for site, rows in sites.items():
        with at_site(str(site)):
            if isinstance(rows, str | PathLike):
                raise FedkinError("`sites` takes tables. Put files in a folder, as data.path.")
            reading = Reading(by_cell=by_cell)
            tables[site_name(site)] = as_table(rows, reading, config.get("data.target", _Y))
    with tempfile.TemporaryDirectory(prefix="fedkin") as folder:
        path = Path(folder, f"memory{handover.SUFFIX}")
        handover.write_sites(tables, path)
        yield config | {"data.path": str(path)}


def _by_site(frame: Any, column: str) -> dict[str, Rows]:
    if column not in frame.columns:
        raise FedkinError(
            f"The DataFrame has no column {column!r}.{suggestion(column, map(str, frame.columns))} "
            "Name the column of sites in `site_column`."
        )
    rest, names = frame.drop(columns=column), from_columns({column: frame[column]}, "the DataFrame")
    return {site: rest.iloc[rows] for site, rows in by_column(names, column.strip()).items()}


def _columns(x: Any) -> dict[Any, Any]:
    if hasattr(x, "items"):
        return dict(x.items())
    try:
        array = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    except ValueError:
        array = np.empty(())
    if not array.ndim or (array.dtype == object and array.ndim == 1):
        raise FedkinError("Rows must be a DataFrame, a dict of columns, an array or a pair (x, y).")
    if array.ndim == 2 and array.dtype.kind not in "biuf":
        return {f"x_{at}": column for at, column in enumerate(array.T)}
    return {"x": array}

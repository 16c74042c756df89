"""Rows as the Python API takes them: a file, a DataFrame, columns, arrays or a Dataset."""

import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from base.arrays import Json
from base.errors import FedkinError, at_site, listing, suggestion
from data.expressions import SITE
from data.formats import handover
from data.formats.bundles import join_split
from data.formats.by_cell import from_cells
from data.formats.frames import from_columns, from_pairs, named_columns
from data.formats.objects import as_arrays, is_a, with_arrays
from data.formats.registry import read_table
from data.pictures import pictures_in
from data.reading import Reading
from data.settings import LABEL
from data.sources.partitions import by_column
from data.tables.labels import site_name
from data.tables.table import Table
from fedkin.given_datasets import columns_of, is_dataset, label_column, partitions

#: A path, a DataFrame, a mapping of columns, an array `x`, a pair `(x, y)`, or a Dataset.
Rows: TypeAlias = Any
#: Each site's rows in a dict or list, a partitioner, or one table with a column of sites.
Sites: TypeAlias = Mapping[Any, Rows] | Any
_Y = "y"


def as_table(rows: Rows, reading: Reading, target: str = _Y) -> Table:
    """Read any kind of rows. Labels that come without a name get that of the `target`."""
    if isinstance(rows, str | PathLike):
        table = read_table(Path(rows), reading)
        if any(map(pictures_in, table.columns.values())):
            # Subfolders are classes, whatever the run's own files called those.
            names = {LABEL: target or LABEL}
            return replace(table, columns={names.get(k, k): x for k, x in table.columns.items()})
        return table
    if is_a(rows, "datasets", "DatasetDict"):
        if rows.keys() != {"train", "test"}:
            raise FedkinError(f"Its splits are {listing(rows)}. Give one, or 'train' and 'test'.")
        return join_split(
            {part: as_table(rows[part], reading, target) for part in ("train", "test")}
        )
    if is_dataset(rows):
        columns = columns_of(rows, target or _Y)
    elif isinstance(rows, tuple) and len(rows) == 2:
        columns = _columns(rows[0]) | {target or _Y: rows[1]}
    else:
        columns = rows if hasattr(rows, "items") else _columns(rows)
    origin, table_of = "the given table", from_cells if reading.by_cell else from_pairs
    return with_arrays(table_of, named_columns(columns.items(), origin), origin, is_dataset(rows))


@contextmanager
def handed_over(sites: Sites | None, config: Json, by_cell: bool = False) -> Iterator[Json]:
    """Yield settings under which nodes find these sites. Their file lasts for the block."""
    if sites is None:
        yield config
        return
    if config.get("data.path"):
        raise FedkinError("`sites` and data.path both give the rows. Keep one.")
    sites = dict(enumerate(sites)) if isinstance(sites, list) else partitions(sites)
    reading, target = Reading(by_cell=by_cell), config.get("data.target", "")
    column, given = config.get("data.site-column") or SITE, [sites]
    if hasattr(sites, "groupby") or (is_dataset(sites) and not isinstance(sites, Mapping)):
        config = config | {"data.site-column": column}
        tables = _by_site(sites, column, reading, target)
    else:
        tables, given = _tables(sites, reading, target), [*sites.values()]
    if any(isinstance(rows, tuple) for rows in given):
        config = config | {"data.target": target or _Y}
    elif not (target or config.get("data.formula")) and any(map(is_dataset, given)):
        config = config | {"data.target": label_column(next(iter(tables.values())))}
    with tempfile.TemporaryDirectory(prefix="fedkin") as folder:
        path = Path(folder, f"memory{handover.SUFFIX}")
        handover.write_sites(tables, path)
        yield config | {"data.path": str(path)}


def _tables(sites: Any, reading: Reading, target: str) -> dict[str, Table]:
    if is_a(sites, "datasets", "DatasetDict") and "train" in sites:
        raise FedkinError(
            "`sites` holds splits, not sites. Give a partitioner of the split 'train'."
        )
    if not isinstance(sites, Mapping) or not sites or len(set(map(site_name, sites))) < len(sites):
        raise FedkinError(
            "`sites` must be a dict that gives each site's name its rows, a list, a partitioner, "
            "or one table with a column of sites."
        )
    tables = {}
    for site, rows in sites.items():
        with at_site(str(site)):
            if isinstance(rows, str | PathLike):
                raise FedkinError("`sites` takes tables. Put files in a folder, as data.path.")
            tables[site_name(site)] = as_table(rows, reading, target)
    return tables


def _by_site(rows: Any, column: str, reading: Reading, target: str) -> dict[str, Table]:
    """Cut one DataFrame or data set into the sites that its `column` names."""
    whole = as_table(rows, reading, target) if is_dataset(rows) else rows
    if column not in whole.columns:
        raise FedkinError(
            f"The table has no column {column!r}.{suggestion(column, map(str, whole.columns))} "
            "Name the column of sites in `site_column`, or give each site's rows in a dict."
        )
    if isinstance(whole, Table):
        rest = replace(
            whole,
            columns={k: x for k, x in whole.columns.items() if k != column},
            levels={k: x for k, x in whole.levels.items() if k != column},
        )
        return {site: rest.take(members) for site, members in by_column(whole, column).items()}
    frame, names = rows.drop(columns=column), from_columns({column: rows[column]}, "the DataFrame")
    parts = by_column(names, column.strip())
    return _tables({site: frame.iloc[members] for site, members in parts.items()}, reading, target)


def _columns(x: Any) -> dict[Any, Any]:
    if hasattr(x, "items"):
        return dict(x.items())
    try:
        x = as_arrays(x) if isinstance(x, list) or is_a(x, "torch", "Tensor") else x
        array = np.asarray(x.toarray() if hasattr(x, "toarray") else x)
    except (OSError, ValueError):
        array = np.empty(())
    if not array.ndim or (array.dtype == object and array.ndim == 1):
        raise FedkinError(
            "Rows must be a DataFrame, a dict of columns, an array, a pair (x, y) or a Dataset, "
            "such as a DataLoader's `dataset`."
        )
    if array.ndim == 2 and array.dtype.kind not in "biuf":
        return {f"x_{at}": column for at, column in enumerate(array.T)}
    return {"x": array}

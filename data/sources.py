"""From the data settings to the sites and their tables."""

from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from data.builtin import IMAGE, load_builtin
from data.cells import label_codes
from data.errors import FedkinError, listing, suggestion
from data.partitions import PARTITIONS, Deal, Source, by_column
from data.readers import FORMATS, is_readable, read_table, stem
from data.settings import DataSettings
from data.table import Table

_BUILTIN_SITES = 40
_BUILTIN_ROWS = 60


def open_source(settings: DataSettings, seed: int) -> Source:
    """Return each site's name and a function that loads its table."""
    if not settings.path:
        table = load_builtin(settings.name, Path(settings.home).expanduser())
        return _dealt(table, settings, seed, _BUILTIN_ROWS)
    path = Path(settings.path)
    if not path.exists():
        raise FedkinError(
            f"data.path names {path}, which does not exist. Correct it; under `flwr run`, "
            "give an absolute path."
        )
    if settings.classes and (path.is_dir() or settings.site_column):
        raise FedkinError(
            "data.classes chooses among rows to deal out, and these rows have their sites. "
            "Unset it, or remove the other rows from the files."
        )
    if path.is_dir():
        return _folder(path)
    table = read_table(path)
    if not len(table):
        raise FedkinError(f"{path} has a header but no rows. Add the sites' rows.")
    if settings.site_column:
        return _by_site_column(table, settings.site_column)
    if settings.sites == "auto":
        raise FedkinError(
            f"{path} is one file, and nothing says which site a row belongs to. Set "
            "data.site-column, or data.sites to deal the rows out at random."
        )
    return _dealt(table, settings, seed, None)


def _folder(folder: Path) -> Source:
    files: dict[str, Path] = {}
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "~$")) or path.is_dir() or not is_readable(path):
            continue
        if (other := files.setdefault(stem(path), path)) != path:
            raise FedkinError(
                f"{other} and {path} both hold site {stem(path)!r}. Rename or remove one."
            )
    if not files:
        raise FedkinError(f"{folder} holds no site's file. Add one per site, as {FORMATS}.")
    return {name: partial(read_table, path) for name, path in files.items()}


def _by_site_column(table: Table, column: str) -> Source:
    table.require(column, "Correct data.site-column.")
    rest = replace(table, columns={k: cells for k, cells in table.columns.items() if k != column})
    return {name: partial(rest.take, rows) for name, rows in by_column(table, column).items()}


def _dealt(table: Table, settings: DataSettings, seed: int, most: int | None) -> Source:
    if settings.classes:
        table = _of_classes(table, settings.target_column, settings.classes)
    usual = "rotate" if not settings.path and IMAGE in table.columns else "iid"
    sites = _BUILTIN_SITES if settings.sites == "auto" else settings.sites
    rows = None if settings.rows == "auto" else settings.rows
    partition = PARTITIONS[usual if settings.partition == "auto" else settings.partition]
    return partition(table, Deal(sites, rows, most, seed))


def _of_classes(table: Table, column: str, classes: tuple[str, ...]) -> Table:
    table.require(column, "Correct data.target.")
    labels = np.strings.strip(table[column])
    for name in classes:
        if (label_codes(labels, (name,)) < 0).all():
            known = sorted(set(labels.tolist()))
            raise FedkinError(
                f"data.classes names {name!r}, which no row of {table.origin} has."
                f"{suggestion(name, known)} Choose from {listing(known, 20)}."
            )
    return table.take(label_codes(labels, classes) >= 0)

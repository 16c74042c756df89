"""Using a run from its folder alone."""

import json
from collections.abc import Iterable, Mapping
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from data.arrays import Array, Json
from data.bundles import USER
from data.errors import FedkinError, at_site, listing, suggestion
from data.partitions import by_column
from data.readers import from_columns, is_leaf, read_table
from data.schema import Schema
from data.table import Table
from fedkin import joining
from models.base import Trainable
from models.network import Network
from models.registry import restore_model
from server_app.folder import FORMAT, MODEL, RESULT, SOURCE, WEIGHTS, RunFolder
from server_app.summary import summary
from strategies.contract import Fit, Job, Pick
from strategies.settings import Settings

if TYPE_CHECKING:
    import torch

Rows: TypeAlias = str | PathLike[str] | Mapping[str, Iterable[Any]] | Table


class Run:
    """A completed run: its result, and each site's model."""

    def __init__(self, path: Path) -> None:
        self.path = path.expanduser().absolute()
        self._read()

    def _read(self) -> None:
        self.result: Json = _completed_result(self.path)
        """The content of result.json."""
        try:
            self._saved = saved = json.loads((self.path / MODEL).read_bytes())
            self._model = restore_model(saved["model"])
            if isinstance(self._model, Network):
                self._model = self._model.from_copy(self.path / SOURCE)
            self._schema = Schema.model_validate(saved["schema"])
            self._site_column: str = saved["site_column"]
            self._missing: list[str] = saved["missing"]
            self._rows: dict[str, int] = saved["sites"]
            self._parameters = load_file(self.path / WEIGHTS)
            self._weights_of(max(self._rows, key=self._rows.__getitem__))
        except (OSError, LookupError, ValueError, SafetensorError):
            raise FedkinError(
                f"{MODEL}, {WEIGHTS} or a model's own {SOURCE} in {self.path} is missing or "
                "damaged. Copy the whole run folder again."
            ) from None

    def __repr__(self) -> str:
        return f"fedkin.load({str(self.path)!r})"

    @property
    def sites(self) -> list[str]:
        """The sites that have a model."""
        return list(self._rows)

    @property
    def groups(self) -> dict[str, int | None]:
        return {name: site["group"] for name, site in self.result["sites"].items()}

    def summary(self) -> str:
        """Return the groups and scores as `fedkin run` prints them."""
        return summary(self.result, self.path)

    def parameters(self, site: str) -> dict[str, Array]:
        """Return a site's parameters by name. They act on encoded rows."""
        return self._model.unpack(self._weights_of(site))

    def module(self, site: str) -> "torch.nn.Module":
        """Return a site's supervised model as a torch module. It acts on encoded rows."""
        return self._model.module(self._weights_of(site))

    def encode(self, rows: Rows, site: str = "") -> Any:
        """Return rows as the models take them: an array, which is sparse if there is text.

        `site` matters only if sites have different columns.
        """
        return self._schema.encode(_table(rows).cleaned(self._missing), site)

    def predict(self, rows: Rows, site: str | None = None) -> Array:
        """Predict for a file, a DataFrame or a mapping of columns, in the order of its rows.

        Each row gets the model of `site` or, without it, of the site in the run's site column.
        A prediction is a label as it was written, a number in the target's units, or a cluster.
        """
        table = _table(rows)
        parts = self._rows_by_site(table) if site is None else {site: np.arange(len(table))}
        values = [
            self._model.predict(self._weights_of(name), self.encode(table.take(own), name))
            for name, own in parts.items()
        ]
        if not values:
            return np.empty(0)
        order = np.argsort(np.concatenate(list(parts.values())))
        return self._schema.target.decode(np.concatenate(values)[order])

    def join(self, rows: Rows, site: str) -> int | None:
        """Give a new site a model, by its labelled rows or its coordinates, and add it to the run.

        Return its group. No other site's model changes.
        """
        folder, table = RunFolder(self.path), _table(rows)
        with folder.locked():
            self._read()  # another site may have joined since
            joining.admit(site, self.result, self._saved["welcome"])
            assert isinstance(self._model, Trainable)
            job = Job(Settings.load(self.result["settings"]), self._schema, (site,), self._model)
            with at_site(site):
                own = joining.own_rows(table, site, self._column_in(table)).cleaned(self._missing)
            host = self._as_fit()
            fit, entry = joining.receive(job, own, host)
            parameters = self._parameters
            if len(fit.weights.options) > len(host.weights.options):
                parameters = self._model.unpack(fit.weights.options)
            sites = self._rows | {site: int(fit.weights.index[-1])}
            folder.replace_models(self._saved | {"sites": sites}, parameters)
            folder.write_result(self.result | {"sites": self.result["sites"] | {site: entry}})
            self._read()
        return self.groups[site]

    def _as_fit(self) -> Fit:
        count = max(map(len, self._parameters.values()))
        stacks = {k: np.broadcast_to(x, (count, *x.shape[1:])) for k, x in self._parameters.items()}
        index = np.array([self._rows.get(site, -1) for site in self.result["sites"]])
        groups = np.array([-1 if group is None else group for group in self.groups.values()])
        return Fit(
            self._model,
            Pick(self._model.pack(stacks), index),
            self.result["rounds"],
            self.result["converged"],
            groups=groups if groups.max() >= 0 else None,
            welcome=self._saved["welcome"],
        )

    def _column_in(self, table: Table) -> str:
        """Name the column that would give the rows' sites."""
        return self._site_column or (USER if is_leaf(Path(table.origin)) else "")

    def _rows_by_site(self, table: Table) -> dict[str, Array]:
        if (named := self._column_in(table)) in table.columns:
            return by_column(table, named)
        if all(len(stack) == 1 for stack in self._parameters.values()):
            return {self.sites[0]: np.arange(len(table))}
        column = f", or add the column {self._site_column!r}" if self._site_column else ""
        raise FedkinError(
            f"Nothing says whose model to use for {table.origin}. "
            f"Name one of {listing(self.sites, 4)} with --site (in Python, site=){column}."
        )

    def _weights_of(self, site: str) -> Array:
        if site not in self._rows:
            raise FedkinError(
                f"The run has no model for the site {site!r}.{suggestion(site, self.sites)} "
                f"Choose from {listing(self.sites)}."
            )
        row = self._rows[site]
        # A parameter that all sites share is stored once.
        own = {
            name: stack[row if len(stack) > 1 else 0] for name, stack in self._parameters.items()
        }
        return self._model.pack(own)


def _table(rows: Rows) -> Table:
    if isinstance(rows, Table):
        return rows
    if isinstance(rows, str | PathLike):
        return read_table(Path(rows))
    if not hasattr(rows, "items"):
        raise FedkinError("Rows need named columns. Give a file, a DataFrame or a dict of columns.")
    return from_columns(rows, "the given table")


def _completed_result(path: Path) -> Json:
    result = RunFolder(path).result()
    if "format" not in result:
        raise FedkinError(f"{path} has no {RESULT}. Give the folder of a completed run.")
    if result["format"] > FORMAT:
        raise FedkinError(f"A later fedkin wrote {path} (format {result['format']}). Upgrade.")
    if result["status"] != "completed":
        raise FedkinError(f"The run in {path} failed, and has no models. {result['error']}")
    return result

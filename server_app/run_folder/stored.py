"""The models of a run folder, and rows made ready for them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from base.arrays import Array
from base.errors import FedkinError, listing, suggestion
from data.cleaning.columns import clean
from data.formats.bundles import USER
from data.formats.registry import is_leaf
from data.reading import Reading
from data.schema.features import Category, Text
from data.sources.partitions import by_column
from data.tables.table import Table
from models.registry import restore_model
from server_app.run_folder.folder import MODEL, SOURCE, WEIGHTS, Description


class Stored:
    def __init__(self, path: Path) -> None:
        try:
            self.description = Description.model_validate(json.loads((path / MODEL).read_bytes()))
            self.schema, self.rows = self.description.encoding, self.description.sites
            self.model = restore_model(self.description.model).from_copy(path / SOURCE)
            self.parameters = load_file(path / WEIGHTS)
            self.weights_of(max(self.rows, key=self.rows.__getitem__))
        except (OSError, LookupError, ValueError, SafetensorError):
            raise FedkinError(
                f"{MODEL}, {WEIGHTS} or a model's own {SOURCE} in {path} is missing or "
                "damaged. Copy the whole run folder again."
            ) from None

    def weights_of(self, site: str) -> Array:
        if (site := str(site)) not in self.rows:  # `sites` may have had numbers as keys
            raise FedkinError(
                f"The run has no model for the site {site!r}.{suggestion(site, self.rows)} "
                f"Choose from {listing(self.rows)}."
            )
        row = self.rows[site]
        # A parameter that all sites share is stored once.
        return self.model.pack({k: x[row if len(x) > 1 else 0] for k, x in self.parameters.items()})

    def reading(self, *more: str) -> Reading:
        """Say what to expect of a file of rows, which may have `more` columns."""
        schema, site_column = self.schema, self.description.site_column
        split = schema.split
        names = [site_column, *schema.outcome_columns, split.column, split.order_by, split.person]
        names += [*more, *(feature.name for feature in schema.features)]
        labels, texts = (
            [feature.name for feature in schema.features if isinstance(feature, kind)]
            for kind in (Category, Text)
        )
        known, missing = tuple(filter(None, names)), self.description.missing
        return Reading(
            known, (schema.target.name, *labels), (site_column, split.person, *texts), missing
        )

    def cleaned(self, table: Table, reading: Reading) -> Table:
        return clean(table, replace(reading, verbatim=(*reading.verbatim, self.site_column(table))))

    def site_column(self, table: Table) -> str:
        """Name the column that would give the rows' sites."""
        return self.description.site_column or (USER if is_leaf(Path(table.origin)) else "")

    def rows_by_site(self, table: Table, site: str | None) -> dict[str, Array]:
        if site is not None:
            return {str(site): np.arange(len(table))}
        if (named := self.site_column(table)) in table.columns:
            return by_column(table, named)
        if all(len(stack) == 1 for stack in self.parameters.values()):
            return {next(iter(self.rows)): np.arange(len(table))}
        column = self.description.site_column and f", or add the column {named!r}"
        raise FedkinError(
            f"Nothing says whose model to use for {table.origin}. "
            f"Name one of {listing(self.rows, 4)} with --site (in Python, site=){column}."
        )

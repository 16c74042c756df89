"""The models of a run folder, and rows made ready for them."""

import json
from dataclasses import replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError

from base.arrays import Array
from base.errors import FedkinError, listing, suggestion
from data.cleaning.columns import clean
from data.formats.bundles import USER
from data.formats.registry import is_leaf
from data.reading import Reading
from data.schema.columns import Category, Text
from data.selecting import columns_in
from data.sources.partitions import by_column
from data.tables.labels import loose_key, site_name
from data.tables.table import Table
from models.registry import restore_model
from server_app.run_folder import checksums
from server_app.run_folder.folder import MODEL, SOURCE, WEIGHTS, Description

#: After a run on a folder, the column that may name the sites of new rows.
_SITE = "site"


class Stored:
    def __init__(self, path: Path) -> None:
        try:
            self.description = Description.model_validate(
                json.loads(checksums.read_json(path / MODEL))
            )
            self.schema, self.rows = self.description.encoding, self.description.sites
            if self.description.source:
                checksums.confirm(path / SOURCE, self.description.source)
            self.model = restore_model(self.description.model).from_copy(path / SOURCE)
            self.parameters = checksums.read_arrays(path / WEIGHTS, self.description.fit)
            self.weights_of(max(self.rows, key=self.rows.__getitem__))
        except (OSError, LookupError, ValueError, SafetensorError):
            raise FedkinError(
                f"{MODEL}, {WEIGHTS} or a model's own {SOURCE} in {path} is missing or "
                "damaged. Copy the whole run folder again."
            ) from None

    def known_as(self, site: object) -> str:
        """Return the name under which the run stored a site.

        `sites` may have had numbers as keys, and 0.1.0 kept decomposed accents.
        """
        if str(site) in self.rows:
            return str(site)
        return next((x for x in self.rows if site_name(x) == site_name(site)), site_name(site))

    def weights_of(self, site: str) -> Array:
        if (site := self.known_as(site)) not in self.rows:
            raise FedkinError(
                f"The run has no model for the site {site!r}.{suggestion(site, self.rows)} "
                f"Choose from {listing(self.rows)}."
            )
        return self.weights_at(self.rows[site])

    def weights_at(self, row: int) -> Array:
        # A parameter that all sites share is stored once.
        return self.model.pack({k: x[row if len(x) > 1 else 0] for k, x in self.parameters.items()})

    def reading(self, *more: str) -> Reading:
        """Say what to expect of a file of rows, which may have `more` columns."""
        schema, site_column = self.schema, self.description.site_column
        split = schema.split
        names = [site_column, *schema.outcome_columns, split.column, split.order_by, split.person]
        names += [self.description.frequency, *columns_in(self.description.where)]
        names += [*more, *(feature.name for feature in schema.columns)]
        labels, texts = (
            [feature.name for feature in schema.columns if isinstance(feature, kind)]
            for kind in (Category, Text)
        )
        return Reading(
            tuple(filter(None, names)),
            (schema.target.name, *labels),
            (site_column, split.person, *texts),
            target=schema.target.name,
            person=split.person,
            corrections=(self.description.corrections,),
        )

    def cleaned(self, table: Table, reading: Reading) -> Table:
        """Clean new rows as the run cleaned its own.

        The `reading`'s site column takes the name of the run's.
        """
        table = table.renamed(reading.names)
        if given := reading.site_column:
            table.require(given, "Correct data.site-column.")
            named = {self.description.site_column or _SITE: table.columns[given]}
            table = replace(table, columns=table.columns | named)
        elif not self.description.site_column and not self._has_feature(_SITE):
            table = table.renamed([_SITE])
        column = self.site_column(table)
        verbatim = *reading.verbatim, column
        return clean(table, replace(reading, verbatim=verbatim, site_column=column))

    def site_column(self, table: Table) -> str:
        """Name the column that would give the rows' sites."""
        if self.description.site_column or is_leaf(Path(table.origin)):
            return self.description.site_column or USER
        if _SITE not in table.columns.keys() - table.unsound or table[_SITE].ndim > 1:
            return ""
        # It may as well be the site of a tumour.
        names_a_site = any(self.known_as(x.strip()) in self.rows for x in set(table[_SITE]))
        return _SITE if names_a_site else ""

    def _has_feature(self, name: str) -> bool:
        return any(loose_key(feature.name) == name for feature in self.schema.columns)

    def rows_by_site(self, table: Table, site: str | None) -> dict[str, Array]:
        if site is not None:
            return {self.known_as(site): np.arange(len(table))}
        if (named := self.site_column(table)) in table.columns:
            return {self.known_as(k): rows for k, rows in by_column(table, named).items()}
        if all(len(stack) == 1 for stack in self.parameters.values()):
            return {next(iter(self.rows)): np.arange(len(table))}
        raise FedkinError(
            f"Nothing says whose model to use for {table.origin}. "
            f"Name one of {listing(self.rows, 4)} with --site (in Python, site=), or give "
            f"each row's in a column {self.description.site_column or _SITE!r}."
        )

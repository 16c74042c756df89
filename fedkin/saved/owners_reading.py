"""Reading new rows at a site as its node reads its file, with the corrections in site.toml.

A run knows only which kinds of correction an owner made. That is enough to refuse rows that lack
them, for which the site's model would be wrong.
"""

import os
import warnings
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Self

from base.arrays import Json
from base.errors import FedkinError, listing
from base.logs import log
from data.reading import FileSettings, Layout
from data.tables.table import Table
from fedkin.deploy.kits import SiteKit
from fedkin.given_rows import Rows
from server_app.run_folder.stored import Stored


@dataclass(frozen=True)
class OwnersReading:
    kit: SiteKit | None
    given: Json
    """The caller's own settings for the rows, without `data.`."""

    @classmethod
    def find(cls, kit: Path | None, rows: Rows, run: Path, settings: Json) -> Self:
        """Take the `kit` that is named, or look for one around the rows and the `run`'s folder."""
        given = {key.removeprefix("data."): value for key, value in settings.items()}
        if kit and not SiteKit.around(kit):
            raise FedkinError(f"{kit} is not a site's kit. Give the folder that holds site.toml.")
        file = rows if isinstance(rows, str | PathLike) else ""
        places = filter(None, [kit, file, os.environ.get("FEDKIN_KIT"), Path.cwd(), run])
        return cls(next(filter(None, map(SiteKit.around, places)), None), given)

    @property
    def layout(self) -> Layout:
        """What site.toml says of reading, less what the caller overrules.

        A given file setting replaces the owner's. A given correction adds to the owner's, and an
        empty one turns them off.
        """
        said = self.kit.settings.reading if self.kit else {}
        single = {field.alias for field in FileSettings.model_fields.values()}
        dropped = {key for key, value in self.given.items() if key in single or not value}
        return Layout.model_validate({key: x for key, x in said.items() if key not in dropped})

    def confirm(self, stored: Stored, table: Table, site: str | None) -> None:
        """Say what the kit has changed in the rows. Without one, refuse rows that would need it."""
        named = site is not None or stored.site_column(table) in table.columns
        sites = {*stored.rows_by_site(table, site)} if named else set()
        corrected = stored.description.corrected
        if self.kit:
            own, origin = self.kit.settings.site, self.kit.path / self.kit.FILE
            if said := self.layout.model_dump(exclude_defaults=True, by_alias=True):
                log.info("Applied %s from %s", listing(said, 12), origin)
            if others := [x for x in sites - {own} if self.layout.corrections or corrected.get(x)]:
                warnings.warn(
                    f"{table.origin} is read as a file of {own!r}, by {origin}, though it is for "
                    f"{listing(sorted(others), 4)}. If its rows are another site's, give that "
                    "site's kit.",
                    stacklevel=5,
                )
            return
        for name in sorted(sites or corrected):  # rows that name no site may be anybody's
            if lacking := [f"data.{x}=" for x in corrected.get(name, ()) if x not in self.given]:
                raise FedkinError(
                    f"The owner of {name!r} corrects its file in site.toml, and its rows would be "
                    "misread without that. Name the site's kit with --kit (in Python, "
                    "fedkin.load(RUN, kit=...)), or give the corrections again. If these rows need "
                    f"none, add {' '.join(lacking)} with nothing after the sign."
                )

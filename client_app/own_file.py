"""A deployed node's own table, parsed once for each version of its file."""

from functools import lru_cache, partial
from pathlib import Path

from base.errors import FedkinError
from base.files import digest, file_digest
from client_app.owner import Owner
from client_app.table_cache import cached
from data.formats.image_folders import images_in
from data.formats.sas_catalogues import catalogues_in
from data.settings import DataSettings
from data.sources.discovery import own_file
from data.sources.opening import open_own
from data.tables.table import Table


def version_of(owner: Owner) -> str:
    """Hash the bytes: a file's size and times can stay the same through a change."""
    try:
        file = own_file(Path(owner.data))
        files = images_in(file) if file.is_dir() else [file, *catalogues_in(file.parent)]
        return digest([(str(x), file_digest(x)) for x in files])
    except (FedkinError, OSError):  # parsing it says why
        return ""


@lru_cache(maxsize=2)  # two runs may take turns
def own_table(version: str, settings: DataSettings, owner: Owner, key: bytes) -> Table:
    """With a `key`, the table outlasts this process."""
    parse = partial(_parsed, version, settings, owner)
    said = settings.model_dump(), settings.reading("").by_cell, owner.model_dump(mode="json")
    return cached(parse, owner, key, digest([version, *said])) if key else parse()


def _parsed(version: str, settings: DataSettings, owner: Owner) -> Table:
    source = open_own(owner.site, Path(owner.data), owner, settings, owner.columns)
    table = source[owner.site]()
    if version_of(owner) != version:
        raise FedkinError(
            f"{table.origin} changed while it was read. Run again once it is written in full."
        )
    return table

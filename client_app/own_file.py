"""A deployed node's own table, parsed once for each version of its file.

Flower's own node starts a process for each message, so there the table is cached on disk. It is
encrypted with a key that only the SuperNode's memory holds. So it is no readable copy of the rows,
and nobody else can forge what is unpickled.
"""

import pickle
import secrets
import tempfile
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import ConfigRecord, Context

from base.errors import FedkinError
from base.files import digest, file_digest
from client_app.owner import Owner
from data.formats.image_folders import images_in
from data.formats.sas_catalogues import catalogues_in
from data.settings import DataSettings
from data.sources.discovery import own_file
from data.sources.opening import open_own
from data.tables.table import Table

_NONCE_BYTES = 12


def version_of(owner: Owner) -> str:
    """Return a hash of the owner's file. Its size and times can stay the same through a change."""
    try:
        file = own_file(Path(owner.data))
        files = images_in(file) if file.is_dir() else [file, *catalogues_in(file.parent)]
        return digest([(str(x), file_digest(x)) for x in files])
    except (FedkinError, OSError):  # parsing it says why
        return ""


def key_of_run(context: Context) -> bytes:
    """Return the run's key to the cache. Runs of one series share a state, but not their code."""
    keys = context.state.config_records.setdefault("table-cache", ConfigRecord())
    return cast(bytes, keys.setdefault(str(context.run_id), AESGCM.generate_key(256)))


@lru_cache(maxsize=2)  # two runs may take turns
def own_table(version: str, settings: DataSettings, owner: Owner, key: bytes) -> Table:
    """Return the owner's table. With a `key` it is cached on disk, where a fault costs time."""
    if not key:
        return _parsed(version, settings, owner)
    reading = settings.model_dump(), settings.reading("").by_cell, owner.model_dump(mode="json")
    cipher, label = AESGCM(key), digest([version, reading]).encode()
    path = Path(tempfile.gettempdir(), f"fedkin-table-{digest([owner.site, owner.data])[:16]}")
    with suppress(OSError, ValueError, InvalidTag), path.open("rb") as file:
        table: Table = pickle.loads(cipher.decrypt(file.read(_NONCE_BYTES), file.read(), label))
        return table
    table, nonce = _parsed(version, settings, owner), secrets.token_bytes(_NONCE_BYTES)
    with suppress(OSError, OverflowError), tempfile.TemporaryDirectory() as folder:
        (draft := Path(folder, path.name)).touch(0o600)
        draft.write_bytes(nonce + cipher.encrypt(nonce, pickle.dumps(table), label))
        draft.replace(path)
    return table


def _parsed(version: str, settings: DataSettings, owner: Owner) -> Table:
    source = open_own(owner.site, Path(owner.data), owner, settings, owner.columns)
    table = source[owner.site]()
    if version_of(owner) != version:
        raise FedkinError(
            f"{table.origin} changed while it was read. Run again once it is written in full."
        )
    return table

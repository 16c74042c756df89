"""A parsed table on disk, for a node that starts a process for each message, as Flower's does.

It is encrypted with a key that only the SuperNode's memory holds. So it is no readable copy of the
rows, and nobody else can forge what is unpickled.
"""

import pickle
import secrets
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import cast

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM
from flwr.app import ConfigRecord, Context

from base.files import digest
from client_app.owner import Owner
from data.tables.table import Table

_RECORD, _NONCE_BYTES = "table-cache", 12


def key_of_run(context: Context) -> bytes:
    """Runs of one series share their state, and may bring other code."""
    keys = context.state.config_records.setdefault(_RECORD, ConfigRecord())
    return cast(bytes, keys.setdefault(str(context.run_id), AESGCM.generate_key(256)))


def cached(parse: Callable[[], Table], owner: Owner, key: bytes, about: str) -> Table:
    """A site has one file, which serves only the same `key` and `about`. Any fault costs time."""
    cipher, label = AESGCM(key), about.encode()
    path = Path(tempfile.gettempdir(), f"fedkin-table-{digest([owner.site, owner.data])[:16]}")
    with suppress(OSError, ValueError, InvalidTag), path.open("rb") as file:
        return cast(
            Table, pickle.loads(cipher.decrypt(file.read(_NONCE_BYTES), file.read(), label))
        )
    table, nonce = parse(), secrets.token_bytes(_NONCE_BYTES)
    with suppress(OSError, OverflowError), tempfile.TemporaryDirectory() as folder:
        (draft := Path(folder, path.name)).touch(0o600)
        draft.write_bytes(nonce + cipher.encrypt(nonce, pickle.dumps(table), label))
        draft.replace(path)
    return table

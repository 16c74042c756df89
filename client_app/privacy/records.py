"""What a node must remember: its secret, each run's sites, and the ledger of private releases."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import cast

from flwr.app import ConfigRecord, Context

from base.errors import FedkinError
from client_app.owner import Owner

FILE = "ledger.sqlite"
_TABLES = """
CREATE TABLE IF NOT EXISTS facts (name TEXT PRIMARY KEY, value BLOB);
CREATE TABLE IF NOT EXISTS releases (
    request TEXT PRIMARY KEY, site TEXT, study TEXT, rho REAL, reply BLOB,
    time TEXT DEFAULT CURRENT_TIMESTAMP
);
CREATE INDEX IF NOT EXISTS by_site ON releases (site, study, rho);
"""
_WAIT_SECONDS = 3600


@contextmanager
def opened(owner: Owner, context: Context | None = None) -> Iterator[sqlite3.Connection]:
    """Open one transaction, which is on disk when the block ends. Other processes wait for it.

    A node without a `state` folder remembers only for the length of a run, in Flower's context.
    """
    path = Path(owner.state, FILE) if owner.state else ":memory:"
    kept = context.state if context and not owner.state else None
    try:
        if isinstance(path, Path):
            path.touch(mode=0o600)
        with closing(sqlite3.connect(path, _WAIT_SECONDS, isolation_level=None)) as records:
            if kept is not None and FILE in kept:
                records.deserialize(cast(bytes, kept.config_records[FILE]["bytes"]))
            records.executescript(f"PRAGMA synchronous = EXTRA; BEGIN IMMEDIATE; {_TABLES}")
            yield records
            records.commit()
            if kept is not None:
                kept[FILE] = ConfigRecord({"bytes": records.serialize()})
    except (OSError, sqlite3.Error) as error:
        raise FedkinError(
            f"The node of {owner.site!r} cannot keep its ledger in {path} ({error}), and so sends "
            "nothing. Its owner must run `fedkin deploy check`."
        ) from None


def settled(records: sqlite3.Connection, name: str, value: bytes) -> bytes:
    """Return the first value that this name was ever given."""
    records.execute("INSERT OR IGNORE INTO facts VALUES (?, ?)", (name, value))
    return bytes(records.execute("SELECT value FROM facts WHERE name = ?", (name,)).fetchone()[0])

"""Features on disk, by the hash of what they were computed from. Processes may share the file.

Each encoder has one SQLite file. A row's key is the hash of its text, file content or pixels, so
another seed, split or file name encodes nothing again. Features that are computed again after the
file was deleted can differ by rounding.
"""

import sqlite3
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from base.logs import log_progress

#: How long to wait for another process's write, in seconds. A budget.
_PATIENCE = 120
_STORED = "<f4"
#: Rows that are encoded and stored together. A budget: of memory, and of work lost to a kill.
_BATCH = 16
_NEWSWORTHY = 500


def cached(
    path: Path, keys: list[bytes], compute: Callable[[list[bytes]], Array]
) -> dict[bytes, Array]:
    """Return each key's features. Those that the file lacks are computed, in order, and stored."""
    try:
        # Features give much of their rows away.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _PATIENCE)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, features BLOB)"
            )
            query = "SELECT features FROM rows WHERE key = ?"
            new = [key for key in keys if not database.execute(query, [key]).fetchone()]
            for done in range(0, len(new), _BATCH):
                if len(new) >= _NEWSWORTHY and done % _NEWSWORTHY < _BATCH:
                    log_progress("Encoding", f"rows {done}/{len(new)}")
                batch = new[done : done + _BATCH]
                rows = zip(batch, map(bytes, compute(batch).astype(_STORED)), strict=True)
                database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", rows)
                database.commit()
            # The first writer wins, so reading back gives all processes the same digits.
            return {
                key: np.frombuffer(database.execute(query, [key]).fetchone()[0], _STORED)
                for key in keys
            }
    except (OSError, sqlite3.Error) as error:
        raise FedkinError(
            f"The cache of features {path} cannot be used ({error}). Delete it if it is damaged, "
            "check the disk's space and permissions, or set data.home to another folder."
        ) from None

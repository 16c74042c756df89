"""Features on disk, by the hash of what they were computed from. Processes may share the file.

Each encoder has one SQLite file. A row's key is the hash of its text, file content or pixels, so
another seed, split or file name encodes nothing again. Features that are computed again after the
file was deleted can differ by rounding.
"""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from base.arrays import Array
from base.errors import FedkinError

#: How long to wait for another process's write, in seconds. A budget.
_PATIENCE = 120
_STORED = "<f4"


class Cache:
    def __init__(self, database: sqlite3.Connection) -> None:
        self._database = database

    def get(self, keys: Iterable[bytes]) -> dict[bytes, Array]:
        query = "SELECT features FROM rows WHERE key = ?"
        found = ((key, self._database.execute(query, (key,)).fetchone()) for key in keys)
        return {key: np.frombuffer(row[0], _STORED) for key, row in found if row}

    def add(self, rows: Mapping[bytes, Array]) -> dict[bytes, Array]:
        """Return what is stored. The first writer wins, so all processes get the same digits."""
        with self._database:
            stored = ((key, x.astype(_STORED).tobytes()) for key, x in rows.items())
            self._database.executemany("INSERT OR IGNORE INTO rows VALUES (?, ?)", stored)
        return self.get(rows)


@contextmanager
def opened(path: Path) -> Iterator[Cache]:
    """Open the cache at this path, and create it if need be."""
    try:
        # Features give much of their rows away.
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        with closing(sqlite3.connect(path, _PATIENCE)) as database:
            database.execute(
                "CREATE TABLE IF NOT EXISTS rows (key BLOB PRIMARY KEY, features BLOB)"
            )
            yield Cache(database)
    except (OSError, sqlite3.Error) as error:
        raise FedkinError(
            f"The cache of features {path} cannot be used ({error}). Delete it if it is damaged, "
            "check the disk's space and permissions, or set data.home to another folder."
        ) from None

"""How large a site's table may be. Each limit is checked before the work that it guards."""

from base.errors import FedkinError

MOST_BYTES = 4 * 2**30
MOST_COLUMNS = 50_000
MOST_CELLS = 500_000_000
MOST_LEVELS = 10_000


def check_bytes(size: int, origin: str) -> None:
    if size > MOST_BYTES:
        raise FedkinError(
            f"{origin} holds more than fedkin's limit of {MOST_BYTES / 2**30:g} GiB, unpacked. "
            "Remove columns that you do not need, or use a sample of its rows."
        )


def check_shape(rows: int, columns: int, origin: str) -> None:
    if columns > MOST_COLUMNS:
        raise FedkinError(
            f"{origin} has {columns:,} columns, and fedkin's limit is {MOST_COLUMNS:,}. "
            "Remove some, or save them as one array of an npz file."
        )
    if rows * columns > MOST_CELLS:
        raise FedkinError(
            f"{origin} has {rows:,} rows of {columns:,} columns, and fedkin's limit is "
            f"{MOST_CELLS:,} cells. Remove columns that you do not need, or use a sample of rows."
        )

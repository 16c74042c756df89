"""Ways to deal one table out to sites. Each site's table is made only when it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from data.arrays import Array
from data.builtin import IMAGE
from data.errors import FedkinError
from data.seeds import stream
from data.table import Table

Source: TypeAlias = dict[str, Callable[[], Table]]


@dataclass(frozen=True)
class Deal:
    sites: int
    rows: int | None
    """Rows for each site, or None for an even share of all."""
    most: int | None
    """A limit on an even share."""
    seed: int

    def hands(self, table: Table, sites: int, deck: str = "") -> list[Array]:
        """Shuffle the rows, and cut them into `sites` hands that do not overlap."""
        wanted = sites * (self.rows or 1)
        if wanted > len(table):
            raise FedkinError(
                f"{table.origin} has {len(table)} rows, but this deal needs {wanted}. "
                "Lower data.sites or data.rows."
            )
        order = stream(self.seed, f"deal{deck}").permutation(len(table))
        return [hand[: self.rows or self.most] for hand in np.array_split(order, sites)]

    def name(self, site: int) -> str:
        return f"site-{site:0{len(str(self.sites - 1))}d}"


def by_column(table: Table, column: str) -> dict[str, Array]:
    """Return the rows of each site that `column` names."""
    names = np.strings.strip(table[column])
    if (names == "").any():
        table.refuse(column, names == "", "names no site. Fill it in, or remove the row.")
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names.tolist()):
        rows.setdefault(name, []).append(row)
    return {name: np.array(own) for name, own in rows.items()}


def iid(table: Table, deal: Deal) -> Source:
    hands = deal.hands(table, deal.sites)
    return {deal.name(site): partial(table.take, hand) for site, hand in enumerate(hands)}


def rotate(table: Table, deal: Deal) -> Source:
    """Turn each site's images by 0, 90, 180 or 270 degrees. An image serves once per rotation."""
    if IMAGE not in table.columns or table[IMAGE].ndim != 3:
        raise FedkinError(
            f"data.partition=rotate needs images, and {table.origin} has none. "
            "Use data.partition=iid."
        )
    source: Source = {}
    for turns in range(min(4, deal.sites)):
        sites = range(turns, deal.sites, 4)
        for site, hand in zip(sites, deal.hands(table, len(sites), f"/{turns}"), strict=True):
            source[f"{deal.name(site)}-rot{90 * turns}"] = partial(_turned, table, hand, turns)
    return source


def _turned(table: Table, rows: Array, turns: int) -> Table:
    part = table.take(rows)
    images = np.ascontiguousarray(np.rot90(part[IMAGE], turns, axes=(1, 2)))
    return replace(part, columns=part.columns | {IMAGE: images})


PARTITIONS: dict[str, Callable[[Table, Deal], Source]] = {"iid": iid, "rotate": rotate}

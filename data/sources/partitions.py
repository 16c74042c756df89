"""IID and non-IID ways to deal one table out to sites (clients).

Each site's table is made only when it is asked for.
"""

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import TypeAlias

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from base.seeds import stream
from data.pictures import as_column, pictures_in
from data.tables.cells import TEXT
from data.tables.labels import label_codes, labels_in, site_name
from data.tables.table import Table

Source: TypeAlias = dict[str, Callable[[], Table]]


@dataclass(frozen=True)
class Deal:
    """How to deal one table's rows out to sites."""

    sites: int
    rows: int | None
    """Rows for each site, or None for an even share of all."""
    max_rows: int | None
    """A limit on an even share."""
    seed: int
    target: str = ""
    groups: tuple[int, ...] = (4,)
    """The number of planted groups, or their relative sizes."""
    skew: float | None = None
    """Label skew: the concentration of the Dirichlet distribution of a site's class shares."""

    def shards(self, table: Table, sites: int, purpose: str = "") -> list[Array]:
        """Shuffle the rows, and cut them into `sites` shards that do not overlap."""
        wanted = sites * (self.rows or 1)
        if wanted > len(table):
            raise FedkinError(
                f"{table.origin} has {len(table)} rows, but this deal needs {wanted}. "
                "Lower data.sites or data.rows."
            )
        rng = stream(self.seed, f"deal{purpose}")
        order = rng.permutation(len(table))
        shards = [shard[: self.rows or self.max_rows] for shard in np.array_split(order, sites)]
        if self.skew is None:
            return shards
        codes = self.classes(table)[1][order]
        by_class = [order[codes == code] for code in np.unique(codes)]
        return _skewed(by_class, [len(shard) for shard in shards], self.skew, rng)

    def classes(self, table: Table) -> tuple[tuple[str, ...], Array]:
        """Return the labels, and each row's position among them or -1."""
        if not self.target:
            raise FedkinError("This data.partition deals by class. Set data.target.")
        table.require(self.target, "Correct data.target.")
        cells = table.cells(self.target)
        labels = labels_in(cells)
        return labels, label_codes(cells, labels)

    @property
    def group_count(self) -> int:
        return len(self.groups) if len(self.groups) > 1 else self.groups[0]

    @property
    def planted(self) -> Array:
        """Each site's group. Equal groups take turns, and unequal ones follow each other."""
        if len(self.groups) == 1:
            return np.arange(self.sites) % self.group_count
        ends = np.cumsum(self.groups) / sum(self.groups) * self.sites
        return np.searchsorted(ends, np.arange(self.sites) + 0.5)

    def name(self, site: int) -> str:
        return f"site-{site:0{len(str(self.sites - 1))}d}"


def _skewed(
    by_class: list[Array], sizes: list[int], concentration: float, rng: np.random.Generator
) -> list[Array]:
    """Draw each shard's class shares, and then its rows. A class that has run out is skipped."""
    left, shards = np.array([len(members) for members in by_class]), []
    for size in sizes:
        shares = rng.dirichlet(np.full(len(by_class), concentration)) + 1e-12
        counts = np.zeros_like(left)
        while lacking := size - counts.sum():
            chances = shares * (counts < left)
            counts = np.minimum(counts + rng.multinomial(lacking, chances / chances.sum()), left)
        cuts = zip(by_class, left - counts, left, strict=True)
        shards.append(rng.permutation(np.concatenate([members[a:b] for members, a, b in cuts])))
        left = left - counts
    return shards


def by_column(table: Table, column: str) -> dict[str, Array]:
    """Return the rows of each site that `column` names."""
    names = table.cells(column)
    if (names == "").any():
        table.refuse(column, names == "", "names no site. Fill it in, or remove the row.")
    rows: dict[str, list[int]] = {}
    for row, name in enumerate(names.tolist()):
        rows.setdefault(site_name(name), []).append(row)
    return {name: np.array(members) for name, members in rows.items()}


def sample_sites(
    shards: dict[str, Array], sites: int | None, rows: int | None, seed: int
) -> dict[str, Array]:
    """Draw so many of the sites that have so many rows, and that many rows of each."""
    large = sorted(name for name, members in shards.items() if len(members) >= (rows or 1))
    if len(large) < (sites or 1):
        raise FedkinError(
            f"Only {len(large)} sites have at least {rows or 1} rows. "
            "Lower data.sites or data.rows."
        )
    drawn = [large[at] for at in stream(seed, "sites").permutation(len(large))[:sites]]
    return {name: stream(seed, "rows", name).permutation(shards[name])[:rows] for name in drawn}


def iid(table: Table, deal: Deal) -> Source:
    shards = deal.shards(table, deal.sites)
    return {deal.name(site): partial(table.take, shard) for site, shard in enumerate(shards)}


def dirichlet(table: Table, deal: Deal) -> Source:
    return iid(table, replace(deal, skew=deal.skew or 0.5))


def rotate(table: Table, deal: Deal) -> Source:
    """Turn each group's images by its share of a circle. An image serves once per rotation."""
    if all(cells.ndim < 3 for cells in table.columns.values()):
        raise FedkinError(
            f"data.partition=rotate needs images, and {table.origin} has none. "
            "Use data.partition=iid."
        )
    source: Source = {}
    for group in np.unique(deal.planted).tolist():
        sites = np.flatnonzero(deal.planted == group).tolist()
        degrees = 360 * group / deal.group_count
        for site, shard in zip(sites, deal.shards(table, len(sites), f"/{group}"), strict=True):
            source[f"{deal.name(site)}-rot{degrees:.4g}"] = partial(_turned, table, shard, degrees)
    return source


def _turned(table: Table, rows: Array, degrees: float) -> Table:
    part = table.take(rows)
    images = {name: _turn(x, degrees) for name, x in part.columns.items() if x.ndim >= 3}
    return replace(part, columns=part.columns | images)


def _turn(images: Array, degrees: float) -> Array:
    if pictures := pictures_in(images):
        return as_column([replace(picture, degrees=degrees) for picture in pictures])
    if degrees % (90 if images.shape[1] == images.shape[2] else 180) == 0:
        return np.ascontiguousarray(np.rot90(images, int(degrees // 90), axes=(1, 2)))
    from scipy import ndimage

    turned = ndimage.rotate(images.astype(np.float32), degrees, (1, 2), reshape=False, order=1)
    return np.asarray(turned)


def swap(table: Table, deal: Deal) -> Source:
    """Group g exchanges the classes 2g and 2g + 1."""
    return _relabelled(table, deal, "swap", 2, lambda c, g, _: np.where(c // 2 == g, c ^ 1, c))


def shift(table: Table, deal: Deal) -> Source:
    """Group g gives each class the label of the g-th after it."""
    return _relabelled(table, deal, "shift", 1, lambda c, g, count: (c + g) % count)


def _relabelled(
    table: Table, deal: Deal, kind: str, each: int, change: Callable[[Array, int, int], Array]
) -> Source:
    """Deal the rows out, and `change` the classes in each group. A group needs `each` classes."""
    labels, codes = deal.classes(table)
    if each * deal.group_count > len(labels):
        raise FedkinError(
            f"With the {len(labels)} classes of {table.origin}, data.partition={kind} can plant "
            f"{len(labels) // each} groups, not {deal.group_count}. Lower data.groups."
        )

    def load(rows: Array, group: int) -> Table:
        part, new = table.take(rows), change(codes[rows], group, len(labels))
        cells = np.where(codes[rows] < 0, "", np.array(labels, dtype=TEXT)[new])
        return replace(part, columns=part.columns | {deal.target: cells})

    sites = zip(deal.planted.tolist(), deal.shards(table, deal.sites), strict=True)
    return {
        f"{deal.name(site)}-{kind}{group}": partial(load, shard, group)
        for site, (group, shard) in enumerate(sites)
    }


PARTITIONS = {partition.__name__: partition for partition in (iid, dirichlet, rotate, swap, shift)}


def planted_group(partition: str, site: str) -> str:
    """Return the group that a deal has planted, as the site's name shows it, or nothing."""
    if found := re.fullmatch(r"site-\d+-((rot|swap|shift)[\d.]+)", site):
        return found[1]
    return "all" if partition == "iid" else ""

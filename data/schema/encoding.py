"""What the sites have agreed: enough to turn any site's rows, old or new, into the same numbers."""

import numpy as np
from pydantic import BaseModel

from base.arrays import Array, Matrix, dense, side_by_side
from data.schema.features import Feature
from data.schema.rules import Rule, holding
from data.schema.splits import Split
from data.schema.targets import Clusters, Target
from data.tables.table import Table


class Schema(BaseModel, frozen=True):
    """`Schema()` is the state before anything is agreed."""

    split: Split = Split()
    features: tuple[Feature, ...] = ()
    target: Target = Clusters()
    absent: dict[str, list[str]] = {}
    """The features that a site lacks. They are missing in its rows or, for clustering, zero."""
    rows: int = 0
    """The labelled rows that all sites fit, which leaves out test rows and held-out sites."""
    sites: int = 0
    """The sites that have any of them."""
    counts: tuple[int, ...] = ()
    """Those rows, class by class."""
    rules: tuple[Rule, ...] = ()
    """Each is a further input, after those of the features."""

    @property
    def width(self) -> int:
        return self.plain + len(self.rules)

    @property
    def plain(self) -> int:
        """Count the inputs that are not rules."""
        return sum(feature.width for feature in self.features)

    def held(self, site: str) -> Array:
        """Return a mask of the inputs that the site has."""
        held = [feature.name not in self.absent.get(site, ()) for feature in self.features]
        return np.repeat(held, [feature.width for feature in self.features])

    def encode(self, table: Table, site: str = "") -> Matrix:
        """Return the features of a cleaned table, of shape (rows, width)."""
        absent = self.absent.get(site, [])
        table = table.renamed(feature.name for feature in self.features)
        if absent and not isinstance(self.target, Clusters):
            table, absent = table.with_blanks(absent), []
        blocks = [
            np.zeros((len(table), f.width)) if f.name in absent else f.encode(table)
            for f in self.features
        ]
        x = side_by_side(blocks) if blocks else np.empty((len(table), 0))
        return np.hstack([dense(x), holding(self.rules, x).T]) if self.rules else x

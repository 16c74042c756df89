"""What the sites have agreed: enough to turn any site's rows, old or new, into the same numbers."""

import numpy as np
from pydantic import BaseModel

from data.arrays import Matrix, side_by_side
from data.features import Feature
from data.splits import Split
from data.table import Table
from data.targets import Clusters, Target


class Schema(BaseModel, frozen=True):
    """`Schema()` is the state before anything is agreed."""

    split: Split = Split()
    features: tuple[Feature, ...] = ()
    target: Target = Clusters()

    @property
    def width(self) -> int:
        return sum(feature.width for feature in self.features)

    def encode(self, table: Table) -> Matrix:
        """Return the features of a cleaned table, of shape (rows, width)."""
        blocks = [feature.encode(table) for feature in self.features]
        return side_by_side(blocks) if blocks else np.empty((len(table), 0))

"""What the sites have agreed: enough to turn any site's rows, old or new, into the same numbers."""

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveFloat

from base.arrays import Array, Matrix, dense, side_by_side
from data.schema.embeddings import Embedding
from data.schema.events import Counts, Survival, amounts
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
    rows: NonNegativeInt = 0
    """The labelled rows that all sites fit, which leaves out test rows and held-out sites."""
    sites: NonNegativeInt = 0
    """The sites that have any of them."""
    counts: tuple[NonNegativeInt, ...] = ()
    """Those rows, class by class."""
    rules: tuple[Rule, ...] = ()
    """Each is a further input, after those of the features."""
    people: NonNegativeInt = 0
    """With `data.person`, those whom the `rows` belong to. One at two sites counts twice."""
    weight: str = ""
    """The column of the rows' weights."""
    mean_weight: PositiveFloat = 1

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that a row needs to be fitted, beside its features."""
        target = self.target
        watched = target.exposure if isinstance(target, Counts) else ""
        watched = target.time if isinstance(target, Survival) else watched
        return [*filter(None, (target.name, watched, self.weight))]

    @property
    def embeddings(self) -> list[Embedding]:
        return [feature for feature in self.features if isinstance(feature, Embedding)]

    @property
    def events(self) -> float:
        """For counts and survival, those of all fitted rows; otherwise 0."""
        return self.rows * self.target.per_row if isinstance(self.target, Counts | Survival) else 0

    def weights(self, table: Table) -> Array | None:
        """Their mean over all fitted rows is 1, so that a sum of weights still counts rows."""
        return amounts(table, self.weight, "a weight") / self.mean_weight if self.weight else None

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

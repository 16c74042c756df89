"""What the sites have agreed: enough to turn any site's rows, old or new, into the same numbers."""

from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import BaseModel, NonNegativeInt, PositiveFloat

from base.arrays import Array, Matrix, dense, side_by_side
from data.schema.columns import Category, Sites
from data.schema.embeddings import Embedding
from data.schema.events import Counts, Survival, amounts
from data.schema.features import Feature
from data.schema.rules import Rule, Rules
from data.schema.splits import Split
from data.schema.targets import Clusters, Quantity, Target
from data.schema.terms import UNLESS_SET, Term
from data.tables.cells import R_MISSING, TEXT
from data.tables.table import Table

#: A wild site's standardised values are clipped to so many standard deviations. Rule of thumb.
CLIP = 5
#: Rules are worked out for so many rows at a time, since that takes several copies. A budget.
_BLOCK = 8192


class Rescaling(NamedTuple):
    """A wild site's own shift and scale, for each input of a column that has been encoded."""

    shifts: tuple[float, ...]
    scales: tuple[PositiveFloat, ...]


#: For a column that only has outliers.
CLIPPED = Rescaling((0.0,), (1.0,))


class Schema(BaseModel, frozen=True):
    """The agreed split, terms and target. `Schema()` is the state before anything is agreed."""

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
    tested: Annotated[NonNegativeInt, UNLESS_SET] = 0
    """Under secure sums and a minimum, the people in all sites' test rows."""
    weight: str = ""
    """The column of the rows' weights."""
    mean_weight: PositiveFloat = 1
    wild: Annotated[dict[str, dict[str, Rescaling]], UNLESS_SET] = {}
    """The columns in which a site's values are rescaled and clipped. See `wild.py`."""
    bounds: Annotated[dict[str, tuple[float, float]], UNLESS_SET] = {}
    """The lowest and highest value of some inputs, or of the target. A value beyond is clipped."""

    def forgetting(self, *sites: str) -> "Schema":
        """Return the schema for new rows of these sites, which may have corrected their units."""
        return self.model_copy(
            update={"wild": {k: x for k, x in self.wild.items() if k not in sites}}
        )

    def target_at(self, site: str) -> Target:
        """Return the target's encoding at a site."""
        target, own = self.target, self.wild.get(site, {}).get(self.target.name)
        if not (own and isinstance(target, Quantity)):
            return target
        shift, scale = target.shift + target.scale * own.shifts[0], target.scale * own.scales[0]
        return target.model_copy(update={"shift": shift, "scale": scale})

    @property
    def outcome_columns(self) -> list[str]:
        """The columns that a row needs to be fitted, beside its features."""
        names = [self.target.name]
        if isinstance(self.target, Counts):
            names.append(self.target.exposure)
        elif isinstance(self.target, Survival):
            names += self.target.time, self.target.entry
        return [name for name in (*names, self.weight) if name]

    @property
    def columns(self) -> list[Term]:
        """The terms of the single columns that the features read from a site's file."""
        named = {x.name: x for feature in self.features for x in feature.sources}
        return [column for column in named.values() if not isinstance(column, Sites)]

    @property
    def site_column(self) -> str:
        """The name under which the site is a term, if it is."""
        sources = (column for feature in self.features for column in feature.sources)
        return next((column.name for column in sources if isinstance(column, Sites)), "")

    @property
    def embeddings(self) -> list[Embedding]:
        return [feature for feature in self.features if isinstance(feature, Embedding)]

    @property
    def events(self) -> float:
        """The number of events in all fitted rows, for counts and survival; otherwise 0."""
        return self.rows * self.target.per_row if isinstance(self.target, Counts | Survival) else 0

    def weights(self, table: Table) -> Array | None:
        """Return the rows' weights, scaled to a mean of 1 so that their sum still counts rows."""
        return amounts(table, self.weight, "a weight") / self.mean_weight if self.weight else None

    @property
    def terms(self) -> tuple[Term, ...]:
        """The terms of the design matrix, in the order of its columns."""
        if not self.rules:
            return self.features
        return *self.features, Rules.model_construct(rules=self.rules, features=self.features)

    @property
    def width(self) -> int:
        """The number of columns of the design matrix, which are a model's inputs."""
        return sum(term.width for term in self.terms)

    @property
    def plain(self) -> int:
        """The number of inputs that are not rules."""
        return sum(feature.width for feature in self.features)

    def held(self, site: str) -> Array:
        """Return a mask of the inputs that the site has."""
        held = [feature.name not in self.absent.get(site, ()) for feature in self.features]
        return np.repeat(held, [feature.width for feature in self.features])

    def prepared(self, table: Table, site: str) -> Table:
        """Return a cleaned table with the columns that the terms read, under their names."""
        table = table.renamed(column.name for column in self.columns)
        if absent := self.absent.get(site):
            table = table.with_blanks(absent)
        if column := self.site_column:
            table = replace(
                table, columns=table.columns | {column: np.full(len(table), site, TEXT)}
            )
        return table

    def missing(self, table: Table, site: str) -> Array:
        """Return a mask of shape (columns, rows) of the values that are missing.

        As in R and pandas, that includes a category's `NA`.
        """
        table, masks = self.prepared(table, site), np.zeros((len(self.columns), len(table)), bool)
        for mask, column in zip(masks, self.columns, strict=True):
            mask |= column.missing(table)
            if isinstance(column, Category) and R_MISSING in column.levels:
                mask |= table[column.name] == R_MISSING
        return masks

    def encode(self, table: Table, site: str = "") -> Matrix:
        """Return the design matrix of a cleaned table, of shape (rows, width)."""
        if not self.rules:
            return self._encoded(table, site)
        x = np.empty((len(table), self.width))
        for rows in np.array_split(np.arange(len(table)), len(table) // _BLOCK + 1):
            x[rows] = self._encoded(table.take(rows), site)
        return x

    def _encoded(self, table: Table, site: str) -> Matrix:
        terms = self.terms
        if not terms:
            return np.empty((len(table), 0))
        absent, table = self.absent.get(site, []), self.prepared(table, site)
        blocks: list[Matrix] = []
        for term in terms:
            if term.name in absent and isinstance(self.target, Clusters):
                blocks.append(np.zeros((len(table), term.width)))
            elif own := self.wild.get(site, {}).get(term.name):
                block, limit = (
                    dense(term.encode(table, blocks)),
                    1 if term.kind == "image" else CLIP,
                )
                rescaled = np.clip((block - own.shifts) / own.scales, -limit, limit)
                blocks.append(rescaled.astype(block.dtype))
            elif term.name in self.bounds:
                blocks.append(dense(term.encode(table, blocks)).clip(*self.bounds[term.name]))
            else:
                blocks.append(term.encode(table, blocks))
        if any(term.needs_dense for term in terms):
            blocks = [dense(block) for block in blocks]
        return side_by_side(blocks)

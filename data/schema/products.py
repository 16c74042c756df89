"""A formula's transforms, splines and interactions, as one kind of term: a product of factors."""

from collections.abc import Sequence
from dataclasses import replace
from functools import reduce
from itertools import product
from typing import Annotated, Literal, Self

import numpy as np
import scipy
from pydantic import BaseModel, Field, PositiveFloat, model_validator

from base.arrays import Array, Matrix, dense
from data.expressions import Expression
from data.schema.columns import Category, Date, Number, Scaled, Sites
from data.schema.terms import Term
from data.tables.cells import spell
from data.tables.table import Table

Column = Annotated[Number | Date | Category | Sites, Field(discriminator="kind")]


class Factor(BaseModel, frozen=True):
    """A category's indicators, or an expression's value, powers or natural cubic spline."""

    name: str
    expression: Expression
    reference: Annotated[int, Field(ge=-1)] = -1
    """The position of a category's level that gets no indicator, if any."""
    degree: Annotated[int, Field(ge=1, le=10)] = 1
    knots: tuple[float, ...] = ()
    cut: float | None = None
    """A number between the expression's two values, if it has only two."""

    def basis(self, values: Array) -> Array:
        """Return the columns for these values of the expression.

        A spline has one for each knot but the first. Its weight is then the difference between the
        spline's values at that knot and at the first. Beyond the outer knots, it is linear.
        """
        if not self.knots:
            return values[:, None] ** np.arange(1, self.degree + 1)
        heights = np.eye(len(self.knots))[:, 1:]
        spline = scipy.interpolate.CubicSpline(self.knots, heights, bc_type="natural")
        inside = np.clip(values, self.knots[0], self.knots[-1])
        return np.asarray(spline(inside) + (values - inside)[:, None] * spline(inside, 1))


class Product(Term, frozen=True):
    """Has an input for each combination of its factors' columns, in the user's own units.

    A missing number counts as its column's mean, and a missing category as none of its levels.
    """

    kind: Literal["product"] = "product"
    name: str
    factors: Annotated[tuple[Factor, ...], Field(min_length=1)]
    columns: tuple[Column, ...]
    """Those that the factors read."""
    scaling: tuple[tuple[float, PositiveFloat], ...] = ()
    """Each input's shift and scale, if it is standardised."""

    @model_validator(mode="after")
    def _check_columns(self) -> Self:
        # A node's minimum goes by `columns`, so a factor may read no other.
        read = {name for factor in self.factors for name in factor.expression.columns()}
        if read != {x.name for x in self.columns} or len(self.scaling) not in (0, self.width):
            raise ValueError("its factors, columns and scaling do not agree")
        return self

    @property
    def sources(self) -> Sequence[Term]:
        return self.columns

    @property
    def width(self) -> int:
        return int(np.prod([len(self._names(factor)) for factor in self.factors]))

    @property
    def inputs(self) -> list[str]:
        return [":".join(names) for names in product(*map(self._names, self.factors))]

    @property
    def references(self) -> list[str]:
        """What its factors are measured against: a level, or a spline's first knot."""
        levels = (
            x.levels[f.reference]
            for f in self.factors
            if (x := self._category(f)) and f.reference >= 0
        )
        return [*levels, *(spell(factor.knots[0]) for factor in self.factors if factor.knots)]

    @property
    def units(self) -> list[tuple[float, float]]:
        return list(self.scaling) or super().units

    @property
    def is_discrete(self) -> bool:
        """Whether all its factors are categories, or have only two values."""
        return all(self._category(x) or x.cut is not None for x in self.factors)

    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        shifts, scales = np.reshape(self.units, (-1, 2)).T
        return np.asarray((self.unscaled(table) - shifts) / scales)

    def unscaled(self, table: Table) -> Array:
        blocks = [self._block(factor, table) for factor in self.factors]
        return reduce(
            lambda a, b: np.repeat(a, b.shape[1], axis=1) * np.tile(b, a.shape[1]), blocks
        )

    def cells(self, table: Table) -> Array:
        """Number each row's combination of levels, over the categories and two-valued factors."""
        cells = np.zeros(len(table), int)
        for factor in self.factors:
            if category := self._category(factor):
                cells = cells * category.width + dense(category.encode(table, ())).argmax(axis=1)
            elif factor.cut is not None:
                cells = 2 * cells + (self._values(factor, table) > factor.cut)
        return cells

    def _category(self, factor: Factor) -> Category | None:
        named = (x for x in self.columns if x.name == factor.expression.column)
        return next((x for x in named if isinstance(x, Category)), None)

    def _names(self, factor: Factor) -> list[str]:
        if category := self._category(factor):
            return [x for at, x in enumerate(category.inputs) if at != factor.reference]
        if factor.knots:
            return [f"{factor.name}={spell(knot)}" for knot in factor.knots[1:]]
        return [factor.name, *(f"{factor.name}^{power}" for power in range(2, factor.degree + 1))]

    def _block(self, factor: Factor, table: Table) -> Array:
        if category := self._category(factor):
            indicators = dense(category.encode(table, ()))
            return indicators[:, np.arange(category.width) != factor.reference]
        return factor.basis(self._values(factor, table))

    def _values(self, factor: Factor, table: Table) -> Array:
        means = {x.name: x.filled(table) for x in self.columns if isinstance(x, Scaled)}
        values = factor.expression.on(replace(table, columns=table.columns | means))
        lacking = np.any([column.missing(table) for column in self.columns], axis=0)
        if (wrong := ~np.isfinite(values) & ~lacking).any():
            remedy = "Correct it, choose another transform, or exclude such rows with data.where."
            name = next(factor.expression.columns(), self.columns[0].name)
            table.refuse(name, wrong, f"gives {factor.name} no finite value. {remedy}")
        return np.where(np.isfinite(values), values, 0)

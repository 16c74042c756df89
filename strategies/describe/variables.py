"""What is described: a column, an expression, or a part of the outcome."""

from collections.abc import Iterator, Sequence
from typing import Literal

import numpy as np
from pydantic import BaseModel

from base.arrays import Array
from data.expressions import Expression
from data.schema.columns import Category, Scaled
from data.schema.events import Counts, Survival
from data.schema.targets import Classes, Quantity, Target
from data.schema.terms import Term
from data.tables.cells import R_MISSING, is_missing
from data.tables.labels import label_codes
from data.tables.table import Table

#: The levels that follow a category's own: one that no node could name, and none.
OTHER, MISSING = "(other)", "(missing)"


class Variable(BaseModel, frozen=True):
    name: str
    expression: Expression
    role: Literal["feature", "date", "outcome", "exposure"] = "feature"
    """The outcome and its exposure, or time at risk, are read as the target is."""
    levels: tuple[str, ...] = ()
    """A number has none."""
    centre: float = 0
    """A number near its mean, about which its squares are summed."""

    @property
    def cells(self) -> tuple[str, ...]:
        """What its rows are counted as. The first cell of a number is that it has a value."""
        return (*self.levels, OTHER, MISSING) if self.levels else ("", MISSING)

    def values(self, table: Table, target: Target) -> Array:
        """Return each row's number, or its level's position. NaN is a missing value."""
        names = [*self.expression.columns()]
        table = table.renamed(names).with_blanks(names)
        if self.role in ("outcome", "exposure"):
            return _of_outcome(target, table, self.role)
        if not self.levels:
            return self.expression.on(table)
        cells = table.cells(self.expression.column)
        return np.where(
            is_missing(cells), np.nan, label_codes(cells, self.levels) % (len(self.levels) + 1)
        )

    def codes(self, values: Array) -> Array:
        """Return the position of each value's cell."""
        known = values % (len(self.levels) + 1) if self.levels else 0
        return np.where(np.isnan(values), len(self.cells) - 1, known).astype(int)


def variables_of(columns: Sequence[Term], target: Target) -> Iterator[Variable]:
    """Yield the variables of these columns, and then those of the target."""

    def of(column: str, **fields: object) -> Variable:
        expression = Expression(operation="column", value=column)
        return Variable.model_validate({"name": column, "expression": expression} | fields)

    for x in columns:
        if isinstance(x, Category):
            yield of(x.name, levels=[level for level in x.levels if level != R_MISSING])
        elif isinstance(x, Scaled) and x.binary:
            yield of(x.name, levels=("0", "1"))
        elif isinstance(x, Scaled):
            yield of(x.name, centre=x.mean, role="date" if x.kind == "date" else "feature")
    match target:
        case Classes():
            yield of(target.name, role="outcome", levels=target.labels)
        case Quantity(name=name, transform=transform):
            shown = f"{transform}({name})" if transform else name
            yield of(name, name=shown, role="outcome", centre=target.shift)
        case Survival():
            yield of(target.name, role="outcome", levels=("censored", "event"))
            yield of(target.time, name="time at risk", role="exposure")
        case Counts():
            yield of(target.name, role="outcome")
            if target.exposure:
                yield of(target.exposure, role="exposure")


def _of_outcome(target: Target, table: Table, role: str) -> Array:
    y = target.encode(table)
    if y.ndim == 1:
        return target.decode(y) if isinstance(target, Quantity) else y
    if role == "outcome":
        return y[:, 0]
    exposure = (
        y[:, 1] / target.rate if isinstance(target, Counts) else y[:, 1] - y[:, 2:].sum(axis=1)
    )
    return np.where(np.isnan(y[:, 0]), np.nan, exposure)

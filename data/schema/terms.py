"""The terms of the design matrix. Each is a block of its columns, which are a model's inputs.

A term is plain data. Its fields are the state that the sites have agreed, such as a mean or a list
of levels, and they are stored with a run and sent with each request. To add a kind of term,
subclass `Term` with a `kind` of its own and add it to `Feature` in `features.py`.
"""

from abc import abstractmethod
from collections.abc import Sequence
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import BaseModel, Field

from base.arrays import Array, Matrix
from data.tables.table import Table

INTERCEPT = "(intercept)"
#: Marks a field that 0.2.0's schemas lacked. The keys in a privacy ledger are hashes of schemas.
UNLESS_SET = Field(exclude_if=lambda value: not value)


class Term(BaseModel, frozen=True):
    # Each subclass declares this field itself, since a ledger's keys depend on the fields' order.
    if TYPE_CHECKING:
        name: str

        @property
        def kind(self) -> str: ...

    needs_dense: ClassVar[bool] = False
    """Whether the design matrix must be dense, even if another term's columns are sparse."""

    @property
    def inputs(self) -> Sequence[str]:
        """The names of its columns in the design matrix."""
        return [self.name]

    @property
    def width(self) -> int:
        """Their number. A term whose names take long to write counts them in another way."""
        return len(self.inputs)

    @abstractmethod
    def encode(self, table: Table, earlier: Sequence[Matrix]) -> Matrix:
        """Compute its columns from a cleaned table, or from those of the `earlier` terms."""

    @property
    def sources(self) -> Sequence["Term"]:
        """The terms of the single columns that it reads."""
        return [self]

    def missing(self, table: Table) -> Array:
        """Mark the rows that lack its column's value."""
        return np.zeros(len(table), bool)

    @property
    def units(self) -> list[tuple[float, float]]:
        """Each input's shift and scale. The value in the user's units is shift + scale * input."""
        return [(0, 1)] * self.width

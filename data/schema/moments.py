"""Means and spreads that merge across sites without cancellation."""

import math
from collections.abc import Iterable
from typing import NamedTuple, Self

import numpy as np

from base.arrays import Array


class Moments(NamedTuple):
    """The count, mean and sum of squares of some values."""

    rows: int
    mean: float
    squares: float
    """The sum of squared distances from the mean."""

    @classmethod
    def of(cls, values: Array) -> Self:
        """Return the moments of the values that are not missing."""
        known = values[~np.isnan(values)]
        mean = float(known.mean()) if len(known) else 0.0
        return cls(len(known), mean, float(((known - mean) ** 2).sum()))

    @classmethod
    def each(cls, values: Array, owners: Array, sites: int) -> list[Self]:
        """Return `of` for each site's values, to the last digit. `owners` names their sites."""
        known = ~np.isnan(values)
        values, counts = values[known], np.bincount(owners[known], minlength=sites)
        starts, (means, squares) = counts.cumsum() - counts, np.zeros((2, sites))
        # Sites with equally many values make one matrix, whose rows NumPy sums as it would alone.
        for count in set(counts.tolist()) - {0}:
            some = counts == count
            rows = values[starts[some, None] + np.arange(count)]
            means[some] = rows.mean(axis=1)
            squares[some] = ((rows - means[some, None]) ** 2).sum(axis=1)
        return [*map(cls, counts.tolist(), means.tolist(), squares.tolist())]

    @classmethod
    def pooled(cls, parts: Iterable[Iterable[float]]) -> Self:
        """Return the moments of all these parts' values together."""
        rows, means, squares = np.array([list(part) for part in parts]).T
        mean = float(rows @ means / max(rows.sum(), 1))
        return cls(int(rows.sum()), mean, float(squares.sum() + rows @ (means - mean) ** 2))

    @property
    def deviation(self) -> float:
        """The standard deviation; exactly 0 if it is only the mean's rounding error."""
        deviation = float(np.sqrt(self.squares / max(self.rows, 1)))
        return deviation if deviation > 1e-13 * abs(self.mean) else 0.0

    @property
    def binary(self) -> bool:
        """Whether they are those of zeros and ones."""
        return math.isclose(self.squares, self.rows * self.mean * (1 - self.mean), abs_tol=1e-9)

    @property
    def two_codes(self) -> bool:
        """Whether they are those of two whole numbers in a row, such as 1 and 2."""
        return self._replace(mean=self.mean % 1).binary

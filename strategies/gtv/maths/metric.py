"""A quadratic form for each site: a number, or a matrix where directions differ."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array


class Metric(NamedTuple):
    sizes: Array
    """A row for each site, with an entry for each of the `axes`, or one for all."""
    axes: Array | None = None
    """Orthonormal columns, the same at every site."""

    def power(self, exponent: float) -> Array:
        """Return a number, or a matrix, for each site."""
        if self.axes is None:
            return self.sizes[:, 0] ** exponent
        return np.asarray((self.axes * self.sizes[:, None] ** exponent) @ self.axes.T)

    @property
    def typical(self) -> Array:
        return np.asarray(np.exp(np.log(self.sizes).mean(axis=1)))

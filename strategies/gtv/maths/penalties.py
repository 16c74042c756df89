"""The penalties c * phi(d) on an edge's difference d. Each row of an argument is an edge."""

from abc import ABC, abstractmethod

import numpy as np

from base.arrays import Array, lengths, squares, times

#: Dual variables come from a proximal map, and may overstep the conjugate's domain by its rounding.
_ROUNDING = 1e-9
_TINY = 1e-37


class Penalty(ABC):
    """A convex function phi of an edge's difference."""

    @abstractmethod
    def value(self, differences: Array, c: Array) -> Array: ...

    @abstractmethod
    def prox(self, differences: Array, c: Array) -> Array:
        """Return argmin over d of c * phi(d) + |d - differences|^2 / 2."""

    @abstractmethod
    def conjugate(self, duals: Array, c: Array) -> Array:
        """Return the convex conjugate of c * phi, for c > 0."""


class Squared(Penalty):
    """The squared penalty, phi(d) = |d|^2."""

    def value(self, differences: Array, c: Array) -> Array:
        return c * squares(differences)

    def prox(self, differences: Array, c: Array) -> Array:
        return np.asarray(differences / (1 + 2 * c[:, None]))

    def conjugate(self, duals: Array, c: Array) -> Array:
        return np.asarray(squares(duals) / (4 * c))


class L2(Penalty):
    """The network Lasso's penalty, phi(d) = |d|."""

    def value(self, differences: Array, c: Array) -> Array:
        return c * lengths(differences)

    def prox(self, differences: Array, c: Array) -> Array:
        kept = 1 - c / np.maximum(lengths(differences), c + _TINY)
        return times(kept, differences)

    def conjugate(self, duals: Array, c: Array) -> Array:
        return _indicator(lengths(duals), c)


class L1(Penalty):
    """The entrywise penalty, phi(d) = the sum of |d_k|."""

    def value(self, differences: Array, c: Array) -> Array:
        return np.asarray(c * np.abs(differences).sum(axis=1))

    def prox(self, differences: Array, c: Array) -> Array:
        return np.asarray(differences - np.clip(differences, -c[:, None], c[:, None]))

    def conjugate(self, duals: Array, c: Array) -> Array:
        return _indicator(np.abs(duals).max(axis=1), c)


PENALTIES: dict[str, Penalty] = {"squared": Squared(), "l2": L2(), "l1": L1()}


def _indicator(sizes: Array, limits: Array) -> Array:
    return np.where(sizes <= limits * (1 + _ROUNDING), 0, np.inf)

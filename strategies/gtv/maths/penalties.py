"""The penalties c * phi(d) on an edge's difference d. Each row of an argument is an edge."""

from abc import ABC, abstractmethod

import numpy as np

from data.arrays import Array


class Penalty(ABC):
    @abstractmethod
    def value(self, differences: Array, c: Array) -> float: ...

    @abstractmethod
    def prox(self, differences: Array, c: Array) -> Array:
        """Return argmin over d of c * phi(d) + |d - differences|^2 / 2."""

    @abstractmethod
    def conjugate(self, forces: Array, c: Array) -> float:
        """Return the convex conjugate of c * phi, at forces in its domain."""


class Squared(Penalty):
    """phi(d) = |d|^2."""

    def value(self, differences: Array, c: Array) -> float:
        return float(c @ (differences * differences).sum(axis=1))

    def prox(self, differences: Array, c: Array) -> Array:
        return np.asarray(differences / (1 + 2 * c[:, None]))

    def conjugate(self, forces: Array, c: Array) -> float:
        return float(((forces * forces).sum(axis=1) / np.where(c > 0, 4 * c, 1)).sum())

    def gradient(self, differences: Array, c: Array) -> Array:
        return np.asarray(2 * c[:, None] * differences)


class L2(Penalty):
    """phi(d) = |d|. The conjugate's domain is the ball of radius c."""

    def value(self, differences: Array, c: Array) -> float:
        return float(c @ np.linalg.norm(differences, axis=1))

    def prox(self, differences: Array, c: Array) -> Array:
        lengths = np.linalg.norm(differences, axis=1)
        kept = np.maximum(lengths - c, 0) / np.where(lengths > 0, lengths, 1)
        return np.asarray(kept[:, None] * differences)

    def conjugate(self, forces: Array, c: Array) -> float:
        return 0.0


PENALTIES: dict[str, Penalty] = {"squared": Squared(), "l2": L2()}

"""The graph's term, alpha * sum_edges A_ij phi(w_i - w_j), and its penalties phi.

A penalty's arguments have a row for each edge: its difference d, and the factor c of phi(d).
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np

from base.arrays import Array, dots, lengths, squares, times
from strategies.gtv.maths.graph import Graph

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


class Solution(NamedTuple):
    """The primal and dual variables of GTVMin."""

    models: Array
    duals: Array
    """The edges' dual variables."""


@dataclass(frozen=True)
class Coupling:
    """The graph's term of the objective."""

    graph: Graph
    penalty: Penalty
    alpha: float
    """Positive. Without coupling, the graph has no edges."""

    @cached_property
    def strengths(self) -> Array:
        return self.alpha * self.graph.weights

    def at_rest(self, models: Array) -> Solution:
        """Return a solution with these models, and all dual variables zero."""
        return Solution(models, np.zeros((len(self.strengths), models.shape[1]), models.dtype))

    def value(self, models: Array) -> float:
        return float(self.penalty.value(self.graph.incidence @ models, self.strengths).sum())

    def slack(self, solution: Solution) -> float:
        """Return the edges' part of the duality gap. It is 0 if the duals are subgradients."""
        differences, c = self.graph.incidence @ solution.models, self.strengths
        total = self.penalty.value(differences, c) + self.penalty.conjugate(solution.duals, c)
        return max(float(np.sum(total - dots(solution.duals, differences))), 0)

    def stiffness(self, length: float, size: int) -> Array:
        """Return each edge's secant curvature: its penalty at this length, over the square."""
        probe = np.full((1, size), length / size**0.5)
        return np.asarray(self.strengths * self.penalty.value(probe, np.ones(1)) / length**2)

    def site_stiffness(self, length: float, size: int) -> Array:
        """Return the summed `stiffness` of each site's edges."""
        return self.graph.at_sites(self.stiffness(length, size))

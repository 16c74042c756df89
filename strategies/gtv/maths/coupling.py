"""The graph's term, alpha * sum_edges A_ij phi(w_i - w_j), and its penalties phi.

A penalty's arguments have a row for each edge: its difference d, and the factor c of phi(d).

A bound |w_i| <= R is part of this term. It acts as one more edge at each site, which leads to the
origin and costs nothing up to the length R. Its rows come after those of the graph's edges.
"""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from scipy import sparse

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


def projected(models: Array, radius: float) -> Array:
    """Shorten each model that is longer than the radius. A radius of 0 is no bound."""
    return times(radius / np.maximum(lengths(models), radius), models) if radius else models


def _indicator(sizes: Array, limits: Array) -> Array:
    return np.where(sizes <= limits * (1 + _ROUNDING), 0, np.inf)


class Solution(NamedTuple):
    """The primal and dual variables of GTVMin."""

    models: Array
    duals: Array
    """The edges' dual variables and, under a bound on the norm, then the sites'."""


@dataclass(frozen=True)
class Coupling:
    """The graph's term of the objective."""

    graph: Graph
    penalty: Penalty
    alpha: float
    """Positive. Without coupling, the graph has no edges."""
    radius: float = 0.0
    """The bound R on each model's norm; 0 is none."""

    @cached_property
    def strengths(self) -> Array:
        return self.alpha * self.graph.weights

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """The graph's B and, under a bound, the identity below it."""
        if not self.radius:
            return self.graph.incidence
        blocks = [self.graph.incidence, sparse.eye_array(self.graph.sites)]
        return sparse.vstack(blocks, "csr", np.float32)

    @cached_property
    def divergence(self) -> sparse.csr_array:
        return self.incidence.T.tocsr()

    def split(self, rows: Array) -> list[Array]:
        """Return the rows of the edges, and those of the bound."""
        return np.split(rows, [len(self.strengths)])

    def prox(self, rows: Array, steps: Array | float) -> Array:
        """Apply the edges' proximal maps at these dual step sizes, and project the bound's rows."""
        differences, models = self.split(rows)
        moved = self.penalty.prox(differences, (self.strengths / steps).astype(rows.dtype))
        return np.vstack([moved, projected(models, self.radius)]) if self.radius else moved

    def at_rest(self, models: Array) -> Solution:
        """Return a solution with these models, within the bound, and all dual variables zero."""
        duals = np.zeros((self.incidence.shape[0], models.shape[1]), models.dtype)
        return Solution(projected(models, self.radius), duals)

    def value(self, models: Array) -> float:
        return float(self.penalty.value(self.graph.incidence @ models, self.strengths).sum())

    def slack(self, solution: Solution) -> float:
        """Return this term's part of the duality gap. It is 0 if the duals are subgradients."""
        rows, (edges, bound) = self.incidence @ solution.models, self.split(solution.duals)
        c = self.strengths
        total = self.penalty.value(rows[: len(c)], c) + self.penalty.conjugate(edges, c)
        total = np.append(total, self.radius * lengths(bound))
        return max(float(np.sum(total - dots(solution.duals, rows))), 0)

    def stiffness(self, length: float, size: int) -> Array:
        """Return each edge's secant curvature: its penalty at this length, over the square."""
        probe = np.full((1, size), length / size**0.5)
        return np.asarray(self.strengths * self.penalty.value(probe, np.ones(1)) / length**2)

    def site_stiffness(self, length: float, size: int) -> Array:
        """Return the summed `stiffness` of each site's edges."""
        return self.graph.at_sites(self.stiffness(length, size))

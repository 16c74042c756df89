"""The graph's term: alpha * sum_edges A_ij phi(w_i - w_j)."""

from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np

from base.arrays import Array, dots
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.penalties import Penalty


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

    @classmethod
    def of(cls, graph: Graph, penalty: Penalty, alpha: float) -> Self:
        return cls(graph.keeping(alpha * graph.weights > 0), penalty, alpha or 1.0)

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

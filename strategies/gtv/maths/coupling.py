"""The graph's term, alpha * sum_edges A_ij phi(w_i - w_j): its proximal map and the duality gap."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.linalg import splu

from data.arrays import Array
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.penalties import Penalty, Squared

#: The inner ADMM's penalty, as a multiple of the outer one.
_STIFFNESS = 2.0
#: The inner ADMM is warm-started, so for large models a few iterations a round are enough.
_INNER_WORK = 10_000_000
_INNER_ITERATIONS = (3, 1000)


@dataclass(frozen=True)
class Coupling:
    graph: Graph
    penalty: Penalty
    alpha: float

    @cached_property
    def strengths(self) -> Array:
        return self.alpha * self.graph.weights

    def value(self, models: Array) -> float:
        return self.penalty.value(self.graph.incidence @ models, self.strengths)

    def gap(self, models: Array, forces: Array, gradients: Array, floors: Array) -> float:
        """Bound how far the whole objective at `models` is above its minimum.

        `gradients` are the sites' there, and `floors` their constants of strong convexity. Any
        `forces` in the conjugate's domain give a valid bound; the optimal ones give 0.
        """
        incidence = self.graph.incidence
        conjugate = self.penalty.conjugate(forces, self.strengths)
        edges = self.value(models) + conjugate - np.sum(forces * (incidence @ models))
        unbalanced = gradients + incidence.T @ forces
        return float(max(edges, 0) + np.sum(unbalanced**2 / (2 * floors[:, None])))


class Smoothed(NamedTuple):
    models: Array
    differences: Array
    """Along the edges; exactly zero where the penalty has fused two models."""
    forces: Array


@dataclass(frozen=True)
class Smoother:
    """Solves argmin over z of rho / 2 |z - targets|^2 + coupling(z)."""

    coupling: Coupling
    rho: float

    def __call__(self, targets: Array, start: Smoothed, accuracy: float) -> Smoothed:
        penalty, strengths = self.coupling.penalty, self.coupling.strengths
        incidence = self.coupling.graph.incidence
        if isinstance(penalty, Squared):
            models = self._factor.solve(targets)
            differences = incidence @ models
            return Smoothed(models, differences, penalty.gradient(differences, strengths))

        # An inner ADMM on differences = B z, which needs only the penalty's proximal map.
        sigma = _STIFFNESS * self.rho
        differences, dual = start.differences, start.forces / sigma
        for _ in range(int(np.clip(_INNER_WORK // max(dual.size, 1), *_INNER_ITERATIONS))):
            models = self._factor.solve(targets + _STIFFNESS * (incidence.T @ (differences - dual)))
            actual, before = incidence @ models, differences
            differences = penalty.prox(actual + dual, strengths / sigma)
            mismatch = actual - differences
            dual = dual + mismatch
            if max(np.linalg.norm(mismatch), np.linalg.norm(differences - before)) <= accuracy:
                break
        return Smoothed(models, differences, sigma * dual)

    def fused(self, smoothed: Smoothed) -> Array:
        """Make fused models exactly equal. With a large alpha, their rounding error would cost."""
        parts = self.coupling.graph.components(np.count_nonzero(smoothed.differences, axis=1) == 0)
        members = sparse.csr_array((np.ones(len(parts)), (parts, np.arange(len(parts)))))
        return np.asarray((members @ smoothed.models / np.bincount(parts)[:, None])[parts])

    @cached_property
    def _factor(self) -> Any:
        graph = self.coupling.graph
        if isinstance(self.coupling.penalty, Squared):
            weights = 2 * self.coupling.strengths / self.rho
        else:
            weights = np.full(len(graph.edges), _STIFFNESS)
        system = sparse.eye_array(graph.sites) + graph.laplacian(weights)
        # The default ordering ignores symmetry, and fills in badly on large graphs.
        return splu(system.tocsc(), permc_spec="MMD_AT_PLUS_A")

"""GTVMin as one central problem: written out in NumPy, and solved by CVXPY."""

from collections.abc import Sequence
from dataclasses import dataclass

import cvxpy as cp
import numpy as np
from scipy import sparse

from base.arrays import Array


@dataclass(frozen=True)
class Pooled:
    sites: Sequence[tuple[Array, Array]]
    """Each site's features, without the intercept, and its targets."""
    edges: Array
    """(edges, 3): two sites and a weight."""
    penalty: str = "l2"
    alpha: float = 1.0
    ridge: float = 1e-3
    logistic: bool = False
    radius: float = 0
    """The bound on each model's norm; 0 is none."""

    def objective(self, models: Array) -> float:
        total = 0.0
        for (x, y), w in zip(self.sites, models, strict=True):
            z = x @ w[:-1] + w[-1]
            losses = np.logaddexp(0, z) - y * z if self.logistic else (z - y) ** 2
            total += losses.mean() + self.ridge * w[:-1] @ w[:-1] if len(y) else 0
        first, second = self.edges[:, :2].T.astype(int)
        sizes = np.linalg.norm(models[first] - models[second], 1 if self.penalty == "l1" else 2, 1)
        return float(
            total + self.alpha * self.edges[:, 2] @ sizes ** (2 if self.penalty == "squared" else 1)
        )

    def solve(self) -> Array:
        """Return the models that Clarabel finds. The problem is vectorised, as CVXPY likes it."""
        counts = np.array([len(y) for _, y in self.sites])
        x = sparse.block_diag([np.column_stack([x, np.ones(len(x))]) for x, _ in self.sites], "csr")
        y, shares = np.concatenate([y for _, y in self.sites]), 1 / np.repeat(counts, counts)
        w = cp.Variable((len(counts), x.shape[1] // len(counts)))
        z = x @ cp.vec(w, order="C")
        if self.logistic:
            losses = shares @ (cp.logistic(z) - cp.multiply(y, z))
        else:
            losses = cp.sum_squares(cp.multiply(np.sqrt(shares), z - y))
        first, second = self.edges[:, :2].T.astype(int)
        eye, weights = sparse.eye_array(len(counts), format="csr"), self.edges[:, 2]
        differences = (eye[first] - eye[second]) @ w
        if self.penalty == "squared":
            variation = cp.sum_squares(sparse.diags_array(np.sqrt(weights)) @ differences)
        else:
            variation = weights @ cp.norm(differences, 1 if self.penalty == "l1" else 2, axis=1)
        ridge = self.ridge * cp.sum_squares(w[np.flatnonzero(counts), :-1])
        bound = [cp.norm(w, 2, axis=1) <= self.radius] if self.radius else []
        cp.Problem(cp.Minimize(losses + ridge + self.alpha * variation), bound).solve(cp.CLARABEL)
        return np.asarray(w.value)

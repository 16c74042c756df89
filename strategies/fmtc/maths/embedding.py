"""A site's share of ADMM. Given the server's V = Z - U, it minimises over F'F = I and W

    Tr(F' L F) + alpha |F - X W|^2 + rho / 2 |W - V|^2.

With lam = rho / (2 alpha) and M = lam (X X' + lam I)^-1, eliminating W leaves
Tr(F' (L + alpha M) F) - 2 alpha Tr(F' M X V).
"""

from collections.abc import Callable
from functools import partial

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import LinearOperator, cg

from base.arrays import Array, Matrix, smaller_gram
from base.errors import FedkinError
from strategies.fmtc.maths import eigen
from strategies.fmtc.maths.tensor import polar

STEPS = 5
_MOST_ITERATIONS = 1000


class LocalProblem:
    """One site's problem in F and W, given its features and their graph."""

    def __init__(self, x: Matrix, affinity: sparse.csr_array, alpha: float, rho: float) -> None:
        self.x = x
        self.affinity = affinity
        self.alpha = alpha
        self._ridge = ridge_solver(x, rho / (2 * alpha))

    def first_embedding(
        self, clusters: int, rng: np.random.Generator, rough: bool = False
    ) -> Array:
        """Return the best F for V = 0: the bottom k eigenvectors of L + alpha M.

        With fewer than k rows, F cannot have k orthonormal columns, and has orthonormal rows.
        """
        vectors = eigen.leading(self._ascent, self.x.shape[0], clusters, rng, rough)[1]
        return np.pad(vectors, ((0, 0), (0, clusters - vectors.shape[1])))

    def embedding_near(self, mapping: Array, rng: np.random.Generator) -> Array:
        """Return polar(X mapping)."""
        image = self.x @ mapping
        # If that has a rank below k, rounding would otherwise decide the remaining columns.
        return polar(image + 1e-5 * abs(image).max() * rng.uniform(-1, 1, image.shape))

    def polar_steps(self, embedding: Array, target: Array, steps: int = STEPS) -> Array:
        """Improve F for V = `target`, with W eliminated. Every step descends."""
        pull = self.alpha * self._unexplained(self.x @ target)
        for _ in range(steps):
            embedding = polar(self._ascent(embedding) + pull)
        return embedding

    def gradient_steps(
        self, embedding: Array, mapping: Array, size: float, steps: int = STEPS
    ) -> Array:
        """Improve F by projected gradient, with W fixed. Sizes to 1 / (4 + 2 alpha) descend."""
        image = self.x @ mapping
        for _ in range(steps):
            gradient = embedding - self.affinity @ embedding + self.alpha * (embedding - image)
            embedding = polar(embedding - 2 * size * gradient)
        return embedding

    def mapping(self, embedding: Array, target: Array) -> Array:
        """Return the best W for this F, in closed form."""
        return target + self._ridge(embedding - self.x @ target)

    def objective(self, embedding: Array, mapping: Array) -> float:
        """Return the site's own two terms."""
        cut = np.sum(embedding * (embedding - self.affinity @ embedding))
        return float(cut + self.alpha * np.sum((embedding - self.x @ mapping) ** 2))

    def misfit(self, embedding: Array, mapping: Array) -> float:
        """Return the share of F that X W misses, among the columns that the rank of X allows."""
        rank = min(*self.x.shape, embedding.shape[1])
        explained = np.sum(embedding**2) - np.sum((embedding - self.x @ mapping) ** 2)
        return float(1 - explained / rank)

    def _unexplained(self, targets: Array) -> Array:
        """Return M targets."""
        return np.asarray(targets - self.x @ self._ridge(targets))

    def _ascent(self, f: Array) -> Array:
        """Return ((2 + alpha) I - L - alpha M) F. The shift makes the matrix semi-definite."""
        return np.asarray(f + self.affinity @ f + self.x @ (self.alpha * self._ridge(f)))


def ridge_solver(x: Matrix, lam: float) -> Callable[[Array], Array]:
    """Return the function from targets to (X' X + lam I)^-1 X' targets."""
    if min(x.shape) > eigen.MOST_DENSE:
        return partial(_conjugate_gradients, x, lam)
    gram = smaller_gram(x)
    factor = linalg.cho_factor(gram + (lam + 1e-13 * gram.trace()) * np.eye(len(gram)))
    if x.shape[0] < x.shape[1]:
        return lambda targets: x.T @ linalg.cho_solve(factor, targets)
    return lambda targets: linalg.cho_solve(factor, x.T @ targets)


def _conjugate_gradients(x: Matrix, lam: float, targets: Array) -> Array:
    """Solve the ridge regression without forming a Gram matrix."""
    right = x.T @ targets

    def apply(flat: Array) -> Array:
        return np.asarray((x.T @ (x @ flat.reshape(right.shape))).ravel() + lam * flat)

    system = LinearOperator((right.size, right.size), apply, dtype=np.float64)
    solution, failed = cg(system, right.ravel(), rtol=1e-11, maxiter=_MOST_ITERATIONS)
    if failed:
        raise FedkinError("its map did not converge. Raise fmtc.rho, or lower fmtc.alpha.")
    return np.asarray(solution.reshape(right.shape))

"""A site's arithmetic. Given the server's V = Z - U, it minimises over F'F = I and W

    Tr(F' L F) + alpha |F - X W|^2 + rho / 2 |W - V|^2.

With lam = rho / (2 alpha) and M = lam (X X' + lam I)^-1, eliminating W leaves
Tr(F' (L + alpha M) F) - 2 alpha Tr(F' M X V).
"""

import numpy as np
from scipy import linalg, sparse
from scipy.sparse.linalg import ArpackNoConvergence, LinearOperator, eigsh

from data.arrays import Array, Matrix, smaller_gram
from data.errors import FedkinError
from strategies.fmtc.maths.tensor import polar

_POLAR_STEPS = 5
#: Above this many rows, the first embedding is found without a dense rows-by-rows matrix.
_MOST_DENSE = 1000


def affinity(x: Matrix, clusters: int) -> sparse.csr_array:
    """Return D^-1/2 A D^-1/2, which is I - L, for the cosine-weighted neighbour graph A."""
    from sklearn.neighbors import kneighbors_graph

    rows = x.shape[0]
    neighbours = min(int(np.clip(rows // clusters, 3, 10)), rows - 1)
    graph = sparse.csr_array(kneighbors_graph(x, neighbours, mode="distance", metric="cosine"))
    graph.data = np.maximum(1 - graph.data, 0)
    graph = (graph + graph.T) / 2
    degrees = graph.sum(axis=1)
    scale = sparse.diags_array(np.where(degrees > 0, degrees, np.inf) ** -0.5)
    return sparse.csr_array(scale @ graph @ scale)


def top_energy(x: Matrix, clusters: int) -> float:
    """Return the mean of the k largest eigenvalues of X X'."""
    return float(np.linalg.eigvalsh(smaller_gram(x))[-clusters:].sum() / clusters)


class LocalProblem:
    def __init__(self, x: Matrix, clusters: int, alpha: float, rho: float) -> None:
        self.x = x
        self.clusters = clusters
        self.alpha = alpha
        self.affinity = affinity(x, clusters)
        gram = smaller_gram(x)
        self._factor = linalg.cho_factor(gram + rho / (2 * alpha) * np.eye(len(gram)))

    def first_embedding(self, rng: np.random.Generator) -> Array:
        """Return the best F for V = 0: the bottom k eigenvectors of L + alpha M."""
        rows = self.x.shape[0]
        if rows <= max(_MOST_DENSE, self.clusters):
            return np.linalg.eigh(self._ascent(np.eye(rows)))[1][:, -self.clusters :]
        operator = LinearOperator((rows, rows), self._ascent, dtype=np.float64)
        try:
            start = rng.uniform(-1, 1, rows)
            return np.asarray(eigsh(operator, self.clusters, which="LA", v0=start, maxiter=5000)[1])
        except ArpackNoConvergence:
            raise FedkinError(
                "the eigenvectors of its graph did not converge. "
                "Remove duplicate rows, or change fmtc.clusters."
            ) from None

    def embedding(self, start: Array, centre: Array, rng: np.random.Generator) -> Array:
        """Improve F from polar(X start), for V = `centre`."""
        image = self.x @ start
        # If X has a rank below k, rounding would otherwise decide the remaining columns.
        embedding = polar(image + 1e-5 * abs(image).max() * rng.uniform(-1, 1, image.shape))
        pull = self.alpha * self._unexplained(self.x @ centre)
        for _ in range(_POLAR_STEPS):
            embedding = polar(self._ascent(embedding) + pull)
        return embedding

    def mapping(self, embedding: Array, centre: Array) -> Array:
        """Return the best W for this F."""
        return centre + self._ridge(embedding - self.x @ centre)

    def objective(self, embedding: Array, mapping: Array) -> float:
        """Return the site's own two terms."""
        cut = np.sum(embedding * (embedding - self.affinity @ embedding))
        return float(cut + self.alpha * np.sum((embedding - self.x @ mapping) ** 2))

    def _ridge(self, targets: Array) -> Array:
        """Return (X' X + lam I)^-1 X' targets, through the smaller of the two systems."""
        if self.x.shape[0] < self.x.shape[1]:
            return np.asarray(self.x.T @ linalg.cho_solve(self._factor, targets))
        return np.asarray(linalg.cho_solve(self._factor, self.x.T @ targets))

    def _unexplained(self, targets: Array) -> Array:
        """Return M targets."""
        return np.asarray(targets - self.x @ self._ridge(targets))

    def _ascent(self, f: Array) -> Array:
        """Return ((2 + alpha) I - L - alpha M) F. The shift makes every polar step descend."""
        return np.asarray(
            (1 + self.alpha) * f + self.affinity @ f - self.alpha * self._unexplained(f)
        )


def centroids(points: Array, clusters: int, rng: np.random.Generator) -> Array:
    """Return k-means centroids, numbered by their first rows so that rounding cannot swap them."""
    from sklearn.cluster import KMeans

    distinct = len(np.unique(points.round(10), axis=0))
    kmeans = KMeans(min(clusters, distinct), n_init=10, random_state=rng.integers(2**31))
    used = list(dict.fromkeys(kmeans.fit_predict(points).tolist()))
    # With fewer distinct rows than clusters, the spare ones repeat the first and stay empty.
    return np.asarray(kmeans.cluster_centers_[used + used[:1] * (clusters - len(used))])

"""Linear and logistic regression. They are convex, so a site can solve its problem exactly."""

from collections.abc import Sequence
from functools import cached_property
from typing import Literal

import numpy as np

from base.arrays import Array, Matrix, dense, side_by_side, smaller_gram
from data.sites import Rows
from models.families.base import RowWise
from models.mlp import Dense

#: A solve goes on from the last one, and ends when the gradient has shrunk to this share.
_IMPROVEMENT = 1e-4


class Linear(Dense, frozen=True):
    name: Literal["linear", "trees", "blend"] = "linear"
    """`trees` and `blend` have rules among its inputs."""

    dtype = np.float64

    @property
    def places(self) -> Array:
        """Where each output's weights, and then its intercept, lie in the flat vector."""
        return np.column_stack(self.layers(np.arange(self.size))[0])

    @cached_property
    def penalised(self) -> Array:
        """The intercepts are free, so that a fit's mean prediction is its rows' mean target."""
        return np.broadcast_to(
            np.repeat([1.0, 0.0], [self.size - self.columns, self.columns]), self.size
        )

    def initial(self, rng: np.random.Generator) -> Array:
        # Random weights would survive in the directions that a small site's rows do not span.
        return np.zeros(self.size)

    def log_odds(self, counts: Sequence[int]) -> Array:
        """Return the intercepts that predict these counts, taking each as at least half a row."""
        rows = np.maximum(counts, 0.5)
        return self.family.link(rows[-self.columns :] / rows.sum())

    def flatness(self, counts: Sequence[int]) -> float:
        """Return how many times less the objective curves at the `log_odds` than at zero.

        `train.lr=auto` raises its candidates by this factor, rounded down to half a decade: by 3
        for an event in 20 rows, and by 10 for one in 100.
        """
        assert isinstance(self.family, RowWise)
        outputs = np.stack([np.zeros(self.columns), self.log_odds(counts)])
        even, skewed = np.linalg.eigvalsh(self.family.curvature(outputs))[:, -1] + 2 * self.ridge
        return float(even / skewed)

    def spectrum(self, rows: Rows) -> Array:
        """Return the eigenvalues of the mean of x x', intercept included, in rising order."""
        spectrum = np.zeros(self.inputs + 1)
        if len(rows):
            values = np.linalg.eigvalsh(
                smaller_gram(_weighted(with_intercept(rows.x), rows)) / len(rows)
            )
            spectrum[-len(values) :] = values
        return spectrum

    def least_curvature(self, rows: Rows) -> float:
        """Return the least eigenvalue of a quadratic objective's Hessian."""
        x, (floor, _) = rows.x.astype(float), self.family.curvature_bounds
        if len(rows) < self.inputs:  # the rows' span, and one of the directions outside it
            values, vectors = np.linalg.eigh(smaller_gram(x))
            x = np.column_stack([vectors * np.maximum(values, 0) ** 0.5, np.zeros(len(rows))])
        x = _weighted(with_intercept(x), rows)
        ridges = np.append(np.full(x.shape[1] - 1, 2 * self.ridge), 0)
        hessian = floor * dense(x.T @ x) / max(len(rows), 1) + np.diag(ridges)
        return float(np.linalg.eigvalsh(hessian)[0])

    def intercept_hessian(self, weights: Array, rows: Rows) -> Array:
        outputs = self.outputs(weights, rows.x) + self.offsets(rows)
        terms = outputs, self.family.response(rows.y, outputs), rows.weights
        return self.family.hessian(np.ones((len(rows), 1)), *terms) / max(len(rows), 1)

    def prox(self, rows: Rows, centre: Array, pull: float, start: Array) -> Array:
        """Minimise the site's objective + pull / 2 * |weights - centre|^2, with no Hessian."""
        from scipy.optimize import minimize

        def objective(weights: Array) -> tuple[float, Array]:
            value, gradient = self.objective(weights, rows)
            offset = weights - centre
            return value + pull / 2 * float(offset @ offset), gradient + pull * offset

        options = {"gtol": _IMPROVEMENT * abs(objective(start)[1]).max(), "ftol": 0, "maxiter": 500}
        found = minimize(objective, start, jac=True, method="L-BFGS-B", options=options)
        return np.asarray(found.x)


def with_intercept(x: Matrix) -> Matrix:
    return side_by_side([x, np.ones((x.shape[0], 1))])


def _weighted(x: Matrix, rows: Rows) -> Matrix:
    return x if rows.weight is None else x * np.sqrt(rows.weight)[:, None]

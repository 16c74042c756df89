"""Linear and logistic regression. They are convex, so a site can solve its problem exactly."""

from typing import Literal, NamedTuple

import numpy as np

from data.arrays import Array, Matrix, dense, side_by_side, smaller_gram
from data.sites import Rows
from models.dense import Dense

#: Above this many parameters, an iterative solver beats the normal equations.
_MOST_DIRECT = 500


class Curvature(NamedTuple):
    """Eigenvalues of the Hessian of a site's objective."""

    least: float
    """The smallest at zero weights."""
    mean: float
    most: float
    floor: float
    """A lower bound at any weights: the constant of strong convexity."""


class Linear(Dense, frozen=True):
    name: Literal["linear"] = "linear"

    dtype = np.float64
    rates = 0.3, 0.1, 0.03, 1.0

    @property
    def hidden_widths(self) -> tuple[int, ...]:
        return ()

    def initial(self, rng: np.random.Generator) -> Array:
        # Random weights would survive in the directions that a small site's rows do not span.
        return np.zeros(self.size)

    def curvature(self, rows: Rows) -> Curvature:
        x = _with_intercept(rows.x)
        spectrum = np.zeros(x.shape[1])
        if len(rows):
            values = np.linalg.eigvalsh(smaller_gram(x) / len(rows))
            spectrum[-len(values) :] = np.where(values > 1e-12 * values[-1], values, 0)
        # The second derivative of the loss in an output, at zero.
        bend = 2 if not self.classes else 1 / 4 if self.classes == 2 else 1 / self.classes
        spectrum = bend * spectrum + 2 * self.ridge
        floor = 2 * self.ridge if self.classes else spectrum[0]
        return Curvature(spectrum[0], spectrum.mean(), spectrum[-1], floor)

    def prox(self, rows: Rows, centre: Array, pull: float, start: Array) -> Array:
        """Minimise the site's objective + pull / 2 * |weights - centre|^2."""
        if self.classes or self.size > _MOST_DIRECT:
            return self._prox_by_iteration(rows, centre, pull, start)
        x, count = _with_intercept(rows.x), max(len(rows), 1)
        hessian = 2 / count * dense(x.T @ x) + (2 * self.ridge + pull) * np.eye(self.size)
        right = 2 / count * (x.T @ rows.y) + pull * centre
        if self.ridge or pull:
            return np.linalg.solve(hessian, right)
        return np.asarray(np.linalg.lstsq(hessian, right)[0])

    def _prox_by_iteration(self, rows: Rows, centre: Array, pull: float, start: Array) -> Array:
        from scipy.optimize import minimize

        def objective(weights: Array) -> tuple[float, Array]:
            value, gradient = self.objective(weights, rows)
            offset = weights - centre
            return value + pull / 2 * float(offset @ offset), gradient + pull * offset

        options = {"gtol": 1e-10, "ftol": 1e-15, "maxiter": 500}
        return np.asarray(
            minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x
        )


def _with_intercept(x: Matrix) -> Matrix:
    return side_by_side([x, np.ones((x.shape[0], 1))])

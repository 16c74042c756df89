"""A site's deviation from common weights under a normal prior: its random effects."""

import numpy as np

from base.arrays import Array, dense
from data.sites import Rows
from models.linear.model import Linear, with_intercept
from models.linear.newton import Inverse, Problem, minimise


def conditional_mode(
    model: Linear, rows: Rows, common: Array, precisions: Array
) -> tuple[Array, Array]:
    """Return the most probable deviation, and its covariance relative to the dispersion.

    The `precisions` are for the weights of the first inputs, and for the intercepts.
    """
    if not len(precisions):
        return np.empty(0), np.empty((0, 0))
    problem = _Deviation(model, rows, common, precisions)
    deviation = minimise(problem, np.zeros(len(precisions)), floor=1)[0]
    flat = np.argsort(problem.places)
    return deviation[flat], problem.covariance(deviation)[np.ix_(flat, flat)]


class _Deviation(Problem):
    """`theta` is in the order of the family's Hessian: output by output."""

    def __init__(self, model: Linear, rows: Rows, common: Array, precisions: Array) -> None:
        inputs, self._family = len(precisions) // model.columns - 1, model.family
        self.places = Linear(
            inputs=inputs, family=model.family, classes=model.classes, ridge=0
        ).places.ravel()
        self._x, self._precisions = (
            dense(with_intercept(rows.x[:, :inputs])),
            precisions[self.places],
        )
        self._offsets, self._weights = model.outputs(common, rows.x), rows.weights
        self._response = model.family.response(rows.y, self._offsets)

    @property
    def quadratic(self) -> bool:
        return self._family.quadratic

    def value(self, theta: Array) -> float:
        return float(self._family.value(*self._terms(theta)) + self._precisions @ theta**2 / 2)

    def gradient(self, theta: Array) -> Array:
        gradient = self._family.gradient(*self._terms(theta)).T @ self._x
        return np.asarray(gradient.ravel() + self._precisions * theta)

    def covariance(self, theta: Array) -> Array:
        hessian = self._family.hessian(self._x, *self._terms(theta))
        return np.asarray(np.linalg.inv(hessian + np.diag(self._precisions)))

    def inverse(self, theta: Array) -> Inverse:
        covariance = self.covariance(theta)
        return lambda gradient: (covariance @ gradient, True)

    def _terms(self, theta: Array) -> tuple[Array, Array, Array]:
        outputs = self._offsets + self._x @ theta.reshape(-1, self._x.shape[1]).T
        return outputs, self._response, self._weights

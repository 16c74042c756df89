"""A site's deviation from common weights under a normal prior: its random effects."""

import numpy as np

from base.arrays import Array, dense
from data.sites import Rows
from models.linear.model import Linear, with_intercept
from models.linear.newton import inverse_of, minimise


def conditional_mode(
    model: Linear, rows: Rows, common: Array, precisions: Array, varying: Array | None = None
) -> tuple[Array, Array]:
    """Return the most probable deviation, and its covariance relative to the dispersion.

    The `precisions` are for the `varying` weights, which include the intercepts. By default these
    are the weights of the first inputs.
    """
    if not len(precisions):
        return np.empty(0), np.empty((0, 0))
    inputs, family = len(precisions) // model.columns - 1, model.family
    used = slice(inputs) if varying is None else np.isin(model.places[0, :-1], varying)
    x, offsets = dense(with_intercept(rows.x[:, used])), model.outputs(common, rows.x)
    # The solver goes output by output, as the family's Hessian does.
    places = Linear(inputs=inputs, family=family, classes=model.classes, ridge=0).places.ravel()
    precisions, response = precisions[places], family.response(rows.y, offsets)

    def terms(theta: Array) -> tuple[Array, Array, Array]:
        return offsets + x @ theta.reshape(model.columns, -1).T, response, rows.weights

    def objective(theta: Array) -> Array:
        return np.asarray(family.value(*terms(theta)) + precisions @ theta**2 / 2)

    def gradient(theta: Array) -> Array:
        return np.asarray((family.gradient(*terms(theta)).T @ x).ravel() + precisions * theta)

    def hessian(theta: Array) -> Array:
        return np.asarray(family.hessian(x, *terms(theta)) + np.diag(precisions))

    start, flat = np.zeros(len(precisions)), np.argsort(places)
    mode, _ = minimise(
        objective, gradient, lambda x: inverse_of(hessian(x)), start, family.quadratic
    )
    return mode[flat], np.linalg.inv(hessian(mode))[np.ix_(flat, flat)]

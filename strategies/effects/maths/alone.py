"""One site's own estimates, from its rows alone: the first of a meta-analysis's two stages."""

import numpy as np

from base.arrays import Array, dense, dots, lengths
from data.sites import Rows
from models.linear.model import Linear, with_intercept
from models.linear.newton import Inverse, minimise
from strategies.effects.maths import pooled
from strategies.linear.quadratics import Quadratic

_BLOCK = 2048
#: A singular value below this share of the largest is rounding error.
_ROUNDING = 1e-11
#: With this floor on the objective, a separated contrast's variance grows about 1e9-fold before the
#: solver stops. No other contrast's grows by the second factor.
_FLOOR, _RUN_OFF = 1e4, 1e5
#: A sandwich that effectively rests on fewer people is often far too small. Rule of thumb.
_FEW_PEOPLE = 50


def own_estimates(
    model: Linear, rows: Rows, contrasts: Array, robust: bool
) -> tuple[pooled.Estimates, Array]:
    """Fit the model with no penalty. A contrast that has no finite estimate has the error NaN.

    Also returns the error at a dispersion of 1 wherever the `robust` one is unreliable, and else 0.
    """
    # The fit runs on orthonormal inputs, so that nearly collinear ones lose no digits.
    x = dense(with_intercept(rows.x))
    scales = np.where((norms := lengths(x.T)) > 0, norms, 1)
    # The blocks' triangular factors have the rows' singular values, and fit the processor's cache.
    factors = [np.linalg.qr(x[at : at + _BLOCK] / scales, "r") for at in range(0, len(x), _BLOCK)]
    _, sizes, axes = np.linalg.svd(np.vstack(factors), full_matrices=False)
    kept = sizes > _ROUNDING * sizes[0]
    z = x @ (axes[kept] / scales / sizes[kept, None]).T
    family, wanted = model.family, contrasts[:, model.places] / scales
    inside = wanted @ axes[kept].T
    outside = np.linalg.norm(wanted - inside @ axes[kept], axis=(1, 2))
    unknown = outside > 1e-6 * np.linalg.norm(wanted, axis=(1, 2))
    contrasts = (inside / sizes[kept]).reshape(len(contrasts), -1)
    response = family.response(rows.y, np.zeros((len(rows), model.columns)))

    def terms(theta: Array) -> tuple[Array, Array, Array]:
        return z @ theta.reshape(model.columns, -1).T, response, rows.weights

    def gradient(theta: Array) -> Array:
        return np.ravel(family.gradient(*terms(theta)).T @ z)

    def near(theta: Array) -> Quadratic:
        misfit, hessian = float(family.misfit(*terms(theta))), family.hessian(z, *terms(theta))
        return Quadratic.near(theta, misfit, gradient(theta), hessian, len(rows))

    def inverse(theta: Array) -> Inverse:
        root = near(theta).directions()[0]
        return lambda slope: (root @ (slope @ root), True)

    start = np.zeros(contrasts.shape[1])
    theta, _ = minimise(
        lambda theta: family.value(*terms(theta)),
        gradient,
        inverse,
        start,
        family.quadratic,
        _FLOOR,
    )
    loss = near(theta)
    unknown |= pooled.undetermined(loss, contrasts)
    if not family.quadratic:
        unknown |= pooled.separated(near(start), loss, contrasts, _RUN_OFF)
    found = pooled.by_information(loss, family.quadratic).of(contrasts)
    floors = np.zeros(len(contrasts))
    if robust:
        scores = rows.by_person(family.contributions(z, *terms(theta)))
        corrected = rows.person is not None and family.corrects_sandwich
        errors = (
            pooled.by_sandwich(loss, scores.T @ scores, corrected * len(scores))
            .of(contrasts)
            .errors
        )
        curvatures, plain = family.diagonal(*terms(theta)), pooled.by_information(loss, False)
        for at, direction in enumerate(contrasts @ plain.covariance):
            # Kish's effective number, of the people's shares in the model-based variance.
            shares = rows.by_person(dots(curvatures, terms(direction)[0] ** 2))
            if shares.sum() ** 2 < _FEW_PEOPLE * (shares @ shares):
                floors[at] = plain.of(contrasts[at]).errors
        found = pooled.Estimates(found.values, errors)
    return found._replace(errors=np.where(unknown, np.nan, found.errors)), floors * ~unknown

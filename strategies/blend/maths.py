"""The shares of a blend, and a site's deviation from it."""

from collections.abc import Sequence

import numpy as np
import scipy

from base.arrays import Array, dense
from data.sites import Rows
from models.linear.model import Linear
from strategies.linear.newton import REACH
from strategies.linear.site import damping, terms_at

#: A smaller share is not worth its model's rules. Rule of thumb.
_LEAST_SHARE = 0.02
#: How much stiffer than the loss the penalty is that makes the shares add up to 1.
_STIFF = 1e4


def best_shares(gradient: Array, hessian: Array) -> Array:
    """Minimise gradient' s + s' hessian s / 2 over the shares s >= 0 that add up to 1."""
    root = np.linalg.cholesky(hessian)
    stiff = _STIFF * (hessian.max() + abs(gradient).max()) ** 0.5
    design = np.vstack([root.T, np.full(len(root), stiff)])
    shares = scipy.optimize.nnls(design, np.append(-np.linalg.solve(root, gradient), stiff))[0]
    shares[shares < _LEAST_SHARE] = 0
    return np.asarray(shares / shares.sum())


def deviations(model: Linear, weights: Array, rows: Rows, precisions: Sequence[float]) -> Array:
    """Return a site's deviation from the weights, under a normal prior of each precision.

    It is one Newton step, which is exact for least squares. The inputs are centred, since the site
    has an intercept of its own already.
    """
    found, family = np.zeros((len(precisions), model.size)), model.family
    if not len(rows):
        return found
    terms, x = terms_at(model, weights, rows), dense(rows.x)
    gradients, curvatures = family.gradient(*terms), family.diagonal(*terms)
    mean = np.average(x, axis=0, weights=curvatures.sum(axis=1) + 1e-12)
    x, axes = x - mean, None
    if len(x) < model.inputs:  # the step lies in the span of the rows
        axes, triangle = np.linalg.qr(x.T)
        x = triangle.T
    factors = 1 if family.quadratic else damping(gradients, curvatures, REACH)
    hessian, gradient = family.hessian(x, *terms, factors), (gradients.T @ x).ravel()
    for deviation, precision in zip(found, precisions, strict=True):
        factor = scipy.linalg.cho_factor(hessian + precision * np.eye(len(hessian)))
        step = -scipy.linalg.cho_solve(factor, gradient).reshape(model.columns, -1)
        step = step if axes is None else step @ axes.T
        deviation[model.places] = np.column_stack([step, -step @ mean])
    return found

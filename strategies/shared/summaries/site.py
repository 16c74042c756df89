"""Summaries at a site."""

from collections.abc import Iterator

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Rows, Site
from models.linear.model import Linear, with_intercept
from strategies.engine import Given, Job, Part, declare
from strategies.shared.summaries.folds import FOLDS, in_folds
from strategies.shared.summaries.quadratics import Quadratic

#: Rows are taken so many cells at a time, which bounds the memory.
_CELLS = 2_000_000


def chunks(rows: Rows) -> Iterator[Rows]:
    step = _CELLS // (rows.x.shape[1] + 1) + 1
    return (
        Rows(rows.x[at : at + step], rows.y[at : at + step]) for at in range(0, len(rows), step)
    )


def derivatives(
    model: Linear, outputs: Array, y: Array, reach: float
) -> tuple[float, Array, Array]:
    """Return the loss, each row's gradient in its outputs, and a factor for its curvature.

    A row that the model takes for nearly impossible has a large gradient and no curvature, and
    would send Newton's method far off. As in LogitBoost, the factor limits its step to `reach`.
    """
    family, factors = model.family, np.ones(len(y))
    response = family.response(y, outputs)
    gradients = family.gradient(outputs, response, factors)
    if not family.quadratic:
        curvatures = np.linalg.trace(family.curvature(outputs))
        factors = np.maximum(abs(gradients).sum(axis=1) / reach / (curvatures + 1e-200), 1)
    return float(family.value(outputs, response, np.ones(len(y)))), gradients, factors


def expand(model: Linear, weights: Array, rows: Rows, reach: float) -> Quadratic:
    """Return the rows' loss as a quadratic, which touches it at `weights`."""
    value, gradient, hessian = 0.0, np.zeros(model.size), np.zeros((model.size, model.size))
    for some in chunks(rows):
        x, outputs = dense(with_intercept(some.x)), model.outputs(weights, some.x)
        loss, gradients, factors = derivatives(model, outputs, some.y, reach)
        value += loss
        gradient += (gradients.T @ x).ravel()
        hessian += model.family.hessian(x, outputs, model.family.response(some.y, outputs), factors)
    if model.columns > 1:
        order = np.argsort(model.places.ravel())
        gradient, hessian = gradient[order], hessian[order][:, order]
    return Quadratic.near(weights, value, gradient, hessian, len(rows))


def weights_of(given: Given) -> Array:
    """Return the site's own weights: the common ones, and its deviation in those that vary."""
    weights = given["common"].copy()
    weights[given["varying"]] += given["deviation"]
    return np.asarray(weights)


@declare(
    "summaries.summarise",
    own="""rows[parts] if apart, counts[parts, classes] if apart, value[parts] if apart,
    gradient[parts, varying] if apart, hessian[parts, varying, parameters] if apart,
    laid_down if apart""",
    sums="""total_rows[parts] if summed, total_value[parts] if summed,
    total_gradient[parts, parameters] if summed,
    total_hessian[parts, parameters, parameters] if summed, loss[parts]""",
)
def summarise(job: Job, site: Site, given: Given) -> Part:
    """Each part is some of the folds.

    Reveals, for all fitted rows or for each of up to four folds: their count and that of each
    class, and the loss with its gradient and Hessian. For regression these are X'X, X'y and y'y:
    the means and covariances of all inputs, rules and the target, also within each level, and the
    count of rows that have any two levels, even if it is 1. For classes they give each class's mean
    row. Of no more rows than inputs, they give the rows up to a rotation, which levels and whole
    numbers can undo. Also whether the file marks validation rows.
    """
    model, varying, weights = job.model, given["varying"], weights_of(given)
    assert isinstance(model, Linear)
    parts = [in_folds(site, chosen) for chosen in given["parts"].reshape(-1, FOLDS)]
    each = [expand(model, weights, rows, given["reach"]) for rows in parts]
    whole = Quadratic(*map(np.array, zip(*(vars(one).values() for one in each), strict=True)))
    own, sums = {}, {"loss": whole.at(weights)}
    if given["summed"]:
        sums |= {f"total_{name}": array for name, array in vars(whole).items()}
    if given["apart"]:
        own = vars(whole) | {
            "gradient": whole.gradient[:, varying],
            "hessian": whole.hessian[:, varying],
        }
        own["counts"] = np.array([_counts(model, rows) for rows in parts])
        own["laid_down"] = bool(site.schema.split.column) and site.marked(Use.VALIDATION).any()
    return Part(own, sums)


def _counts(model: Linear, rows: Rows) -> Array:
    if not model.classes:
        return np.array([len(rows)])
    return np.bincount(rows.y.astype(int), minlength=model.classes)

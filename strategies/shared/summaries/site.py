"""Summaries at a site."""

from collections.abc import Iterator

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Rows, Site
from models.families.base import RowWise
from models.linear.model import Linear, with_intercept
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Flag, Limit
from strategies.shared.summaries.folds import FOLDS, in_folds
from strategies.shared.summaries.quadratics import Quadratic

#: Rows are taken so many cells at a time, which bounds the memory.
_CELLS = 2_000_000
#: The arrays of `weights_of`.
POINT = Inputs("common[parameters], varying[varying]", "deviation[varying]")


def chunks(model: Linear, rows: Rows) -> Iterator[Rows]:
    step = _CELLS // (rows.x.shape[1] + 1) if isinstance(model.family, RowWise) else len(rows)
    return (rows.take(slice(at, at + step + 1)) for at in range(0, len(rows), step + 1))


def terms_at(model: Linear, weights: Array, rows: Rows) -> tuple[Array, Array, Array]:
    """Return the arguments of the family's methods."""
    outputs = model.outputs(weights, rows.x)
    return outputs, model.family.response(rows.y, outputs), rows.weights


def damping(gradients: Array, curvatures: Array, reach: float) -> Array:
    """Return a factor for each row's curvature.

    A row that the model takes for nearly impossible has a large gradient and no curvature, and
    would send Newton's method far off. As in LogitBoost, the factor limits its step to `reach`.
    """
    steps = abs(gradients).sum(axis=1) / (curvatures.sum(axis=1) + 1e-200)
    return np.asarray(np.maximum(steps / reach, 1))


def expand(model: Linear, weights: Array, rows: Rows, reach: float) -> tuple[Quadratic, float]:
    """Return a quadratic that has the loss's derivatives at `weights`, and the loss there."""
    family, loss, misfit = model.family, 0.0, 0.0
    gradient, hessian = np.zeros(model.size), np.zeros((model.size, model.size))
    for some in chunks(model, rows):
        x, terms = dense(with_intercept(some.x)), terms_at(model, weights, some)
        gradients = family.gradient(*terms)
        factors = 1 if family.quadratic else damping(gradients, family.diagonal(*terms), reach)
        loss, misfit = loss + float(family.value(*terms)), misfit + float(family.misfit(*terms))
        gradient += (gradients.T @ x).ravel()
        hessian += family.hessian(x, *terms, factors)
    if model.columns > 1:
        order = np.argsort(model.places.ravel())
        gradient, hessian = gradient[order], hessian[order][:, order]
    return Quadratic.near(weights, misfit, gradient, hessian, len(rows)), loss


def weights_of(given: Given) -> Array:
    """Return the site's own weights: the common ones, and its deviation in those that vary."""
    weights = given["common"].copy()
    weights[given["varying"]] += given["deviation"]
    return np.asarray(weights)


@declare(
    "summaries.summarise",
    POINT | Inputs("parts[parts, folds]", options={"apart": Flag, "summed": Flag, "reach": Limit}),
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
    row, and for counts and survival that of the events, which may be one row. Of no more rows than
    inputs, they give the rows up to a rotation, which levels and whole numbers can undo. Also
    whether the file marks validation rows.
    """
    model, varying, weights = job.model, given["varying"], weights_of(given)
    assert isinstance(model, Linear)
    parts = [in_folds(site, chosen) for chosen in given["parts"].reshape(-1, FOLDS)]
    each, losses = zip(*(expand(model, weights, x, given["reach"]) for x in parts), strict=True)
    whole = Quadratic(*map(np.array, zip(*(vars(one).values() for one in each), strict=True)))
    own, sums = {}, {"loss": np.array(losses)}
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

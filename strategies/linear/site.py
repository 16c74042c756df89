"""The sites' half of the linear core: derivatives of a site's loss, and its own deviation."""

from collections.abc import Iterator

import numpy as np

from base.arrays import Array, dense
from data.schema.splits import Use
from data.sites import Rows, Site
from models.families.base import RowWise
from models.linear.deviation import conditional_mode
from models.linear.model import Linear, with_intercept
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Flag, Limit
from strategies.linear.basis import Basis
from strategies.linear.folds import FOLDS, in_folds
from strategies.linear.model import is_small, linear
from strategies.linear.quadratics import Point, Quadratic
from strategies.linear.variances import resolution

#: Rows are taken so many at a time, which keeps narrow ones in the processor's cache. Tuned.
_ROWS = 4096
#: The prior precision of a site's own intercept. It keeps that of a site without events finite,
#: and the curvature there is then below the second number.
_FLAT, NO_CURVATURE = 1e-9, 1e-6
#: The arrays of `weights_of`.
POINT = Inputs(
    "common[parameters], varying[varying], basis?[parameters, parameters]", "deviation[varying]"
)
#: Those of a site that finds its deviation by itself.
PRIOR = Inputs("common[parameters], varying[varying], precisions[varying]")


def chunks(model: Linear, rows: Rows) -> Iterator[Rows]:
    """Cut the rows into parts of a bounded size, if the loss is a sum over rows."""
    step = _ROWS if isinstance(model.family, RowWise) else len(rows)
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


def design(model: Linear, rows: Rows, basis: Array | None) -> Array:
    """Return the rows' inputs and a column of ones, in the basis that has this matrix."""
    x, first = dense(with_intercept(rows.x)), model.places[0]
    return x if basis is None else x @ (basis * basis.diagonal())[np.ix_(first, first)]


def first_row(model: Linear, rows: Rows, basis: Array | None) -> Array:
    """Return the first row's inputs, without its one.

    A site's own intercept absorbs a shift by them. An input that is constant at the site then
    becomes exactly 0, and leaves no rounding error to be fitted.
    """
    return np.append(design(model, rows.take(slice(1)), basis).sum(axis=0)[:-1], 0)


def with_own_intercepts(model: Linear, weights: Array, rows: Rows) -> Array:
    """Return the weights with the intercepts that fit these rows best."""
    shifts = conditional_mode(model, rows, weights, np.full(model.columns, _FLAT))[0]
    return np.append(weights[: -model.columns], weights[-model.columns :] + shifts)


def following(model: Linear, hessian: Array) -> Array:
    """Return the matrix that adds to a change of the weights that of the intercepts that follow.

    It is 0 at a site whose outcomes are all alike, which says nothing about any other weight.
    """
    own, change = slice(-model.columns, None), np.eye(model.size)
    if np.trace(hessian[own, own]) < NO_CURVATURE:
        return 0 * change
    change[own] = -np.linalg.pinv(hessian[own, own], rtol=1e-12, hermitian=True) @ hessian[own]
    change[:, own] = 0
    return change


def expand(
    model: Linear,
    weights: Array,
    rows: Rows,
    reach: float,
    basis: Array | None = None,
    stratified: bool = False,
) -> tuple[Quadratic, float]:
    """Return a quadratic that has the loss's derivatives at `weights`, and the loss there.

    If `stratified`, it is the profile loss: the intercepts are the site's own, and are eliminated.
    """
    family, loss, misfit, own, origin = model.family, 0.0, 0.0, weights, np.zeros(1)
    if stratified:
        own, origin = with_own_intercepts(model, weights, rows), first_row(model, rows, basis)
    gradient, hessian = np.zeros(model.size), np.zeros((model.size, model.size))
    for some in chunks(model, rows):
        x, terms = design(model, some, basis), terms_at(model, own, some)
        if stratified:
            x -= origin
        gradients = family.gradient(*terms)
        factors = 1 if family.quadratic else damping(gradients, family.diagonal(*terms), reach)
        loss += (value := float(family.value(*terms)))
        misfit += float(family.misfit(*terms)) if family.dispersed else value
        gradient += (gradients.T @ x).ravel()
        hessian += family.hessian(x, *terms, factors)
    if model.columns > 1:
        order = np.argsort(model.places.ravel())
        gradient, hessian = gradient[order], hessian[order][:, order]
    if stratified:
        change = following(model, hessian)
        gradient, hessian = gradient @ change, change.T @ hessian @ change
    point = weights if basis is None else Basis.of(basis, model.size).coordinates(weights)
    return Quadratic.near(point, misfit, gradient, hessian, len(rows)), loss


def weights_of(given: Given) -> Array:
    """Return the site's own weights: the common ones, and its deviation in those that vary."""
    weights = given["common"].copy()
    weights[given["varying"]] += given["deviation"]
    return np.asarray(weights)


@declare(
    "summaries.summarise",
    POINT
    | Inputs(
        "parts[parts, folds]",
        options={"apart": Flag, "summed": Flag, "reach": Limit, "stratified?": Flag},
    ),
    own="""rows[parts] if apart, counts[parts, classes] if apart, value[parts] if apart,
    gradient[parts, varying] if apart, hessian[parts, varying, parameters] if apart,
    laid_down if apart""",
    sums="""total_rows[parts] if summed, total_value[parts] if summed,
    total_gradient[parts, parameters] if summed,
    total_hessian[parts, parameters, parameters] if summed, loss[parts]""",
)
def summarise(job: Job, site: Site, given: Given) -> Part:
    """Expand the site's loss near its weights, once for each of the `parts`, which mark folds.

    Reveals, for all fitted rows or for each of up to four folds: their count and that of each
    class, and the loss with its gradient and Hessian. For regression these are X'X, X'y and y'y:
    the means and covariances of all inputs, rules and the target, also within each level, and the
    count of rows that have any two levels, even if it is 1. For classes they give each class's mean
    row, and for counts and survival that of the events, which may be one row. Of no more rows than
    inputs, they give the rows up to a rotation, which levels and whole numbers can undo. Also
    whether the file marks validation rows.
    """
    model, varying, weights = linear(job), given["varying"], weights_of(given)
    parts = [in_folds(site, chosen) for chosen in given["parts"].reshape(-1, FOLDS)]
    how = given["reach"], given.get("basis"), given.get("stratified", False)
    each, losses = zip(*(expand(model, weights, rows, *how) for rows in parts), strict=True)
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


#: What `eliminated` takes and sends.
MARGINAL = PRIOR | Inputs(
    """covariance?[parameters, parameters], basis?[parameters, parameters],
    directions?[contrasts, parameters]""",
    options={"apart": Flag, "hessians": Flag, "contrasts?": Count},
)
MARGINAL_SUMS = """rows, loss, misfit, gradient[parameters], curvatures[parameters],
    squares[varying], freedom[varying], squared_freedom[varying],
    information[varying, varying] if hessians,
    total_hessian[parameters, parameters] if hessians,
    plain_hessian[parameters, parameters] if hessians, between[contrasts, varying] if contrasts"""


@declare("summaries.marginalise", MARGINAL, own="deviation[varying] if apart", sums=MARGINAL_SUMS)
def marginalise(job: Job, site: Site, given: Given) -> Part:
    """Find the site's deviation from the common weights, and send the derivatives there.

    Reveals that deviation, unless the sums are secure or the strategy is `pooled`. And of all sites
    together: the rows, the loss, its gradient and its Hessian's diagonal; the deviations' squares
    and degrees of freedom; and unless summaries are forbidden, the Hessian in the common weights,
    with the deviations fixed and with them following, and the Fisher information of their
    variances. For effects, also how strongly they follow.
    """
    model, rows, family = linear(job), site.fitting, job.model.family
    weights, varying, precisions = given["common"].copy(), given["varying"], given["precisions"]
    deviation, covariance = conditional_mode(model, rows, weights, precisions, varying)
    weights[varying] += deviation
    terms, x = terms_at(model, weights, rows), with_intercept(rows.x)
    gradient, curvatures = np.empty(model.size), np.empty(model.size)
    gradient[model.places] = (x.T @ family.gradient(*terms)).T
    sums = {"loss": family.value(*terms), "misfit": family.misfit(*terms), "gradient": gradient}
    loss, matrix = None, given.get("basis")
    # The curvatures scale the prior, and Cox's `diagonal` is only a bound on them.
    if given["hessians"] or (len(varying) and is_small(job)):
        loss = expand(model, weights, rows, np.inf, matrix)[0]
        curvatures = Basis.of(matrix, model.size).diagonal(loss.hessian)
    else:
        curvatures[model.places] = ((x * x).T @ family.diagonal(*terms)).T
    sums |= {"rows": np.array(len(rows)), "curvatures": curvatures}
    sums |= eliminated(loss if given["hessians"] else None, deviation, covariance, given)
    return Part({"deviation": deviation} if given["apart"] else {}, sums)


def eliminated(
    loss: Quadratic | None, deviation: Array, covariance: Array, given: Given
) -> dict[str, Array]:
    """Return what is left of a site's `loss` once its deviation follows the common weights.

    The `covariance` is the deviation's, given those weights.
    """
    varying, sums = given["varying"], {}
    if loss:
        basis = Basis.of(given.get("basis"), len(loss.gradient))
        weights = Point(given["common"], deviation[None]).models(varying)[0]
        coupling = basis.inverse[:, varying].T @ loss.hessian
        gains = covariance @ coupling
        covariance = covariance + gains @ given["covariance"] @ gains.T
        sums = {"plain_hessian": loss.hessian, "total_hessian": loss.hessian - coupling.T @ gains}
        sums["gradient"] = loss.gradients(basis.coordinates(weights))
        if "directions" in given:
            sums["between"] = np.square(given["directions"] @ gains.T)
    resolved = resolution(covariance, 1 / given["precisions"])
    if loss:
        sums["information"] = resolved**2
    freedom = resolved.diagonal()
    return sums | {"squares": deviation**2, "freedom": freedom, "squared_freedom": freedom**2}

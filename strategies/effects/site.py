"""What effects need of a site, beyond its summary."""

import numpy as np

from base.arrays import Array
from data.schema.people import head_count
from data.schema.splits import Use
from data.sites import Rows, Site
from models.families.cox import time_interaction
from models.linear.deviation import conditional_mode
from strategies.effects.maths import mixed
from strategies.effects.maths.alone import own_estimates
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Flag
from strategies.linear.basis import Basis
from strategies.linear.model import linear
from strategies.linear.site import (
    MARGINAL,
    MARGINAL_SUMS,
    POINT,
    design,
    eliminated,
    expand,
    following,
    terms_at,
    weights_of,
    with_own_intercepts,
)

#: The counts that come before those of each column's missing values.
SIZES = "rows", "people", "events", "eligible", "unlabelled"


@declare(
    "effects.count_rows",
    Inputs(options={"apart": Flag, "count": Count}),
    own="counts[count] if apart",
    sums="total_counts[count], used[inputs], alike",
)
def count_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals the numbers of complete rows, of their people and of their events; of all rows; of
    those without an outcome; and of each column's missing cells. For each input, whether any
    complete row has it. Whether all complete rows have the event, or none has.
    """
    rows, schema = site.fitting, job.schema
    people = head_count(site.people[site.marked(Use.TRAIN, Use.VALIDATION)])
    outcomes = schema.target.encode(site.table).reshape(len(site.table), -1)[:, 0]
    events = _events(job, rows)
    sizes = len(rows), people, events, len(site.table), np.isnan(outcomes).sum()
    counts = np.append(sizes, site.missing.sum(axis=1))
    sums = {"total_counts": counts, "used": (rows.x != 0).sum(axis=0) > 0}
    sums["alike"] = np.array(len(rows) > 0 and events in (0, len(rows) * bool(job.model.classes)))
    return Part({"counts": counts} if given["apart"] else {}, sums)


def _events(job: Job, rows: Rows) -> float:
    if job.model.classes:
        return float(np.count_nonzero(rows.y))
    return float(rows.y[:, 0].sum()) if job.schema.events else 0


@declare(
    "effects.measure_scores",
    POINT
    | Inputs(
        "precisions?[varying]",
        options=dict.fromkeys(("apart", "robust", "stratified", "hazards"), Flag)
        | {"outputs": Count},
    ),
    own="intercepts[outputs] if apart, curvature if apart",
    sums="""sites, total_intercepts[outputs], total_curvature,
    score_covariance[parameters, parameters] if robust,
    time_score[parameters] if hazards, time_information[2, parameters, parameters] if hazards""",
)
def measure_scores(job: Job, site: Site, given: Given) -> Part:
    """Reveals the site's intercept, and its precision. For counts, and with people or weights, also
    the sum of the products of each person's gradient. That shows the rows as a Hessian does, and
    most clearly those that the model fits worst. For survival, the gradient and the Hessian with
    each event weighted by its time. Of a single event, they give the time.
    """
    model, rows, basis = linear(job), site.fitting, given.get("basis")
    weights, change = weights_of(given), np.eye(model.size)
    if "precisions" in given:  # the server does not know the site's deviation
        varying = given["varying"]
        weights[varying] += conditional_mode(model, rows, weights, given["precisions"], varying)[0]
    if given["stratified"]:
        weights = with_own_intercepts(model, weights, rows)
    terms, intercepts = terms_at(model, weights, rows), weights[-model.columns :]
    curvature = model.family.diagonal(*terms).sum()
    sums: dict[str, Array] = {
        "total_intercepts": curvature * intercepts,
        "total_curvature": curvature,
    }
    sums["sites"] = np.array(len(rows) > 0)
    if given["robust"]:
        if given["stratified"]:
            change = following(model, expand(model, weights, rows, np.inf, basis)[0].hessian)
        scores = rows.by_person(model.family.contributions(design(model, rows, basis), *terms))
        scores = scores[:, np.argsort(model.places.ravel())] @ change
        sums["score_covariance"] = scores.T @ scores
    if given["hazards"]:
        sums["time_score"], sums["time_information"] = time_interaction(
            design(model, rows, basis), *terms
        )
    return Part({"intercepts": intercepts, "curvature": curvature} if given["apart"] else {}, sums)


@declare(
    "effects.marginalise",
    MARGINAL
    | Inputs(
        """fitted[parameters], fitted_precisions[varying], root[parameters, rank],
        back[parameters, rank], effect[rank, rank]"""
    ),
    sums=MARGINAL_SUMS,
)
def marginalise_robustly(job: Job, site: Site, given: Given) -> Part:
    """Reveals what `summaries.marginalise` does, of the site's loss as robust errors rescale it."""
    model, rows, varying, weights = (
        linear(job),
        site.fitting,
        given["varying"],
        given["fitted"].copy(),
    )
    precisions = given["fitted_precisions"]
    weights[varying] += conditional_mode(model, rows, weights, precisions, varying)[0]
    basis = Basis.of(given.get("basis"), model.size)
    loss = expand(model, weights, rows, np.inf, given.get("basis"))[0]
    point = basis.coordinates(weights)
    loss = mixed.standardised(loss, point, given["root"], given["back"], given["effect"])
    axes, common = basis.inverse[:, varying], basis.coordinates(given["common"])
    covariance = np.linalg.inv(axes.T @ loss.hessian @ axes + np.diag(given["precisions"]))
    deviation = -covariance @ (loss.gradients(common) @ axes)
    # The server's tolerances are shares of the loss, which must therefore be about its usual size.
    value = loss.at(common + axes @ deviation) - loss.at(point) + len(rows)
    sums = {
        "rows": loss.rows,
        "loss": value,
        "misfit": value,
        "curvatures": basis.diagonal(loss.hessian),
    }
    return Part(sums=sums | eliminated(loss, deviation, covariance, given))


@declare(
    "effects.fit_alone",
    Inputs("contrasts[contrasts, parameters]", options={"robust": Flag}),
    own="estimates[contrasts], errors[contrasts], floors[contrasts], freedom",
)
def fit_alone(job: Job, site: Site, given: Given) -> Part:
    """Fit the model on the site's rows alone. A term that has no finite estimate has the error 0.

    Reveals the site's own estimate of each term, and its standard error. If that is robust and
    rests on few people, also the model-based one.
    """
    values = errors = floors = np.zeros(len(given["contrasts"]))
    freedom = 1.0
    if len(site.fitting):
        found, floors = own_estimates(
            linear(job), site.fitting, given["contrasts"], given["robust"]
        )
        errors, freedom = np.nan_to_num(found.errors), min(float(found.freedom), 1e15)
        floors = np.nan_to_num(floors)
        values = np.where(errors + floors > 0, found.values, 0)
    return Part({"estimates": values, "errors": errors, "floors": floors, "freedom": freedom})

"""A site's own deviation, found at the site: for a newcomer, and where summaries are forbidden."""

import numpy as np

from base.arrays import Array, dense
from data.sites import Rows, Site
from models.linear.model import Linear, with_intercept
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Flag

_STEPS, _HALVINGS = 60, 60
#: Newton's method ends with a step that promises less than this share of the objective.
_LAST_STEP = 1e-14


@declare(
    "mixed.fit_deviation",
    Inputs(
        "common[parameters], varying[varying], precisions[varying]",
        options={"apart": Flag, "derivatives": Flag},
    ),
    own="deviation[varying] if apart, rows if apart",
    sums="""loss if derivatives, gradient[parameters] if derivatives,
    curvatures[parameters] if derivatives, freedom[varying] if derivatives""",
)
def fit_deviation(job: Job, site: Site, given: Given) -> Part:
    """Reveals the site's own model and its row count, unless the strategy is `pooled`. In a fit,
    also its loss, the gradient, the Hessian's diagonal, and how far the rows decide each deviation.
    """
    model, rows, precisions = job.model, site.fitting, given["precisions"]
    assert isinstance(model, Linear)
    outputs, freedom = model.outputs(given["common"], rows.x), np.empty(0)
    own: dict[str, Array | float] = {}
    if given["apart"]:
        deviation, outputs, doubts = posterior(model, rows, outputs, precisions)
        own, freedom = {"deviation": deviation, "rows": len(rows)}, 1 - doubts * precisions
    if not given["derivatives"]:
        return Part(own)
    terms = outputs, model.family.response(rows.y, outputs), rows.weights
    x, gradient, curvatures = with_intercept(rows.x), np.empty(model.size), np.empty(model.size)
    gradient[model.places] = (x.T @ model.family.gradient(*terms)).T
    curvatures[model.places] = ((x * x).T @ model.family.diagonal(*terms)).T
    curvatures[given["varying"]] = (
        freedom * precisions
    )  # what is left once the deviation has followed
    sums = {"loss": model.family.value(*terms), "gradient": gradient, "curvatures": curvatures}
    return Part(own, sums | {"freedom": freedom})


def posterior(
    model: Linear, rows: Rows, offsets: Array, precisions: Array
) -> tuple[Array, Array, Array]:
    """Return the deviation's mode, the outputs there, and its relative variances."""
    inputs, family = len(precisions) // model.columns - 1, model.family
    x = dense(with_intercept(rows.x[:, :inputs]))
    places = Linear.model_validate(model.model_dump() | {"inputs": inputs}).places.ravel()
    precisions, response = precisions[places], family.response(rows.y, offsets)

    def terms(deviation: Array) -> tuple[Array, Array, Array]:
        return offsets + x @ deviation.reshape(model.columns, -1).T, response, rows.weights

    def objective(deviation: Array) -> float:
        return float(family.value(*terms(deviation)) + precisions @ deviation**2 / 2)

    deviation = np.zeros(len(precisions))
    for _ in range(_STEPS):
        gradient = (family.gradient(*terms(deviation)).T @ x).ravel() + precisions * deviation
        inverse = np.linalg.inv(family.hessian(x, *terms(deviation)) + np.diag(precisions))
        step, before = inverse @ gradient, objective(deviation)
        last = family.quadratic or step @ gradient <= _LAST_STEP * (1 + before)
        for _ in range(0 if last else _HALVINGS):
            if objective(deviation - step) <= before - step @ gradient / 10:
                break
            step /= 2
        deviation = deviation - step
        if last:
            break
    flat = np.argsort(places)
    return deviation[flat], terms(deviation)[0], inverse.diagonal()[flat]

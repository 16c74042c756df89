"""What the solvers, the search and a newcomer's fit ask of a site."""

import numpy as np

from base.arrays import Array, lengths, times
from data.sites import Site
from models.linear.model import Linear
from models.linear.stack import Stack
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Count, Flag, Size
from strategies.engine.parallel import in_parallel
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.maths.neighbourhood import fit_to_fixed_neighbours
from strategies.gtv.site.objectives import OBJECTIVES, Objectives, RowSet, on_objectives
from strategies.shared.training import ROUNDS

#: An eigenvalue below this share of the largest is rounding error.
_FLAT = 1e-12
_EXACT_ITERATIONS = 1000
_SMOOTHED = OBJECTIVES | Inputs(each="smoothing?[shares]", options={"curvature?": Flag})


@declare(
    "gtv.measure",
    Inputs(
        options={
            "rows": RowSet,
            "linear": Flag,
            "moments": Size,
            "outputs?": Count,
            "quadratic?": Flag,
        }
    ),
    own="""rows, loss if linear, intercept_gradient[outputs] if linear, spread[3] if linear,
    convexity if quadratic, moments[2, moments] if moments""",
)
@on_objectives
def measure(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Measure the size and the curvature of the site's objective.

    Reveals the row count. For a linear model, also the loss and the intercepts' gradient at zero,
    which give the mean target or the class shares; the inputs' least, mean and largest eigenvalue;
    for regression, the Hessian's least; and, with `data.standardize=false`, each input's mean and
    mean square.
    """
    if not given["linear"]:
        return {"rows": objectives.counts}
    assert isinstance(job.model, Linear)
    spectra = objectives.spectra()
    spectra[spectra < _FLAT * spectra[:, -1:]] = 0
    zeros = np.zeros((len(spectra), job.model.size))
    losses, gradients = objectives.evaluate(zeros)
    own = {"rows": objectives.counts, "loss": losses}
    own["intercept_gradient"] = gradients[:, -job.model.columns :]
    own["spread"] = np.column_stack([spectra[:, 0], spectra.mean(axis=1), spectra[:, -1]])
    if given.get("quadratic"):
        if isinstance(objectives, Stack):
            smallest = np.linalg.eigvalsh(objectives.hessians(zeros))[:, 0]
        else:
            smallest = np.array([job.model.least_curvature(objectives.rows)])
        own["convexity"] = smallest - _FLAT * spectra[:, -1]
    if given["moments"]:
        assert isinstance(objectives, Stack)
        moments = objectives.moments()
        own["moments"] = np.stack([moments[:, -1], np.linalg.diagonal(moments)], axis=1)
    return own


@declare(
    "gtv.solve",
    _SMOOTHED | Inputs(each="centre[parameters], pull[...], start?[parameters]"),
    own="weights[parameters], loss, error, curvature if curvature",
)
@on_objectives
def solve(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Take the proximal step: minimise the objective + pull / 2 * |w - centre|^2.

    Reveals the site's model in every round, which also gives its gradient there, as that is
    pull * (centre - w); its loss; how exact the solve was; and, for a linear classifier, the
    curvature in its intercepts.
    """
    centres, pulls = given["centre"], given["pull"]
    weights = objectives.prox(centres, pulls, given.get("start", centres))
    losses, gradients = objectives.evaluate(weights)
    errors = lengths(gradients - times(pulls, centres - weights))
    own = {"weights": weights, "loss": losses, "error": errors}
    return own | _curvature(job, objectives, given, weights)


@declare(
    "gtv.evaluate",
    _SMOOTHED | Inputs(each="weights[parameters]", options={"gradient?": Flag, "hessian?": Flag}),
    own="""loss, gradient[parameters] if gradient, hessian[parameters, parameters] if hessian,
    curvature if curvature""",
)
@on_objectives
def evaluate(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Evaluate the objective at the given weights.

    Reveals the loss and its derivatives. With `gtv.solver=newton` and regression, they give X'X and
    X'y: for two common levels, the count of rows that have both, even if it is 1.
    """
    losses, gradients = objectives.evaluate(given["weights"])
    own = {"loss": losses} | ({"gradient": gradients} if given.get("gradient") else {})
    if given.get("hessian"):
        assert isinstance(objectives, Stack)
        own["hessian"] = objectives.hessians(given["weights"])
    return own | _curvature(job, objectives, given, given["weights"])


def _curvature(job: Job, objectives: Objectives, given: Given, weights: Array) -> dict[str, Array]:
    """Return, if asked, the intercepts' least curvature, but for a shift that softmax ignores."""
    if not given.get("curvature"):
        return {}
    eigenvalues = np.linalg.eigvalsh(objectives.intercept_hessians(weights))
    return {"curvature": eigenvalues[:, int(job.model.columns > 1)]}


@declare(
    "gtv.validate",
    Inputs(each="candidates[count, parameters]", options={"count": Count}),
    sums="losses[count], products[count, count], rows",
)
@in_parallel
def validate(job: Job, site: Site, given: Given) -> Part:
    """Score the site's candidate models on its validation rows.

    Reveals each candidate's summed loss on the validation rows, the losses' products for a paired
    test, and the count.
    """
    if not len(rows := site.holdout[1]):
        return Part()
    losses = np.array([x.losses for x in job.model.trials(given["candidates"], rows)], float)
    people = rows.by_person(losses.T)
    sums = {"losses": losses.sum(axis=1), "products": people.T @ people}
    return Part(sums=sums | {"rows": np.array(len(rows))})


@declare(
    "gtv.rank_models",
    Inputs("models[models, parameters]", options={"count": Count}),
    own="best[count], rows",
)
def rank_models(job: Job, site: Site, given: Given) -> Part:
    """Find the models that suit a newcomer's rows best.

    Reveals which sites' models have the lowest loss on a newcomer's rows, and its row count.
    """
    losses = np.array([trial.loss for trial in job.model.trials(given["models"], site.fitting)])
    best = np.argsort(losses, kind="stable")[: given["count"]]
    return Part({"best": best, "rows": len(site.fitting)})


@declare(
    "gtv.fit_newcomer",
    OBJECTIVES
    | Inputs(
        each="start[parameters], anchors[neighbours, parameters], strengths[neighbours]",
        options={"scale": Amount},
    ),
    own="weights[parameters]",
)
@on_objectives
def fit_newcomer(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Minimise GTVMin's objective with the neighbours fixed. Reveals the newcomer's own model."""
    weights, labelled = given["start"], objectives.counts[:, None] > 0
    if labelled.any():
        iterations = _EXACT_ITERATIONS if isinstance(job.model, Linear) else ROUNDS
        gtv = job.settings.gtv
        around = given["anchors"], PENALTIES[gtv.penalty], given["strengths"]
        fitted = fit_to_fixed_neighbours(
            objectives.prox, *around, given["scale"], weights, iterations, gtv.radius
        )
        weights = np.where(labelled, fitted, weights)
    return {"weights": weights}

"""What a site says of itself, so that the server can find its neighbours."""

import numpy as np

from base.arrays import Array, Matrix, side_by_side
from base.errors import FedkinError
from data.schema.splits import Use
from data.sites import Rows, Site
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Amount, Flag, Size
from strategies.gtv.maths import distributions, two_sample
from strategies.gtv.maths.neighbours import on_sphere
from strategies.gtv.site.objectives import OBJECTIVES, Objectives, on_objectives, rows_of
from strategies.shared.sketch import sketch

#: A Gaussian is fitted to at most so many mixtures of the inputs, and of the target's columns.
_GAUSSIAN = 16, 10
_SCALED = OBJECTIVES | Inputs(options={"spreads": tuple[Amount, Amount]})


@declare("gtv.locate", Inputs(options={"needed": Flag}), own="point[3]")
def locate(job: Job, site: Site, given: Given) -> Part:
    """Find where the site lies, from its coordinates.

    Reveals the mean place of all rows, test rows included, as a unit vector; or zeros.
    """
    names, table = job.settings.data.coordinates, site.table
    if not given["needed"] and not table.columns.keys() >= set(names):
        return Part({"point": np.zeros(3)})
    degrees = [table.numbers(name) for name in names]
    for name, values, most in zip(names, degrees, (90, 360), strict=True):
        if (wild := abs(values) > most).any():
            table.refuse(name, wild, "is out of range. Give degrees, latitude first.")
    places = on_sphere(*degrees)
    total = places[~np.isnan(places).any(axis=1)].sum(axis=0)
    if given["needed"] and not total.any():
        raise FedkinError(f"no row has both {names[0]!r} and {names[1]!r}. Fill them in.")
    return Part({"point": total / (np.linalg.norm(total) or 1)})


@declare(
    "gtv.sketch_update",
    OBJECTIVES | Inputs("weights[parameters]", options={"pull": Amount, "length": Size}),
    own="point[length]",
)
@on_objectives
def sketch_update(job: Job, objectives: Objectives, given: Given) -> dict[str, Array]:
    """Sketch how the site would change the common model.

    Reveals the gradient at the common model, or a proximal step, in up to 256 numbers.
    """
    weights = np.tile(given["weights"], (len(objectives.counts), 1))
    if pull := given["pull"]:
        moves = objectives.prox(weights, np.full(len(weights), pull), weights) - weights
    else:
        moves = objectives.evaluate(weights)[1]
    return {"point": sketch(moves.T, job.settings.seed).T}


@declare("gtv.average_inputs", Inputs(options={"length": Size}), own="point[length]")
def average_inputs(job: Job, site: Site, given: Given) -> Part:
    """Sketch the site's mean input.

    Reveals the mean row, in up to 256 numbers. All sites send it if one has no labels.
    """
    table = site.table.take(job.schema.split.uses(site.name, site.table) != Use.TEST)
    total = job.schema.encode(table, site.name).sum(axis=0)
    return Part({"point": sketch(total / max(len(table), 1), job.settings.seed)})


@declare("gtv.sum_moments", OBJECTIVES, sums="x[inputs], y[classes], squares[2]")
def sum_moments(job: Job, site: Site, given: Given) -> Part:
    """Add to the moments by which inputs and targets are scaled.

    Reveals the mean row, the mean target or the class shares, and their mean squared lengths.
    """
    rows = rows_of(site, given["rows"])
    if not len(rows):
        return Part()
    parts = {"x": rows.x.astype(float), "y": _targets(job, rows)}
    means = {name: part.mean(axis=0) for name, part in parts.items()}
    squares = np.array([(z * z).sum() / len(rows) for z in parts.values()])
    return Part(sums=means | {"squares": squares})


@declare(
    "gtv.embed",
    _SCALED | Inputs(options={"test?": Flag}),
    own=f"point[{2 * distributions.FREQUENCIES}], null[2, {len(distributions.WIDTHS)}] if test",
)
def embed(job: Job, site: Site, given: Given) -> Part:
    """Embed the site's distribution, for the maximum mean discrepancy.

    Reveals the kernel mean of the rows and targets, against which a guess can be tested. For
    `gtv.graph=mmd-test`, also that mean's variance and a critical value at each kernel width.
    """
    rows = side_by_side(_scaled(job, site, given))
    frequencies = distributions.frequencies(job.rng("frequencies"), rows.shape[1])
    own = {"point": distributions.kernel_mean(rows, frequencies)}
    if given.get("test"):
        people, rng = rows_of(site, given["rows"]).people, job.rng("bootstrap", site.name)
        own["null"] = two_sample.null(rows, people, frequencies, rng)
    return Part(own)


@declare(
    "gtv.fit_gaussian",
    _SCALED | Inputs(options={"length": Size}),
    own="mean[length], covariance[length, length]",
)
def fit_gaussian(job: Job, site: Site, given: Given) -> Part:
    """Fit a Gaussian to the inputs and targets, for the KL divergence.

    Reveals the mean and covariance of up to 16 inputs and 10 target columns, or of sketches of
    more. They give each class's mean row.
    """
    parts = zip(_scaled(job, site, given), _GAUSSIAN, strict=True)
    rows = np.hstack([sketch(z.T, job.settings.seed, most).T for z, most in parts])
    mean = rows.sum(axis=0) / max(len(rows), 1)
    return Part({"mean": mean, "covariance": (rows - mean).T @ (rows - mean) / max(len(rows), 1)})


def gaussian_size(job: Job) -> int:
    return min(job.schema.width, _GAUSSIAN[0]) + min(job.model.classes or 1, _GAUSSIAN[1])


def _targets(job: Job, rows: Rows) -> Array:
    """Return the targets as columns of numbers."""
    if classes := job.model.classes:
        return np.asarray(np.eye(classes)[rows.y.astype(int)])
    if not job.schema.events:
        return rows.y[:, None]
    # The events that a model without inputs expects, less those that there were.
    zeros, family = np.zeros((len(rows), 1)), job.model.family
    return family.gradient(zeros, family.response(rows.y, zeros), np.ones(len(rows)))


def _scaled(job: Job, site: Site, given: Given) -> list[Matrix]:
    """Return the inputs and the targets, scaled so that the two count alike."""
    rows, (across, along) = rows_of(site, given["rows"]), given["spreads"]
    return [rows.x / across, _targets(job, rows) / along]

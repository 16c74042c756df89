"""What a site says of itself, so that the server can find its neighbours."""

from collections.abc import Iterator, Sequence
from functools import lru_cache

import numpy as np

from base.arrays import Array, Matrix, side_by_side
from base.errors import FedkinError
from base.seeds import stream
from data.schema.splits import Use
from data.sites import Rows, Site
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, batch_step, declare
from strategies.gtv.maths import distributions
from strategies.gtv.maths.neighbours import on_sphere
from strategies.gtv.site.objectives import Objectives, answer, rows_of
from strategies.shared.sketch import sketch

#: A Gaussian is fitted to at most so many mixtures of the inputs, and of the target's columns.
_GAUSSIAN = 16, 10


@declare("gtv.locate")
def locate(job: Job, site: Site, given: Given) -> Part:
    """Report the mean of the rows' places as a unit vector; zeros if it has none and need not."""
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


@declare("gtv.lean")
@batch_step
def lean(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Report which way the rows draw the global model: against a `pull`, or by the gradient."""

    def work(objectives: Objectives, at: slice) -> dict[str, Array]:
        weights = np.tile(common["weights"], (len(objectives.counts), 1))
        if pull := common["pull"]:
            moves = objectives.prox(weights, np.full(len(weights), pull), weights) - weights
        else:
            moves = objectives.evaluate(weights)[1]
        return {"point": sketch(moves.T, job.settings.seed).T}

    return answer(job, sites, common, work)


@declare("gtv.average_inputs")
def average_inputs(job: Job, site: Site, given: Given) -> Part:
    """Report the mean of the inputs, which is all that a site without labels has to show."""
    table = site.table.take(job.schema.split.uses(site.name, site.table) != Use.TEST)
    total = np.asarray(job.schema.encode(table, site.name).sum(axis=0))
    return Part({"point": sketch(total / max(len(table), 1), job.settings.seed)})


@declare("gtv.weigh")
def weigh(job: Job, site: Site, given: Given) -> Part:
    """Report the mean inputs and targets, and their mean squared lengths."""
    rows = rows_of(site, given["rows"])
    if not len(rows):
        return Part()
    parts = {"x": rows.x.astype(float), "y": _targets(job, rows)}
    means = {name: np.asarray(part.mean(axis=0)) for name, part in parts.items()}
    return Part(
        sums=means | {"squares": np.array([(z * z).sum() / len(rows) for z in parts.values()])}
    )


@declare("gtv.embed")
def embed(job: Job, site: Site, given: Given) -> Part:
    """Report the kernel mean of the rows, targets included."""
    rows = side_by_side(_scaled(job, site, given))
    return Part(
        {"point": distributions.kernel_mean(rows, _frequencies(job.settings.seed, rows.shape[1]))}
    )


@declare("gtv.fit_gaussian")
def fit_gaussian(job: Job, site: Site, given: Given) -> Part:
    """Report the mean and covariance of the rows, targets included."""
    parts = zip(_scaled(job, site, given), _GAUSSIAN, strict=True)
    rows = np.hstack([sketch(z.T, job.settings.seed, most).T for z, most in parts])
    mean = rows.sum(axis=0) / max(len(rows), 1)
    return Part({"mean": mean, "covariance": (rows - mean).T @ (rows - mean) / max(len(rows), 1)})


def gaussian_size(job: Job) -> int:
    return min(job.schema.width, _GAUSSIAN[0]) + min(job.model.classes or 1, _GAUSSIAN[1])


def _targets(job: Job, rows: Rows) -> Array:
    classes = job.model.classes
    return np.eye(classes)[rows.y.astype(int)] if classes else rows.y[:, None]


def _scaled(job: Job, site: Site, given: Given) -> list[Matrix]:
    """Make the target count as much as all inputs together."""
    rows, (across, along) = rows_of(site, given["rows"]), given["spreads"]
    return [rows.x / across, _targets(job, rows) / along]


@lru_cache(maxsize=1)
def _frequencies(seed: int, size: int) -> Array:
    return distributions.frequencies(stream(seed, "frequencies"), size)

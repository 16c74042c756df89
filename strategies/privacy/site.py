"""What a row contributes to each private release. The node's exit clips, sums and adds noise.

A row's contribution depends on that row and the request alone. The request scales it, so that a
length of 1 is the bound.
"""

from collections.abc import Callable, Iterator
from functools import wraps
from typing import Annotated, TypeAlias

import numpy as np
from pydantic import Field

from base.arrays import Array, dense
from base.errors import FedkinError
from data.sites import Rows, Site
from models.clustering.model import directions, embed, nearest
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Flag, Size
from strategies.engine.orders import Study
from strategies.engine.steps import Step

Contribution: TypeAlias = Callable[[Job, Rows, Given], Array]
RELEASE = "release"
#: By the name of their step. Only the exit calls them.
CONTRIBUTIONS: dict[str, Contribution] = {}
#: `share` is of the run's budget, and `length` is the release's.
_RELEASE = Inputs(
    options={
        "study": Study,
        "share": Annotated[float, Field(strict=True, ge=1e-9, le=1)],
        "length": Size,
        "apart": Flag,
        "summed": Flag,
    }
)


def private(arrays: str = "") -> Callable[[Contribution], Step]:
    """Declare a release, whose request holds these shared arrays."""

    def declared(contribution: Contribution) -> Step:
        @wraps(contribution)
        def without_noise(job: Job, site: Site, given: Given) -> Part:
            raise FedkinError("a private release needs a private run. Set privacy.epsilon.")

        CONTRIBUTIONS[name := f"privacy.{contribution.__name__}"] = contribution
        fields = {"own": f"{RELEASE}[length] if apart", "sums": f"{RELEASE}[length] if summed"}
        return declare(name, _RELEASE | Inputs(arrays), **fields)(without_noise)

    return declared


@private()
def count(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the number of people."""
    return np.ones((len(rows), 1))


@private("numeric[columns], bound")
def moments(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the number of people, and each input's and the target's mean and
    variance.
    """
    values = np.clip(_side_by_side(job, rows), -1, 1)
    squares = 2 * values[:, given["numeric"]] ** 2 - 1
    return np.asarray(np.hstack([np.ones((len(rows), 1)), values, squares]) / given["bound"])


@private("""low[columns], high[columns], centre[columns],
    first[length], second[length], factors[length]""")
def products(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the sums of the inputs' products with each other and with the target."""
    values = np.clip(_side_by_side(job, rows), given["low"], given["high"]) - given["centre"]
    values = np.hstack([np.ones((len(rows), 1)), values])
    return np.asarray(values[:, given["first"]] * values[:, given["second"]] * given["factors"])


@private("weights[parameters]")
def gradients(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the sum of the clipped gradients, in every round."""
    model, weights = job.model, given["weights"].astype(job.model.dtype)
    ridge = 2 * model.ridge * model.penalised * weights
    each = [model.objective(weights, rows.take(slice(at, at + 1)))[1] for at in range(len(rows))]
    return np.asarray((np.array(each) - ridge) / job.settings.privacy.clip)


@private("factors[length]")
def mean_row(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the sum of the encoded rows, and the number of people."""
    return np.asarray(np.hstack([np.ones((len(rows), 1)), dense(rows.x)]) * given["factors"])


@private("centre[inputs], map[inputs, clusters]")
def turn_map(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the sum of each row's direction times its embedding under the map."""
    x, points = map(np.vstack, zip(*_embedded(rows, given), strict=True))
    return np.asarray((x[:, :, None] * points[:, None]).reshape(len(x), -1))


@private("centre[inputs], map[inputs, clusters], centroids[centroids, clusters]")
def cluster_sums(job: Job, rows: Rows, given: Given) -> Array:
    """Reveals, with noise, the sum of the embeddings that lie nearest to each centroid."""
    each, centroids = [point for _, point in _embedded(rows, given)], given["centroids"]
    members = np.array([nearest(point, centroids) == np.arange(len(centroids)) for point in each])
    return np.asarray((members[:, :, None] * np.vstack(each)[:, None]).reshape(len(each), -1))


def _embedded(rows: Rows, given: Given) -> Iterator[tuple[Array, Array]]:
    """Yield each row's direction and its embedding.

    How a matrix product rounds depends on the rows around, and a request could turn on that.
    """
    for row in dense(rows.x):
        x = dense(directions(row[None], given["centre"]))
        yield x, embed(x, given["map"])


def _side_by_side(job: Job, rows: Rows) -> Array:
    """Return the inputs, and then the target or a column for each class."""
    y, classes = rows.y[:, None], job.model.classes
    return np.hstack([dense(rows.x), y == np.arange(classes) if classes else y], dtype=float)

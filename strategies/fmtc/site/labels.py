"""The steps after the rounds: from a site's map to its clusters."""

import numpy as np
from scipy import sparse

from base.arrays import Array, Json, dense
from data.schema.salience import describe
from data.sites import Site
from models.clustering.model import embed, nearest
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count
from strategies.fmtc.maths.centroids import k_means, separation
from strategies.fmtc.maths.graph import modularity
from strategies.fmtc.site.training import graph
from strategies.fmtc.space import SPACE, Space

#: A cluster that so many rows miss is too small to sway the choice of k.
_MOST_JUDGED = 5000
_MAP = SPACE | Inputs(each="map[features, clusters]")
_NOTE = "clusters.rows, clusters.top, blank"


@declare("fmtc.score_clusters", _MAP, own="modularity, separation")
def score_clusters(job: Job, site: Site, given: Given) -> Part:
    """Cluster the embedded rows, and score the clusters.

    Reveals two scores for each number of clusters.
    """
    points, centroids = _cluster(job, site, given, _MOST_JUDGED)
    # One graph judges every k. To show the smallest clusters, it joins a row to half of one.
    neighbours = graph(site, Space.of(given), 2 * job.settings.fmtc.most_clusters)
    inside = modularity(neighbours, nearest(points, centroids))
    return Part({"modularity": inside, "separation": separation(points, centroids)})


@declare(
    "fmtc.find_clusters",
    _MAP | Inputs(each="previous[features, clusters]", options={"clusters": Count}),
    own="centroids[clusters, clusters], rows[clusters], moved",
    note=_NOTE,
)
def find_clusters(job: Job, site: Site, given: Given) -> Part:
    """Cluster the embedded rows by k-means.

    Reveals each cluster's centre under the map, its size, and up to 10 inputs that mark it; and how
    many rows the map sends to zero, or the last round moved to another cluster. The centre of a
    cluster of one is that row's embedding.
    """
    points, centroids = _cluster(job, site, given)
    tally = _tally(site, points, centroids)
    before = nearest(embed(Space.of(given).features(site), given["previous"]), centroids)
    moved = np.sum(before != nearest(points, centroids))
    return Part(
        {"centroids": centroids, "rows": tally["rows"], "moved": moved},
        note=_note(job, points, tally),
    )


@declare(
    "fmtc.adopt_clusters",
    _MAP | Inputs("centroids[centroids, clusters]"),
    sums="rows[centroids], totals[centroids, inputs], counts[centroids, inputs]",
    note=_NOTE,
)
def adopt_clusters(job: Job, site: Site, given: Given) -> Part:
    """Assign the embedded rows to the common centroids.

    Reveals, with `fmtc.ids=common`, the sum of the site's encoded rows in each cluster and their
    counts, and the note of `fmtc.find_clusters`.
    """
    points = _points(site, given)
    tally = _tally(site, points, given["centroids"])
    return Part(sums=tally, note=_note(job, points, tally))


def _points(site: Site, given: Given) -> Array:
    # X W, not F: only the map has learned from the other sites, and only it reaches new rows.
    return embed(Space.of(given).features(site), given["map"])


def _cluster(job: Job, site: Site, given: Given, most: float = np.inf) -> tuple[Array, Array]:
    """Return all points, and the centroids of at most so many of them."""
    sample = points = _points(site, given)
    rng = job.rng("k-means", site.name)
    if len(points) > most:
        sample = rng.choice(points, int(most), replace=False)
    return points, k_means(sample, points.shape[1], rng)


def _tally(site: Site, points: Array, centroids: Array) -> dict[str, Array]:
    """Count and sum each cluster's rows, as the arguments of `describe`."""
    labels, size = nearest(points, centroids), len(points)
    members = sparse.csr_array((np.ones(size), (labels, np.arange(size))), (len(centroids), size))
    rows = members.sum(axis=1)
    told = (rows >= site.least_rows)[:, None]  # the sum of a tiny cluster would be its rows
    counts = np.outer(rows, site.schema.held(site.name)) * told
    return {"rows": rows, "totals": dense(members @ site.fitting.x) * told, "counts": counts}


def _note(job: Job, points: Array, tally: dict[str, Array]) -> Json:
    return {"clusters": describe(job.schema, **tally), "blank": int((~points.any(axis=1)).sum())}

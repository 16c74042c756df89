"""From the maps to clusters: each site's own, or ones that are common to a group."""

from dataclasses import dataclass, field

import numpy as np

from data.arrays import Array, Json
from strategies.contract import Job, Pick, Plan, Replies, Request, ask
from strategies.fmtc.maths.centroids import k_means
from strategies.fmtc.server.groups import Groups
from strategies.fmtc.site.labels import adopt_clusters, find_clusters
from strategies.fmtc.space import Space
from strategies.fmtc.telling import describe


@dataclass(frozen=True)
class Clusters:
    centroids: Pick
    """Index -1 is a site without any."""
    sites: dict[int, Json]
    """What the sites that answered say of their clusters."""
    common: list[list[Json]] = field(default_factory=list)
    """With common ids, each group's clusters."""


def label(job: Job, space: Space, groups: Groups, maps: Array) -> Plan[Clusters]:
    k = maps.shape[2]
    request = Request(find_clusters, each={"map": maps}, own={"centroids": (k, k), "rows": (k,)})
    found = yield from ask(job, space.attach(request))
    if job.settings.fmtc.ids == "common":
        return (yield from _make_common(job, space, groups, maps, found))
    index = np.full(len(job.sites), -1)
    index[found.index] = np.arange(len(found.index))
    return Clusters(Pick(found.own["centroids"], index), _notes(found))


def _make_common(
    job: Job, space: Space, groups: Groups, maps: Array, found: Replies
) -> Plan[Clusters]:
    """Cluster the centroids of each group's sites, whose maps have one basis."""
    k, numbers = maps.shape[2], groups.numbers
    centroids = np.zeros((len(groups.members), k, k))
    heard = numbers[found.index]
    for group in np.unique(heard):
        rows = found.own["rows"] * (heard == group)[:, None]
        points = found.own["centroids"][rows > 0]
        centroids[group] = k_means(points, k, job.rng("k-means"), rows[rows > 0])

    shapes = {"rows": (k,), "totals": (k, job.schema.width), "counts": (k, job.schema.width)}
    sums = {f"{g}/{name}": shape for g in range(len(centroids)) for name, shape in shapes.items()}
    each: dict[str, Array | Pick] = {
        "map": maps,
        "centroids": Pick(centroids, numbers),
        "group": numbers,
    }
    replies = yield from ask(job, space.attach(Request(adopt_clusters, each=each, sums=sums)))
    totals = {name: replies.sums.get(name, np.zeros(shape)) for name, shape in sums.items()}
    common = [
        describe(job.schema, **{name: totals[f"{group}/{name}"] for name in shapes})
        for group in range(len(centroids))
    ]
    index = np.where(np.isin(numbers, heard), numbers, -1)
    return Clusters(Pick(centroids, index), _notes(replies), common)


def _notes(replies: Replies) -> dict[int, Json]:
    return dict(zip(replies.index.tolist(), replies.notes, strict=True))

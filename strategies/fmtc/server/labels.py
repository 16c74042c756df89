"""From the maps to clusters: each site's own, or ones that are common to all."""

from dataclasses import dataclass, field

from base.arrays import Array, Json
from data.schema.salience import describe
from strategies.engine import Job, Pick, Plan, Replies, Request, ask, common, personal
from strategies.fmtc.maths.centroids import k_means
from strategies.fmtc.site.labels import adopt_clusters, find_clusters
from strategies.fmtc.space import Space


@dataclass(frozen=True)
class Clusters:
    """The sites' centroids, and their descriptions of their clusters."""

    centroids: Pick
    """Index -1 is a site without any."""
    sites: dict[int, Json]
    """What the sites that answered say of their clusters."""
    common: list[Json] = field(default_factory=list)
    """With common ids, the clusters of all sites together."""


def label(job: Job, space: Space, maps: Array) -> Plan[Clusters]:
    """Cluster each site's embedded rows and, for common ids, then the sites' centroids."""
    k = maps.shape[2]
    request = Request(find_clusters, each={"map": maps}, options={"clusters": k})
    found = yield from ask(job, space.attach(request))
    if job.settings.fmtc.ids == "site":
        return Clusters(personal(job, found.index, found.own["centroids"]), _notes(found))

    # The maps have one basis, so the sites' centroids can be clustered in their turn.
    rows = found.own["rows"]
    centroids = k_means(found.own["centroids"][rows > 0], k, job.rng("k-means"), rows[rows > 0])
    request = Request(adopt_clusters, {"centroids": centroids}, {"map": maps})
    adopted = yield from ask(job, space.attach(request))
    return Clusters(common(job, centroids), _notes(adopted), describe(job.schema, **adopted.sums))


def _notes(replies: Replies) -> dict[int, Json]:
    return dict(zip(replies.index.tolist(), replies.notes, strict=True))

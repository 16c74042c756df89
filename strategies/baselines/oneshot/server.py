"""One-shot clustering on the server."""

import numpy as np

from base.arrays import Array, Json
from base.errors import count
from data.schema.targets import SUPERVISED
from strategies.baselines.oneshot import site
from strategies.engine import Fit, Plan, Request, ask
from strategies.ifca.server.search import check_head, pretrained, trunk_size
from strategies.shared.averaging.models import NONE, Models
from strategies.shared.averaging.server import Averaging, run
from strategies.shared.method import Method
from strategies.shared.search import evidence, rank
from strategies.shared.sketch import LONG, sketch_length

#: Sites first train alone for as many steps as in so many rounds. Rule of thumb.
_ALONE = 10
_READING = "The number of clusters. The highest silhouette wins."
_MOST_CLUSTERS = 16  # as many as IFCA's search starts from


class OneShot(Method):
    """Local models are clustered once, and each cluster runs FedAvg."""

    name, tasks = "oneshot", SUPERVISED

    def check(self) -> None:
        check_head(self.job)

    def fit(self) -> Plan[Fit]:
        job, clusters, shared = self.job, self.job.settings.ifca.clusters, trunk_size(self.job)
        weights = yield from pretrained(job)
        length = sketch_length(len(weights) - shared, LONG)
        options = {"rounds": _ALONE, "shared": shared, "length": length}
        replies = yield from ask(job, Request(site.sketch_model, {"weights": weights}, {}, options))
        labelled, choices = replies.own["rows"] > 0, np.full(len(job.sites), NONE)
        choices[replies.index[labelled]], tried, best = cluster(
            replies.own["sketch"][labelled],
            None if clusters == "auto" else clusters,
            int(job.rng("k-means").integers(2**32)),
        )
        trained = yield from run(Averaging(job, Models.copies(weights, choices, shared)))
        models = trained.models.in_use()
        found = evidence(tried, best, count(len(models), "cluster"), _READING, by="silhouette")
        details = {"clusters": len(models)} | found | trained.details
        return models.as_fit(job, trained.state, details)


def cluster(points: Array, clusters: int | None, seed: int) -> tuple[Array, list[Json], int | None]:
    """Return k-means labels. Without a k, also each one's silhouette, and which is the best."""
    from sklearn.cluster import KMeans
    from sklearn.metrics import silhouette_score

    def labels(k: int) -> Array:
        return np.asarray(KMeans(k, n_init=10, random_state=seed).fit_predict(points))

    distinct = len(np.unique(points, axis=0))
    if clusters or distinct < 3:  # a silhouette needs at least three different points
        return labels(min(clusters or 1, distinct)), [], None
    tried = [labels(k) for k in range(2, min(_MOST_CLUSTERS, distinct - 1) + 1)]
    scores = [float(silhouette_score(points, found)) for found in tried]
    best = rank(np.negative(scores))[0]
    return tried[best], [{"clusters": k, "silhouette": x} for k, x in enumerate(scores, 2)], best

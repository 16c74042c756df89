"""From the maps to clusters: choosing their number without labels, and finding the centroids."""

from collections.abc import Sequence
from statistics import median_high
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from data.schema.salience import describe
from strategies.engine import (
    Job,
    Pick,
    Plan,
    Replies,
    Request,
    State,
    ask,
    common,
    personal,
    together,
)
from strategies.fmtc.maths.centroids import k_means
from strategies.fmtc.server.consensus import Consensus
from strategies.fmtc.site.labels import adopt_clusters, find_clusters, score_clusters
from strategies.fmtc.space import Space

#: Each k gets a fit of so many rounds, in which labels settle.
SEARCH_ROUNDS = 5
#: Scores within this share of the highest tie with it. Tuned.
_TIE = 0.02
#: The clusters have settled if the last round moved at most this share of rows. Rule of thumb.
SETTLED = 0.01
READING = (
    f"The number of clusters. Of those within {_TIE:.0%} of the top score, the middle one wins."
)


def score_all(job: Job, candidates: Sequence[Consensus], rows: Array) -> Plan[list[Json]]:
    """Fit the candidates side by side, and return a row of evidence for each."""
    # A site says nothing of clusters that its rows are too few to form, and would vote for fewer.
    weights = np.maximum(rows - min(job.settings.fmtc.most_clusters, rows.max() / 2), 1e-6)
    return together(job, "search", [_scored(job, x, weights) for x in candidates])


def choose(tried: Sequence[Json]) -> int:
    """Return the middle one of the numbers of clusters that tie for the top score.

    Where clusters overlap, the scores have a plateau, and chance would place their peak.
    """
    top = max(row["score"] for row in tried)
    return int(median_high(x["clusters"] for x in tried if x["score"] >= top - _TIE * abs(top)))


def _scored(job: Job, candidate: Consensus, weights: Array) -> Plan[Json]:
    """Fit one candidate, and return its row of evidence."""
    state = yield candidate
    request = Request(score_clusters, each={"map": state["maps"]})
    replies = yield from ask(job, candidate.space(state).attach(request))
    weights = weights[replies.index]
    means = {k: round(float(np.average(x, weights=weights)), 6) for k, x in replies.own.items()}
    # Modularity alone would cut up a large cluster, and separation alone would always say two.
    score = round(means["modularity"] * means["separation"], 6)
    return {"clusters": state["maps"].shape[2], **means, "score": score}


class Clusters(NamedTuple):
    """The sites' centroids, and their descriptions of their clusters."""

    centroids: Pick
    """Index -1 is a site without any."""
    sites: dict[int, Json]
    """What the sites that answered say of their clusters."""
    common: list[Json]
    """With common ids, the clusters of all sites together."""
    moved: float
    """The share of the rows that the last round moved to another cluster."""


def label(job: Job, space: Space, state: State) -> Plan[Clusters]:
    """Cluster each site's embedded rows and, for common ids, then the sites' centroids."""
    maps, k = state["maps"], state["maps"].shape[2]
    previous = state.arrays.get("previous", state["consensus"])  # 0.2.0's checkpoints lack it
    request = Request(find_clusters, {}, {"map": maps, "previous": previous}, {"clusters": k})
    found = yield from ask(job, space.attach(request))
    rows = found.own["rows"]
    moved = round(float(found.own["moved"].sum() / rows.sum()), 4)
    if job.settings.fmtc.ids == "site":
        own = personal(job, found.index, found.own["centroids"])
        return Clusters(own, _notes(found), [], moved)

    # The maps have one basis, so the sites' centroids can be clustered in their turn.
    centroids = k_means(found.own["centroids"][rows > 0], k, job.rng("k-means"), rows[rows > 0])
    request = Request(adopt_clusters, {"centroids": centroids}, {"map": maps})
    adopted = yield from ask(job, space.attach(request))
    return Clusters(
        common(job, centroids), _notes(adopted), describe(job.schema, **adopted.sums), moved
    )


def _notes(replies: Replies) -> dict[int, Json]:
    return dict(zip(replies.index.tolist(), replies.notes, strict=True))

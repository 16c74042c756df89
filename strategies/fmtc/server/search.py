"""Choosing the number of clusters, without labels."""

from collections.abc import Sequence
from statistics import median_high

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Job, Plan, Request, ask, together
from strategies.fmtc.server.consensus import Consensus
from strategies.fmtc.site.labels import score_clusters

#: Each k gets a fit of so many rounds, in which labels settle.
SEARCH_ROUNDS = 5
#: Scores within this share of the highest tie with it. Tuned.
_TIE = 0.02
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

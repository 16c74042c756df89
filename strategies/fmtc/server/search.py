"""`fmtc.clusters=auto`: a short fit for each k, side by side, judged without labels."""

from collections.abc import Sequence

from base.arrays import Json
from base.errors import count
from strategies.engine import Job, Plan, Request, ask, together
from strategies.fmtc.server.consensus import Consensus
from strategies.fmtc.site.labels import score_clusters
from strategies.shared.search import evidence

ROUNDS = 5


def compare(job: Job, candidates: Sequence[Consensus]) -> Plan[list[Json]]:
    """Return a row of evidence for each candidate. The highest `score` is the best."""
    return together(job, "search", [_scored(job, candidate) for candidate in candidates])


def details(rows: list[Json], clusters: int) -> Json:
    reading = "The number of clusters. The highest score wins."
    return evidence(rows, clusters - 2, count(clusters, "cluster"), reading, by="score")


def _scored(job: Job, candidate: Consensus) -> Plan[Json]:
    state = yield candidate
    request = Request(score_clusters, each={"map": state["maps"]})
    replies = yield from ask(job, candidate.space(state).attach(request))
    means = {name: round(float(values.mean()), 6) for name, values in replies.own.items()}
    # Modularity alone would cut up a large cluster, and separation alone would always say two.
    score = round(means["modularity"] * means["separation"], 6)
    return {"clusters": state["maps"].shape[2], **means, "score": score}

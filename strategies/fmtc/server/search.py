"""`fmtc.clusters=auto`: a short fit for each k, side by side, judged without labels."""

from collections.abc import Sequence

from base.arrays import Json
from base.errors import count
from strategies.engine.contract import Job, Plan, Request, ask
from strategies.engine.together import together
from strategies.fmtc.server.consensus import Consensus
from strategies.fmtc.site.labels import judge_clusters
from strategies.shared.search import evidence

ROUNDS = 5


def weigh(job: Job, candidates: Sequence[Consensus]) -> Plan[list[Json]]:
    """Return a row of evidence for each candidate. The highest `score` is the best."""
    return together(job, "search", [_weigh(job, candidate) for candidate in candidates])


def details(rows: list[Json], clusters: int) -> Json:
    reading = "The number of clusters. The highest score wins."
    return evidence(rows, clusters - 2, count(clusters, "cluster"), reading, by="score")


def _weigh(job: Job, candidate: Consensus) -> Plan[Json]:
    state = yield candidate
    own = {"modularity": (), "separation": ()}
    request = Request(judge_clusters, each={"map": state["maps"]}, own=own)
    replies = yield from ask(job, candidate.space(state).attach(request))
    means = {name: round(float(values.mean()), 6) for name, values in replies.own.items()}
    # Modularity alone would cut up a large cluster, and separation alone would always say two.
    score = round(means["modularity"] * means["separation"], 6)
    return {"clusters": state["maps"].shape[2], **means, "score": score}

"""Deciding which sites share."""

from dataclasses import dataclass, field

import numpy as np
from scipy.sparse.csgraph import connected_components

from base.arrays import Array
from strategies.engine import Job, Plan, Replies, Request, ask
from strategies.fmtc.maths import mantel
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

_SKETCH_RANK = 10  # and so the fewest rows by which a site can be judged; rule of thumb


@dataclass(frozen=True)
class Groups:
    members: list[list[int]]
    """The positions of each group's sites, the largest group first. Every site is in one."""
    evidence: dict[int, float] = field(default_factory=dict)
    """A site's mean z-score with the others of its group or, if it is alone, with all others.
    It is empty if the sites were not tested."""

    @property
    def alone(self) -> list[int]:
        return [members[0] for members in self.members if len(members) == 1]

    @property
    def numbers(self) -> Array:
        """Each site's group."""
        numbers = np.empty(sum(map(len, self.members)), dtype=int)
        for number, members in enumerate(self.members):
            numbers[members] = number
        return numbers


def find_groups(job: Job, space: Space) -> Plan[Groups]:
    """Test which sites are related. Where no test can tell, those with common columns share."""
    if job.settings.fmtc.groups == "one":
        return Groups([list(range(len(job.sites)))])
    held = np.array([job.schema.held(site) for site in job.sites], dtype=np.float64)
    common = np.triu(held @ held.T, 1)
    if common.max() >= mantel.FEWEST_INPUTS:
        request = Request(survey.sketch_covariance, options={"rank": _SKETCH_RANK})
        replies = yield from ask(job, space.attach(request))
        own = replies.own
        if mantel.shuffling_matters(own["sketch"], held[replies.index], own["clarity"]):
            return _tested(replies, held)
    count, numbers = connected_components(common, directed=False)
    members = [np.flatnonzero(numbers == number).tolist() for number in range(count)]
    return Groups(sorted(members, key=len, reverse=True))


def _tested(replies: Replies, held: Array) -> Groups:
    scores = mantel.evidence(replies.own["sketch"], held[replies.index])
    members = []
    evidence: dict[int, float] = {}
    for group in mantel.related_groups(scores):
        # A site too small to be judged gains the most from sharing, and so is not left alone.
        if len(group) > 1 or replies.own["rows"][group[0]] >= _SKETCH_RANK:
            members.append(replies.index[group].tolist())
            peers = scores[group][:, group] if len(group) > 1 else scores[group]
            means = peers.sum(axis=1) / max(peers.shape[1] - 1, 1)
            evidence |= dict(zip(members[-1], means.round(2).tolist(), strict=True))
    elsewhere = {at for group in members[1:] for at in group}
    largest = [at for at in range(len(held)) if at not in elsewhere]
    return Groups([largest, *members[1:]], evidence)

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
    """The groups of sites that share a tensor."""

    members: list[list[int]]
    """The positions of each group's sites, the largest group first. Every site is in one."""
    evidence: dict[int, float] = field(default_factory=dict)
    """A site's mean z-score with the others of its group or, if it is alone, with all others,
    weighted by their rows. It is empty if the sites were not tested."""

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
        if mantel.shuffling_matters(
            own["sketch"], held[replies.index], own["clarity"], own["rows"]
        ):
            return _tested(replies, held)
    return Groups(_members(connected_components(common, directed=False)[1]))


def _tested(replies: Replies, held: Array) -> Groups:
    """Group the sites by Mantel's test on their sketches."""
    scores, rows = mantel.evidence(replies.own["sketch"], held[replies.index]), replies.own["rows"]
    # Sites too small to be judged would blur the others' groups, and gain most from joining one.
    small = (rows < _SKETCH_RANK) & (rows.max() >= _SKETCH_RANK)
    judged = np.flatnonzero(~small)
    groups = [judged[x] for x in mantel.related_groups(scores[np.ix_(judged, judged)])]
    groups = [x for x in groups if len(x) > 1 or rows[x[0]] >= _SKETCH_RANK] or [judged]
    groups.sort(key=lambda group: -rows[group].sum())
    numbers = np.zeros(len(held), dtype=int)  # a site of which nothing is known joins the largest
    numbers[replies.index[small]] = mantel.closest(scores[small], groups, rows)
    for number, group in enumerate(groups):
        numbers[replies.index[group]] = number

    evidence = {}
    for place, at in enumerate(replies.index.tolist()):
        others = replies.index != at
        peers = others & (numbers[replies.index] == numbers[at])
        weights = rows * (peers if peers.any() else others)
        evidence[at] = round(float(scores[place] @ weights / max(weights.sum(), 1)), 2)
    return Groups(_members(numbers), evidence)


def _members(numbers: Array) -> list[list[int]]:
    """List the sites of each group, the largest group first."""
    members = [np.flatnonzero(numbers == number).tolist() for number in np.unique(numbers)]
    return sorted(members, key=lambda group: (-len(group), group))

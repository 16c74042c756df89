"""Deciding which sites share."""

from dataclasses import dataclass, field

import numpy as np

from data.arrays import Array
from strategies.contract import Job, Plan, Request, ask
from strategies.fmtc.maths import kinship
from strategies.fmtc.site import survey
from strategies.fmtc.space import Space

_SKETCH_RANK = 10


@dataclass(frozen=True)
class Groups:
    members: list[list[int]]
    """The positions of each group's sites, the largest group first. Every site is in one."""
    evidence: dict[int, float] = field(default_factory=dict)
    """A site's mean z-score with the others of its group or, if it is alone, with all others."""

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
    everyone = list(range(len(job.sites)))
    testable = len(everyone) > 1 and job.schema.width >= kinship.FEWEST_INPUTS
    if job.settings.fmtc.groups == "one" or not testable:
        return Groups([everyone])
    own = {"sketch": (job.schema.width, _SKETCH_RANK), "rows": ()}
    request = Request(survey.sketch_covariance, options={"rank": _SKETCH_RANK}, own=own)
    replies = yield from ask(job, space.attach(request))

    held = np.array([job.schema.held(job.sites[at]) for at in replies.index])
    scores = kinship.evidence(replies.own["sketch"], held)
    members = []
    evidence: dict[int, float] = {}
    for group in kinship.related_groups(scores):
        # A site too small to be judged gains the most from sharing, and so is not left alone.
        if len(group) > 1 or replies.own["rows"][group[0]] >= _SKETCH_RANK:
            members.append(replies.index[group].tolist())
            peers = scores[group][:, group] if len(group) > 1 else scores[group]
            means = peers.sum(axis=1) / max(peers.shape[1] - 1, 1)
            evidence |= dict(zip(members[-1], means.round(2).tolist(), strict=True))
    placed_later = {at for group in members[1:] for at in group}
    return Groups([[at for at in everyone if at not in placed_later], *members[1:]], evidence)

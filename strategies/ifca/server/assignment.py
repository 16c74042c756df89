"""The last choice: each site's group, and how clear that is."""

from dataclasses import dataclass, field, replace

import numpy as np

from data.arrays import Json
from strategies.averaging.models import Models
from strategies.contract import Job, Plan, Request, ask
from strategies.ifca import site
from strategies.ifca.maths.clarity import doubts, spread


@dataclass(frozen=True)
class Groups:
    models: Models
    """Those in use, numbered in the order of their first sites. Every site has one."""
    unused: int = 0
    clarity: float | None = None
    """The median over the sites."""
    spread: float | None = None
    site_details: dict[str, Json] = field(default_factory=dict)


def assign(job: Job, models: Models) -> Plan[Groups]:
    if len(models) == 1:
        return Groups(models.placed())
    own = {"losses": (len(models),), "error": (), "rows": ()}
    replies = yield from ask(job, Request(site.choose, **models.offer(everything=True), own=own))
    labelled = replies.own["rows"] > 0
    sites, losses = replies.index[labelled], replies.own["losses"][labelled]
    choices = models.choices.copy()
    choices[sites] = losses.argmin(axis=1)
    chosen = replace(models, choices=choices).placed()
    groups = Groups(chosen.tidied(), len(models) - len(chosen.used))
    if len(groups.models) == 1 or not len(sites):
        return groups
    losses = losses[:, chosen.used]
    described = doubts(losses)
    return replace(
        groups,
        clarity=float(np.median([choice["clarity"] for choice in described])),
        spread=spread(losses, replies.own["error"][labelled]),
        site_details={job.sites[at]: choice for at, choice in zip(sites, described, strict=True)},
    )

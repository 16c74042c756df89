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
    classes = (job.model.classes or 1,)
    own = {"losses": (len(models),), "counts": classes, "leads": classes, "error": ()}
    replies = yield from ask(job, Request(site.choose, **models.offer(everything=True), own=own))
    labelled = replies.own["counts"].any(axis=1)
    sites, (losses, *leads) = replies.index[labelled], (replies.own[x][labelled] for x in own)
    choices = models.choices.copy()
    choices[sites] = losses.argmin(axis=1)
    chosen = replace(models, choices=choices).placed()
    groups = Groups(chosen.tidied(), len(models) - len(chosen.used))
    if len(groups.models) == 1 or not len(sites):
        return groups
    described = doubts(losses[:, chosen.used])
    return replace(
        groups,
        clarity=float(np.median([choice["clarity"] for choice in described])),
        spread=spread(choices[sites], *leads),
        site_details={job.sites[at]: choice for at, choice in zip(sites, described, strict=True)},
    )

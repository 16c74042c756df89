"""The last choice: each site's group, and how clear that is."""

from dataclasses import dataclass, field, replace

import numpy as np

from base.arrays import Json
from strategies.engine import Job, Plan, Request, ask
from strategies.ifca import site
from strategies.ifca.maths.clarity import spread
from strategies.shared.averaging.models import Models, clarities


@dataclass(frozen=True)
class Groups:
    """The sites' final groups, and how distinct they are."""

    models: Models
    """Those in use, numbered in the order of their first sites. Every site has one."""
    unused: int = 0
    clarity: float | None = None
    """The median over the sites."""
    spread: float | None = None
    site_details: dict[str, Json] = field(default_factory=dict)


def assign(job: Job, models: Models) -> Plan[Groups]:
    """Assign each site to the model with the lowest loss on its rows."""
    if len(models) == 1:
        return Groups(models.placed())
    request = Request(site.choose, **models.offer(everything=True), options={"models": len(models)})
    replies = yield from ask(job, request)
    labelled = replies.own["counts"].any(axis=1)
    sites, said = replies.index[labelled], {name: x[labelled] for name, x in replies.own.items()}
    choices = models.choices.copy()
    choices[sites] = said["losses"].argmin(axis=1)
    chosen = replace(models, choices=choices).placed()
    groups = Groups(chosen.only(chosen.used), len(models) - len(chosen.used))
    if len(groups.models) == 1 or not len(sites):
        return groups
    described = clarities(said["losses"][:, chosen.used])
    return replace(
        groups,
        clarity=float(np.median([choice["clarity"] for choice in described])),
        spread=spread(choices[sites], said["counts"], said["leads"], said["error"]),
        site_details={job.sites[at]: choice for at, choice in zip(sites, described, strict=True)},
    )

"""For each term, the sites' own estimates and their random-effects summary."""

import numpy as np

from base.arrays import Array
from strategies.effects.maths.meta import random_effects
from strategies.effects.maths.pooled import Estimates
from strategies.effects.site import fit_alone
from strategies.effects.table import Forest, Line, contrasts_in, figures
from strategies.engine import Job, Plan, Replies, Request, ask


def fitted_alone(job: Job, lines: list[Line], robust: bool) -> Plan[Replies]:
    shared = {"contrasts": contrasts_in(lines, job.model.size)}
    return (yield from ask(job, Request(fit_alone, shared, options={"robust": robust})))


def forests_of(job: Job, lines: list[Line], replies: Replies, inflation: Array) -> list[Forest]:
    """Return each term's forest, given the `inflation` of its error in the whole study.

    A site's robust error that rests on few people is at least its model-based one, inflated alike.
    """
    own, forests = replies.own, []
    floored = np.maximum(own["errors"], own["floors"] * inflation)
    for line, values, errors in zip(lines, own["estimates"].T, floored.T, strict=True):
        known = errors > 0
        found = Estimates(
            np.where(known, values, np.nan), np.where(known, errors, np.nan), own["freedom"]
        )
        each = zip(replies.index, figures(found, 0, tested=False), strict=True)
        sites, summary = [line.effect(site=job.sites[at], **said) for at, said in each], None
        if known.sum() > 1:
            summary, weights = random_effects(values[known], errors[known])
            for at, weight in zip(np.flatnonzero(known), weights.tolist(), strict=True):
                sites[at].weight = weight
        forests.append(Forest(sites=sites, summary=summary))
    return forests

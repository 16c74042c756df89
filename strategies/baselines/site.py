"""Local training at a site."""

from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from base.errors import at_site
from data.sites import Site
from models.sgd.spec import Start
from strategies.engine.contract import Job, Part
from strategies.engine.parallel import in_stacks
from strategies.engine.steps import Given, batch_step, declare
from strategies.shared.training import attempt, rates, seed_in, sound, steps_in


@declare("baselines.train_alone")
@batch_step
def train_alone(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Take all rounds' steps in one exchange. The first round settles the site's step size."""

    def work(stack: range) -> list[Part]:
        begun = dict.fromkeys(stack, common["weights"].astype(job.model.dtype))
        firsts = {rate: _round(job, sites, begun, 1, rate) for rate in rates(job)}
        chosen: dict[float, dict[int, Array]] = {rate: {} for rate in firsts}
        for at in stack:
            ends = {
                x: job.model.objective(own[at], sites[at].fitting)[0] for x, own in firsts.items()
            }
            rate = min(ends, key=ends.__getitem__)
            chosen[rate][at] = firsts[rate][at]
        trained: dict[int, Array] = {}
        for rate, weights in chosen.items():
            for round in range(2, common["rounds"] + 1) if weights else ():
                weights = _round(job, sites, weights, round, rate)
            trained |= weights
        return [_report(job, sites[at], trained[at]) for at in stack]

    return in_stacks(job, sites, work)


def _round(
    job: Job, sites: Sequence[Site], weights: dict[int, Array], round: int, rate: float
) -> dict[int, Array]:
    steps, after = steps_in(job, round, rate), {}
    starts = [
        Start(w, sites[at].fitting, seed_in(job, round, sites[at])) for at, w in weights.items()
    ]
    for at, start, tried in zip(weights, starts, attempt(job, starts, steps), strict=True):
        with at_site(sites[at].name):
            after[at] = start.after(sound(job, tried))
    return after


def _report(job: Job, site: Site, weights: Array) -> Part:
    slope = np.linalg.norm(job.model.objective(weights, site.fitting)[1])
    return Part(own={"weights": weights, "rows": len(site.fitting), "slope": float(slope)})

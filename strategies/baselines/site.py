"""Local training at a site."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.linear.model import Linear
from models.linear.solving import solve_alone
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Count, Flag
from strategies.engine.parallel import in_stacks, site_by_site
from strategies.shared.search import rank
from strategies.shared.training import learning_rates, local_training, train_round


@declare(
    "baselines.train_alone",
    Inputs("weights?[parameters]", options={"exact": Flag, "rounds": Count}),
    own="weights[parameters], rows, gradient_norm, converged if exact",
    note="losses",
)
@batch_step
def train_alone(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Fit a model to the site's rows alone: a linear one exactly, and a network by steps.

    Reveals a model of this site's rows alone, the row count, how near that is to the optimum, and
    a network's loss in each round.
    """
    if common["exact"]:
        return site_by_site(job, sites, lambda at: _solved(job, sites[at]))
    return in_stacks(job, sites, lambda stack: _trained(job, [sites[at] for at in stack], common))


def _solved(job: Job, site: Site) -> Part:
    assert isinstance(job.model, Linear)
    weights, converged = solve_alone(job.model, site.fitting)
    return Part(_described(job, site, weights) | {"converged": float(converged)})


def _trained(job: Job, sites: list[Site], given: Given) -> list[Part]:
    """Try each learning rate for one round, and let each site go on with its best."""
    job = job.varied({"settings": {"federation.stragglers": 0}})  # alone, nobody waits
    rates, start = learning_rates(job), [given["weights"].astype(job.model.dtype)] * len(sites)
    trials = [train_round(job, sites, 1, start, local_training(job, 1, lr)) for lr in rates]
    choosers, parts = defaultdict(list), {}
    for at, site in enumerate(sites):
        objectives = [job.model.objective(ends[at], site.fitting)[0] for ends, _ in trials]
        choosers[rank(objectives)[0]].append(at)
    for choice, stack in choosers.items():
        some, (ends, descents) = [sites[at] for at in stack], trials[choice]
        weights, rounds = [ends[at] for at in stack], [[descents[at] for at in stack]]
        for round in range(2, given["rounds"] + 1):
            training = local_training(job, round, rates[choice])
            weights, descents = train_round(job, some, round, weights, training)
            rounds.append(descents)
        for at, own, *descents in zip(stack, weights, *rounds, strict=True):
            losses = [float(descent.before) for descent in descents]
            parts[at] = Part(_described(job, sites[at], own), note={"losses": losses})
    return [parts[at] for at in range(len(sites))]


def _described(job: Job, site: Site, weights: Array) -> dict[str, Array | float]:
    norm = float(np.linalg.norm(job.model.objective(weights, site.fitting)[1]))
    return {"weights": weights, "rows": len(site.fitting), "gradient_norm": norm}

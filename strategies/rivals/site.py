"""A round at a site that has parameters of its own."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import partial
from typing import Literal

import numpy as np

from base.arrays import Array
from data.sites import Site
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Size
from strategies.engine.parallel import in_stacks
from strategies.shared.averaging.site import OWN, ROUND, UPDATES
from strategies.shared.training import local_training, train_round


def personal(job: Job, method: str) -> Array:
    """Return a mask of the parameters that each site has to itself."""
    model, layout = job.model, job.model.layout
    if method == "fedbn":
        layers = (name.rpartition(".") for name in layout)
        normalising = [f"{stem}{dot}running_mean" in layout for stem, dot, _ in layers]
        return np.repeat(normalising, [*map(math.prod, layout.values())])
    shared = model.trunk_size(job.settings.fedrep.head) if method == "fedrep" else 0
    return np.arange(model.size) >= shared


@declare(
    "rivals.train_personal",
    ROUND
    | Inputs(
        "trunk[trunk], weights[parameters]",
        "personal[kept]",
        {"method": Literal["ditto", "fedrep", "fedbn"], "kept": Size},
    ),
    own=f"{OWN}, personal[kept]",
    sums=UPDATES,
)
@batch_step
def train_personal(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Take a round of Ditto, FedRep or FedBN.

    Reveals what `averaging.train_models` does, and in every round the site's own parameters: its
    model for Ditto, its head for FedRep, and its batch normalisation for FedBN.
    """
    weights, method, round = common["weights"], common["method"], common["round"]
    mask, training = personal(job, method), local_training(job, round, common["lr"])

    def work(stack: range) -> Iterator[Part]:
        some = [sites[at] for at in stack]
        train = partial(train_round, job, some, round)
        own = np.tile(weights, (len(stack), 1))
        own[:, mask] = each["personal"][stack.start : stack.stop]
        if method == "ditto":  # FedAvg's steps, and the own model's steps towards the global one
            averaged, descents = train([weights] * len(own), training)
            pulled = local_training(job, round, common["lr"], float(job.settings.ditto.mu))
            kept, _ = train(own, pulled, weights)
        elif method == "fedrep":  # steps on the head, and then on the trunk
            fedrep = job.settings.fedrep
            split = replace(training, shared=job.model.trunk_size(fedrep.head))
            kept, descents = train(own, replace(split, steps=int(fedrep.steps), frozen="trunk"))
            averaged = kept = train(kept, replace(split, frozen="head"))[0]
        else:
            kept, descents = train(own, training)
            averaged = kept
        for site, shared, mine, descent in zip(some, averaged, kept, descents, strict=True):
            rows, factor = len(site.fitting), descent.lr / training.lr
            summary = {"choice": 0, "loss": descent.before, "rows": rows, "lr_factor": factor}
            update = {"trunk": weights[:0], "head.0": rows * (shared - weights)}
            yield Part({**summary, "personal": mine[mask]}, update)

    return in_stacks(job, sites, work)

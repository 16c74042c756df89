"""A round at a site that has parameters of its own."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array
from data.sites import Site
from models.sgd.spec import Descent, LocalTraining, Start
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Size
from strategies.engine.parallel import in_stacks
from strategies.shared.averaging.site import OWN, ROUND, UPDATES
from strategies.shared.training import local_training, seed_in, train_sites


class Steps(NamedTuple):
    """The local training of a few sites in one round."""

    job: Job
    sites: Sequence[Site]
    round: int
    lr: float

    def training(self, proximal: float = 0.0) -> LocalTraining:
        return local_training(self.job, self.round, self.lr, proximal)

    def take(
        self, weights: Sequence[Array], training: LocalTraining, centre: Array | None = None
    ) -> tuple[list[Array], list[Descent]]:
        starts = [
            Start(start, site.fitting, seed_in(self.job, self.round, site), centre)
            for start, site in zip(weights, self.sites, strict=True)
        ]
        descents = train_sites(self.job, self.sites, starts, training)
        return [*map(Start.after, starts, descents)], descents


#: The weights to average, those to keep, and the steps that began the round.
Ends: TypeAlias = tuple[list[Array], list[Array], list[Descent]]


def ditto(steps: Steps, common: Array, own: list[Array]) -> Ends:
    averaged, descents = steps.take([common] * len(own), steps.training())
    kept, _ = steps.take(own, steps.training(float(steps.job.settings.ditto.mu)), common)
    return averaged, kept, descents


def fedrep(steps: Steps, common: Array, own: list[Array]) -> Ends:
    fedrep = steps.job.settings.fedrep
    training = replace(steps.training(), shared=steps.job.model.trunk_size(fedrep.head))
    own, first = steps.take(own, replace(training, steps=int(fedrep.steps), frozen="trunk"))
    own, _ = steps.take(own, replace(training, frozen="head"))
    return own, own, first


def fedbn(steps: Steps, common: Array, own: list[Array]) -> Ends:
    own, descents = steps.take(own, steps.training())
    return own, own, descents


_RULES = {rule.__name__: rule for rule in (ditto, fedrep, fedbn)}


def personal(job: Job, method: str) -> Array:
    """Mark the parameters that each site has to itself."""
    model, layout = job.model, job.model.layout
    if method == "fedbn":
        layers = (name.rpartition(".") for name in layout)
        marks = [f"{stem}{dot}running_mean" in layout for stem, dot, _ in layers]
        return np.repeat(marks, [int(np.prod(shape)) for shape in layout.values()])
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
    """Reveals what `averaging.train_models` does, and in every round the site's own parameters:
    its model for Ditto, its head for FedRep, and its batch normalisation for FedBN.
    """
    weights, marked = common["weights"], personal(job, common["method"])

    def work(stack: range) -> Iterator[Part]:
        steps = Steps(job, [sites[at] for at in stack], common["round"], common["lr"])
        own = np.tile(weights, (len(stack), 1))
        own[:, marked] = each["personal"][stack.start : stack.stop]
        ends = _RULES[common["method"]](steps, weights, [*own])
        for site, averaged, kept, descent in zip(steps.sites, *ends, strict=True):
            rows, factor = len(site.fitting), descent.lr / steps.training().lr
            said = {"choice": 0, "loss": descent.before, "rows": rows, "lr_factor": factor}
            update = {"trunk": weights[:0], "head.0": rows * (averaged - weights)}
            yield Part({**said, "personal": kept[marked]}, update)

    return in_stacks(job, sites, lambda stack: [*work(stack)])

"""The sites' objectives L_i, a few at a time. Every array has a row for each of them."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from typing import Literal, TypeAlias

import numpy as np

from base.arrays import Array, Json
from data.schema.splits import Use
from data.sites import Rows, Site, rows_of_all
from models.linear.model import Linear
from models.linear.stack import SMALL, Design, Stack
from strategies.engine import Given, Inputs, Job, Part, batch_step
from strategies.engine.inputs import Amount
from strategies.engine.parallel import site_by_site, stacks
from strategies.engine.replies import StackedParts
from strategies.engine.steps import Step, given_at
from strategies.shared.training import train

#: The rows of an objective. A search takes `training`, which holds the validation rows out.
RowSet: TypeAlias = Literal["all", "training"]

#: The most numbers in a stack's rows and Hessians.
_STACK = 500_000


@dataclass(frozen=True)
class SiteObjective:
    """One site's objective under any model, with the methods of a `Stack`."""

    job: Job
    site: Site
    given: Given
    smoothing: Array | None = None

    @property
    def counts(self) -> Array:
        return np.array([len(self.rows)])

    def evaluate(self, weights: Array) -> tuple[Array, Array]:
        if not len(self.rows):
            return np.zeros(1), np.zeros_like(weights)
        value, gradient = self.job.model.objective(weights[0], self.rows)
        return np.array([value]), gradient[None]

    def spectra(self) -> Array:
        assert isinstance(self.job.model, Linear)
        return self.job.model.spectrum(self.rows)[None]

    def intercept_hessians(self, weights: Array) -> Array:
        assert isinstance(self.job.model, Linear)
        return self.job.model.intercept_hessian(weights[0], self.rows)[None]

    def prox(self, centres: Array, pulls: Array, weights: Array) -> Array:
        job, rows, centre, pull, start = self.job, self.rows, centres[0], pulls.item(), weights[0]
        if not len(rows):
            return centres
        if isinstance(job.model, Linear):
            return job.model.prox(rows, centre, pull, start)[None]
        round, lr = self.given["round"], self.given["lr"]
        return train(job, self.site, start, round, rows=rows, rate=lr, centre=centre, pull=pull)[
            None
        ]

    @property
    def rows(self) -> Rows:
        return replace(rows_of(self.site, self.given["rows"]), smoothing=self.smoothing)


Objectives: TypeAlias = Stack | SiteObjective
#: Which rows the objectives are over, and a network's learning rate.
OBJECTIVES = Inputs(options={"rows": RowSet, "lr": Amount | None})


def rows_of(site: Site, which: RowSet) -> Rows:
    return site.holdout[0] if which == "training" else site.fitting


def is_small(job: Job) -> bool:
    """Say whether the model is linear, and small enough for its Hessians to be formed."""
    return isinstance(job.model, Linear) and job.model.size <= SMALL


def on_objectives(work: Callable[[Job, Objectives, Given], dict[str, Array]]) -> Step:
    """Make a step of `work`, which gets a few sites at a time and returns a row for each."""

    @wraps(work)
    def answer(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
        smoothing = each.get("smoothing")

        def one(at: int) -> dict[str, Array]:
            shares = None if smoothing is None else smoothing[at]
            objective = SiteObjective(job, sites[at], common, shares)
            return work(job, objective, given_at(common, each, slice(at, at + 1)))

        if is_small(job):
            answers = []
            for stack, at in _stacked(job, sites, common["rows"]):
                objectives = stack if smoothing is None else stack.smoothed(smoothing[at])
                answers.append(work(job, objectives, given_at(common, each, at)))
        else:
            answers = list(site_by_site(job, sites, one))
        return StackedParts({key: np.concatenate([x[key] for x in answers]) for key in answers[0]})

    return batch_step(answer)


def _stacked(job: Job, sites: Sequence[Site], which: RowSet) -> Iterator[tuple[Stack, slice]]:
    """Yield the objectives of a small linear model in stacks, each with its sites' positions."""
    model = job.model
    assert isinstance(model, Linear)

    def design(site: Site) -> Design:
        return site.remember(
            ("design", which), lambda: Design.of(model, rows_of(site, which)).reduced(model)
        )

    # Unless they are sampled, round after round asks the same sites. The first keeps their stacks.
    cache: Json = sites[0].remember(("stacks", which), dict) if job.settings.answering == 1 else {}
    if cache.get("of") != (asked := (model, [site.name for site in sites])):
        if which == "all":
            rows_of_all(sites, Use.TRAIN, Use.VALIDATION)
        designs = [*map(design, sites)]
        sizes = [(len(design.y) + model.size) * model.size for design in designs]
        runs = (slice(stack.start, stack.stop) for stack in stacks(sizes, _STACK))
        cache |= {"of": asked, "stacks": [(Stack(model, designs[at]), at) for at in runs]}
    yield from cache["stacks"]

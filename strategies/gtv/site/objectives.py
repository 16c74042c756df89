"""The sites' objectives L_i, a few at a time. Every array has a row for each of them."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import wraps
from itertools import starmap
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

    def prox(self, centres: Array, pulls: Array, weights: Array) -> Array:
        job, rows, centre, pull, start = self.job, self.rows, centres[0], pulls.item(), weights[0]
        if not len(rows):
            return centres
        if isinstance(job.model, Linear):
            return job.model.prox(rows, centre, pull, start)[None]
        steps = {"rows": rows, "rate": self.given["lr"], "centre": centre, "pull": pull}
        return train(job, self.site, start, self.given["round"], **steps)[None]

    @property
    def rows(self) -> Rows:
        return replace(rows_of(self.site, self.given["rows"]), smoothing=self.smoothing)


Objectives: TypeAlias = Stack | SiteObjective
#: Which rows the objectives are over, and a network's learning rate.
OBJECTIVES = Inputs(options={"rows": RowSet, "lr": Amount | None})


def rows_of(site: Site, which: RowSet) -> Rows:
    return site.holdout[0] if which == "training" else site.fitting


def least_curvatures(job: Job, objectives: Objectives) -> Array:
    """Return the least eigenvalue of each quadratic objective's Hessian."""
    assert isinstance(job.model, Linear)
    if isinstance(objectives, SiteObjective):
        return np.array([job.model.least_curvature(objectives.rows)])
    zeros = np.zeros((len(objectives.counts), job.model.size))
    return np.linalg.eigvalsh(objectives.hessians(zeros))[:, 0]


def intercept_curvatures(job: Job, objectives: Objectives, weights: Array) -> Array:
    """Return each least curvature in the intercepts, but for a shift that softmax ignores."""
    model = job.model
    assert isinstance(model, Linear)
    if isinstance(objectives, SiteObjective):
        hessians = model.intercept_hessian(weights[0], objectives.rows)[None]
    else:
        hessians = objectives.intercept_hessians(weights)
    return np.linalg.eigvalsh(hessians)[:, int(model.columns > 1)]


def is_small(job: Job) -> bool:
    """Say whether the model is linear, and small enough for its Hessians to be formed."""
    return isinstance(job.model, Linear) and job.model.size <= SMALL


def on_objectives(work: Callable[[Job, Objectives, Given], Mapping[str, Array]]) -> Step:
    """Make a step of `work`, which gets a few sites at a time and returns a row for each."""

    @wraps(work)
    def answer(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
        smoothing = each.get("smoothing")

        def some(objectives: Objectives, at: slice) -> Mapping[str, Array]:
            return work(job, objectives, given_at(common, each, at))

        def one(at: int) -> Mapping[str, Array]:
            shares = None if smoothing is None else smoothing[at]
            return some(SiteObjective(job, sites[at], common, shares), slice(at, at + 1))

        stacked = starmap(some, _stacked(job, sites, common["rows"], smoothing))
        answers = list(stacked if is_small(job) else site_by_site(job, sites, one))
        return StackedParts({key: np.concatenate([x[key] for x in answers]) for key in answers[0]})

    return batch_step(answer)


def _stacked(
    job: Job, sites: Sequence[Site], which: RowSet, smoothing: Array | None
) -> Iterator[tuple[Stack, slice]]:
    """Yield the objectives of a small linear model in stacks, each with its sites' positions."""
    model = job.model
    assert isinstance(model, Linear)

    def design(site: Site) -> Design:
        return site.remember(
            ("design", which), lambda: Design.of(model, rows_of(site, which)).reduced(model)
        )

    def build() -> list[tuple[Stack, slice]]:
        if which == "all":
            rows_of_all(sites, Use.TRAIN, Use.VALIDATION)
        designs = [design(site) for site in sites]
        sizes = [(len(design.y) + model.size) * model.size for design in designs]
        runs = (slice(stack.start, stack.stop) for stack in stacks(sizes, _STACK))
        return [(Stack(model, designs[at]), at) for at in runs]

    # Unless they are sampled, round after round asks the same sites. The first keeps their stacks.
    kept: Json = {}
    if job.settings.participation == 1:
        kept = sites[0].remember(("stacks", which), dict)
    if kept.get("of") != (asked := (model, [site.name for site in sites])):
        kept |= {"of": asked, "stacks": build()}
    for stack, at in kept["stacks"]:
        yield stack if smoothing is None else stack.smoothed(smoothing[at]), at

"""A round at a node: each site takes the best of the models on offer, and trains it."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array, Json
from data.sites import Rows, Site
from models.base import Trial
from models.sgd.descent import descend
from models.sgd.spec import LocalTraining, Start
from strategies.engine import Given, Inputs, Job, Part, batch_step, declare
from strategies.engine.inputs import Amount, Count, Flag, Size
from strategies.engine.parallel import in_stacks
from strategies.shared.training import local_training, seed_in, train_sites

#: Additive smoothing: the rows that a site's prior grants an unseen class. Rule of thumb.
UNSEEN = 0.1
#: The models on offer, as `Models.offer` sends them.
OFFER = Inputs("trunk[trunk]", "heads[offered, head], numbers[offered]", {"models": Count})
#: The options of `local_rounds`.
ROUND = Inputs(
    options={
        "lr": Amount,
        "proximal": Amount,
        "rows": Literal["all", "training", "search"],
        "gradients": Flag,
        "models": Count,
        "head": Size,
    }
)
#: What `local_rounds` sends.
OWN, UPDATES = "choice, loss, rows, lr_factor", "trunk[trunk], head.{models}[head]"


class Offer(NamedTuple):
    """The models that a site is offered."""

    numbers: list[int]
    models: list[Array]
    shared: int
    """The length of their common trunk."""

    def trials(self, job: Job, rows: Rows) -> list[Trial]:
        return job.model.trials(self.models, rows, self.shared)


class Round(NamedTuple):
    """A site's round."""

    site: Site
    offer: Offer
    losses: list[float]
    """Each model's, if there was a choice."""
    update: Array


#: What a method's sites send beyond what averaging needs.
Report: TypeAlias = Callable[[Job, Round], Json]


def offered(common: Given, each: Given) -> list[Offer]:
    """Return the models that `Models.offer` has sent to each site."""
    trunk, heads, numbers = common["trunk"], each["heads"], each["numbers"].options.tolist()
    models = [np.concatenate([trunk, head]) for head in heads.options]
    rows = (sorted(set(row)) for row in heads.index.tolist())
    return [Offer([numbers[j] for j in row], [models[j] for j in row], len(trunk)) for row in rows]


def search_rows(job: Job, site: Site) -> tuple[Rows, Rows]:
    """Return a search's training and validation rows, with the site's class shares as their prior.

    A model then gains nothing by knowing the shares, and cannot win a site that way.
    """

    def with_prior() -> tuple[Rows, Rows]:
        training, validation = site.holdout
        if not job.model.classes:
            return training, validation
        prior = np.log(np.bincount(training.y.astype(int), minlength=job.model.classes) + UNSEEN)
        return replace(training, prior=prior), replace(validation, prior=prior)

    return site.remember("search_rows", with_prior)


def local_rounds(
    job: Job, sites: Sequence[Site], common: Given, each: Given, report: Report | None = None
) -> Iterator[Part]:
    """Let each site take the offered model of the lowest loss, train it, and yield its part.

    `report` adds what a method's sites send beyond that.
    """
    offers, round, one_gradient = offered(common, each), common["round"], common["gradients"]
    training = local_training(job, round, common["lr"], common["proximal"])
    training = replace(training, shared=len(common["trunk"]))
    if one_gradient:
        training = LocalTraining(training.lr, steps=1, shared=training.shared)

    def work(stack: range) -> Iterator[Part]:
        rows = {at: _rows(job, sites[at], common["rows"]) for at in stack}
        tried = {}
        if choosing := [at for at in stack if len(offers[at].models) > 1]:
            _, models, shared = offers[choosing[0]]  # all who choose are offered the same
            trials = job.model.trials_at(models, [rows[at] for at in choosing], shared)
            tried = dict(zip(choosing, trials, strict=True))
        losses = {at: [trial.loss for trial in tried.get(at, ())] for at in stack}
        best, starts = {at: np.argmin(losses[at] or [0]) for at in stack}, []
        for at in stack:
            weights = offers[at].models[best[at]]
            first = tried[at][best[at]].first if at in tried else None
            centre = weights if training.proximal else None
            starts.append(Start(weights, rows[at], seed_in(job, round, sites[at]), centre, first))
        if one_gradient:  # unguarded: a step that overshoots at a site may suit the sites' mean
            descents = [x._replace(lr=training.lr) for x in descend(job.model, starts, training)]
        else:
            descents = train_sites(job, [sites[at] for at in stack], starts, training)
        for at, descent in zip(stack, descents, strict=True):
            choice, count = offers[at].numbers[best[at]], len(rows[at])
            factor = descent.lr / training.lr
            own: Json = {
                "choice": choice,
                "loss": descent.before,
                "rows": count,
                "lr_factor": factor,
            }
            if report:
                own |= report(job, Round(sites[at], offers[at], losses[at], descent.update))
            trunk, head = np.split(descent.update, [training.shared])
            yield Part(own, {"trunk": trunk, f"head.{choice}": head} if count else {})

    return in_stacks(job, sites, work)


@declare("averaging.train_models", OFFER | ROUND, own=OWN, sums=UPDATES)
@batch_step
def train_models(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    """Take the best of the offered models, and train it for a round.

    Reveals, in every round, the model that the site took, its loss, its row count, how far it
    lowered the learning rate, and its update of the shared layers and of its group's model. With
    `ifca.averaging=gradients`, the update is one gradient's step.
    """
    return local_rounds(job, sites, common, each)


def _rows(job: Job, site: Site, which: str) -> Rows:
    if which == "search":
        return search_rows(job, site)[0]
    return site.holdout[0] if which == "training" else site.fitting

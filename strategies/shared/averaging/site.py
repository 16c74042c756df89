"""A round at a node: each site takes the best of the models on offer, and trains it."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array
from base.errors import at_site
from data.sites import Rows, Site
from models.sgd.descent import descend
from models.sgd.spec import Start, Steps, Trial
from strategies.engine.contract import Job, Part
from strategies.engine.parallel import in_stacks
from strategies.engine.steps import Given, batch_step, declare
from strategies.shared.training import attempt, seed_in, sound, steps_in

#: The rows that a site's prior grants a class which it has not seen.
_UNSEEN = 0.1


class Menu(NamedTuple):
    """The models that a site is offered."""

    numbers: list[int]
    models: list[Array]
    shared: int
    """The length of their common trunk."""

    def trials(self, job: Job, rows: Rows) -> list[Trial]:
        return job.model.trials(self.models, rows, self.shared)


class Turn(NamedTuple):
    """A site's round."""

    site: Site
    menu: Menu
    losses: list[float]
    """Each model's, if there was a choice."""
    update: Array


#: What a method's sites send beyond what averaging needs.
Report: TypeAlias = Callable[[Job, Turn], Mapping[str, Array | float]]


def menus(common: Given, each: Given) -> list[Menu]:
    """The inverse of `Models.offer`."""
    trunk, heads, numbers = common["trunk"], each["heads"], each["numbers"].options.tolist()
    models = [np.concatenate([trunk, head]) for head in heads.options]
    offered = (sorted(set(row)) for row in heads.index.tolist())
    return [
        Menu([numbers[j] for j in row], [models[j] for j in row], len(trunk)) for row in offered
    ]


def searching(job: Job, site: Site) -> tuple[Rows, Rows]:
    """Return a search's training and validation rows, with the site's class shares as their prior.

    A model then gains nothing by knowing the shares, and cannot win a site that way.
    """

    def with_prior() -> tuple[Rows, Rows]:
        training, validation = site.holdout
        if not job.model.classes:
            return training, validation
        prior = np.log(np.bincount(training.y.astype(int), minlength=job.model.classes) + _UNSEEN)
        return replace(training, prior=prior), replace(validation, prior=prior)

    return site.remember("searching", with_prior)


def take_turns(
    job: Job, sites: Sequence[Site], common: Given, each: Given, report: Report | None = None
) -> Iterator[Part]:
    offered, round = menus(common, each), common["round"]
    steps = steps_in(job, round, common["rate"])
    if common["gradients"]:
        steps = Steps(steps.rate, count=1)

    def begin(site: Site, menu: Menu) -> tuple[int, list[float], Start]:
        rows, seed = _rows(job, site, common["rows"]), seed_in(job, round, site)
        if len(menu.models) == 1:
            return menu.numbers[0], [], Start(menu.models[0], rows, seed)
        trials = menu.trials(job, rows)
        losses = [trial.loss for trial in trials]
        best = int(np.argmin(losses))
        return (
            menu.numbers[best],
            losses,
            Start(menu.models[best], rows, seed, first=trials[best].first),
        )

    def work(stack: range) -> list[Part]:
        begun = [begin(sites[at], offered[at]) for at in stack]
        starts, single = [start for *_, start in begun], common["gradients"]
        # A gradient's step is not guarded here: one that overshoots a site may suit their mean.
        attempts = descend(job.model, starts, steps) if single else attempt(job, starts, steps)
        parts = []
        for at, (choice, losses, start), tried in zip(stack, begun, attempts, strict=True):
            rows, menu = len(start.rows), offered[at]
            with at_site(sites[at].name):
                descent = tried.descent if single else sound(job, tried)
            own = {
                "choice": choice,
                "loss": descent.before,
                "rows": rows,
                "pace": tried.rate / steps.rate,
            }
            more = report(job, Turn(sites[at], menu, losses, descent.update)) if report else {}
            trunk, head = descent.update[: menu.shared], descent.update[menu.shared :]
            parts.append(
                Part({**own, **more}, {"trunk": trunk, f"head {choice}": head} if rows else {})
            )
        return parts

    return in_stacks(job, sites, work)


@declare("averaging.train_models")
@batch_step
def train_models(job: Job, sites: Sequence[Site], common: Given, each: Given) -> Iterator[Part]:
    return take_turns(job, sites, common, each)


def _rows(job: Job, site: Site, which: str) -> Rows:
    if which == "search":
        return searching(job, site)[0]
    return site.holdout[0] if which == "training" else site.fitting

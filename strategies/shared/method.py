"""The base of every strategy that fits models: fit, then score the test rows once."""

from abc import abstractmethod
from copy import copy
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar, Self

import numpy as np
from flwr.serverapp import Grid

from base.arrays import Array, Json
from data.schema.targets import Clusters, Task
from strategies.engine import Fit, Job, Newcomers, Pick, Plan, Request, State, ask, common, together
from strategies.engine.federation import Federation
from strategies.engine.fingerprint import OURS
from strategies.engine.preview import preview
from strategies.engine.procedure import Procedure
from strategies.linear.path import Path, choose_path
from strategies.linear.summaries import Holdout, Summaries, summarise
from strategies.shared.newcomers import choose_among, usual_model
from strategies.shared.scoring import for_scoring, means, offer, score, training_loss
from strategies.shared.search import rank
from strategies.shared.training import SAME_LOSS, TRIAL_ROUNDS, learning_rates
from strategies.shared.true_groups import adjusted_rand


@dataclass(frozen=True)
class Outcome:
    job: Job
    """Its sites are the fit's: those that trained, then those that were held out."""
    fit: Fit
    scores: dict[str, Json]
    """For each site that answered: its `rows`, and its `train` and `test` scores."""
    calibration: Array | None = None
    """For classes, the sites' sums on the test rows; or on the fitted rows, if none is held out."""
    means: Json | None = None
    """Under secure sums, which hide each site's scores, the result's fields with their means."""
    unadapted: Fit | None = None
    """The held-out sites' models before they saw any outcome there. `fit` has those after."""

    @property
    def stored(self) -> Fit:
        """The fit in which held-out sites have their unadapted models, if there are any."""
        if not self.unadapted:
            return self.fit
        old, new = self.fit.weights, self.unadapted.weights
        options = np.concatenate([old.options, new.options], dtype=old.options.dtype)
        index = np.append(old.index[: -len(new.index)], len(old.options) + new.index)
        return replace(self.fit, weights=Pick(options, index))

    @property
    def adjusted_rand(self) -> float | None:
        """The adjusted Rand index of the sites' groups, if the true ones are known."""
        if self.fit.groups is None:
            return None
        return adjusted_rand(self.job.settings, self.job.sites, self.fit.groups.tolist())


class Method(Procedure[Outcome]):
    """The base of a strategy, which is also a Flower `Strategy`. Write its `fit`."""

    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")

    pools: ClassVar[bool] = True
    """Whether a model rests on the rows of several sites."""
    tune_lr: ClassVar[bool] = True
    """Whether fedkin searches for your strategy's learning rate before the fit. Set it to False if
    the strategy takes no gradient steps."""

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        cls.name = vars(cls).get("name", cls.__name__.lower())

    def __init__(
        self, federation: Federation, job: Job, warm_start: Summaries | None = None
    ) -> None:
        """A `warm_start` has the summaries of `auto`'s search, from which the fit goes on."""
        super().__init__(federation, job)
        self.warm_start = warm_start

    @cached_property
    def _path(self) -> Path:
        """What this fit may ask of the sites about a linear model."""
        return choose_path(self.federation, self.job)

    def check(self) -> None:
        """Refuse settings that do not suit this method, before any fit of the run begins."""

    @abstractmethod
    def fit(self) -> Plan[Fit]:
        """The plan: yield phases, or `yield from` other plans, and return the `Fit`."""

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        """Return each site's weights, as the server finds them from the quadratics."""
        raise NotImplementedError

    def summarised(self) -> Plan[Holdout | None]:
        """Return the summaries to search on, if the run can have them."""
        # Unless the loss is quadratic, they take rounds in which all sites must answer.
        sampled = self.job.settings.answering < 1 and not self.job.model.family.quadratic
        if not self.warm_start and (sampled or self._path < Path.SEARCH):
            return None
        return (self.warm_start or (yield from summarise(self.job))).holdout()

    def warn(self, *warnings: str) -> None:
        """Tell the user now, and again in the result."""
        settings = self.job.settings
        aside = self.name in settings.baselines and self.name != settings.strategy
        prefix = f"In the baseline {self.name}: " if aside else ""
        self.federation.warn(*(prefix + warning for warning in warnings))

    @staticmethod
    def receive(job: Job, host: Fit) -> Plan[Newcomers]:
        """Give models to the job's sites, which took no part in the `host` fit."""
        return choose_among(job, host)

    @staticmethod
    def unadapted(job: Job, host: Fit) -> Plan[Pick | None]:
        """Give the job's sites weights that owe nothing to their outcomes, or return None.

        By default they get the model that most sites of the `host` fit share.
        """
        yield from ()
        weights = usual_model(host)
        return None if weights is None else common(job, weights)

    def plan(self) -> Plan[Outcome]:
        self.check()
        tried = yield from self._choose_lr()
        job, fit = self.job, (yield from self.fit())
        host = fit = replace(fit, details=tried | fit.details)
        others = replace(job, sites=job.held_out)
        if job.held_out:
            fit = fit.joined((yield from self.receive(others, host)))
            job = replace(job, sites=job.sites + job.held_out)
        replies = yield from ask(job, Request(score, **for_scoring(job, fit), kind="evaluate"))
        sites = [job.sites[position] for position in replies.index]
        scores = dict(zip(sites, replies.notes, strict=True))
        weights = (yield from self.unadapted(others, host)) if job.held_out and self.pools else None
        unadapted = replace(host, weights=weights) if weights else None
        return Outcome(job, fit, scores, replies.sums.get("calibration"), unadapted=unadapted)

    def _choose_lr(self) -> Plan[Json]:
        """Give the job the learning rate that does best in short fits. Return the details."""
        # Ours search during their first rounds, and so do their subclasses.
        ours = (x for x in type(self).mro() if x.__module__.startswith(OURS))
        supervised = not isinstance(self.job.schema.target, Clusters)
        if not (self.tune_lr and supervised and next(ours) is Method):
            return {}
        if len(rates := learning_rates(job := replace(self.job, lr=0))) == 1:
            return {}
        # Our own search ranks by the loss at the start of its last round.
        short = {"rounds": min(TRIAL_ROUNDS - 1, job.settings.rounds_or(TRIAL_ROUNDS))}

        def trial(lr: float) -> Plan[float]:
            varied = job.varied({"settings": short, "lr": lr})
            fit = yield from self._twin(varied).fit()
            return (yield from ask(varied, Request(training_loss, **offer(fit)))).mean("loss")

        losses = yield from together(job, "try learning rates", [*map(trial, rates)])
        self.job = replace(job, lr=rates[rank(losses, SAME_LOSS)[0]])
        tried = [{"lr": lr, "loss": loss} for lr, loss in sorted(zip(rates, losses, strict=True))]
        return {"lr": self.job.lr, "lr_evidence": tried}

    def _twin(self, job: Job) -> Self:
        """Return a copy of this method that gives no warnings."""
        twin = copy(self)
        twin.federation, twin.job = replace(self.federation, muted=True), job
        return twin

    def _curve_point(self, grid: Grid, states: list[State]) -> Json:
        twin = self._twin(self.job)
        if not (outcome := preview(grid, twin.federation, twin.plan(), states)):
            return {}
        own = [x["test"] for site, x in outcome.scores.items() if site in self.job.sites]
        point = {f"test_{name}": value for name, value in means(own).items()}
        if (index := outcome.adjusted_rand) is not None:
            point["adjusted_rand"] = index
        return point

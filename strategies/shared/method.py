"""The base of every strategy that fits models: fit, then score the test rows once."""

from abc import abstractmethod
from dataclasses import dataclass, replace
from functools import cached_property
from typing import ClassVar

from base.arrays import Array, Json
from data.schema.targets import Task
from strategies.engine import Fit, Job, Newcomers, Plan, Request, ask
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.linear.path import Path, choose_path
from strategies.linear.summaries import Holdout, Summaries, summarise
from strategies.shared.newcomers import choose_among
from strategies.shared.scoring import for_scoring, score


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


class Method(Procedure[Outcome]):
    """The base of a strategy, which is also a Flower `Strategy`. Write its `fit`."""

    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")

    pools: ClassVar[bool] = True
    """Whether a model rests on the rows of several sites."""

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
        if not self.warm_start and self._path < Path.SEARCH:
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

    def plan(self) -> Plan[Outcome]:
        self.check()
        job, fit = self.job, (yield from self.fit())
        if job.held_out:
            fit = fit.joined((yield from self.receive(replace(job, sites=job.held_out), fit)))
            job = replace(job, sites=job.sites + job.held_out)
        replies = yield from ask(job, Request(score, **for_scoring(job, fit), kind="evaluate"))
        sites = [job.sites[position] for position in replies.index]
        scores = dict(zip(sites, replies.notes, strict=True))
        return Outcome(job, fit, scores, replies.sums.get("calibration"))

"""The base of every strategy that fits models: fit, then score the test rows once."""

from abc import abstractmethod
from dataclasses import dataclass
from typing import ClassVar

from data.arrays import Json
from data.targets import Task
from strategies.contract import Fit, Plan, Request, ask
from strategies.procedure import Procedure
from strategies.scoring import score


@dataclass(frozen=True)
class Outcome:
    fit: Fit
    scores: dict[str, Json]
    """For each site that answered: its `rows`, and its `train` and `test` scores."""


class Method(Procedure[Outcome]):
    tasks: ClassVar[tuple[Task, ...]] = ("regression", "classification")

    def check(self) -> None:
        """Refuse settings that do not suit this method, before any fit of the run begins."""

    @abstractmethod
    def fit(self) -> Plan[Fit]: ...

    def plan(self) -> Plan[Outcome]:
        fit = yield from self.fit()
        request = Request(
            score,
            shared={"trunk": fit.trunk},
            each={"weights": fit.weights, "fitted": fit.weights.index >= 0},
            options={"model": fit.model.model_dump()},
            kind="evaluate",
        )
        replies = yield from ask(self.job, request)
        sites = [self.job.sites[position] for position in replies.index]
        return Outcome(fit, dict(zip(sites, replies.notes, strict=True)))

"""The one round loop: it drives any plan as a Flower strategy."""

import time
from abc import abstractmethod
from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from base.arrays import Json
from base.logs import log_progress
from strategies.engine.contract import Job
from strategies.engine.federation import Exchange, Federation
from strategies.engine.plans import Phase, Plan, State

T = TypeVar("T")
Messages = Iterable[Message]

#: Rounds that follow each other faster than this are not all logged.
_PROGRESS_SECONDS = 1.0


class Procedure(Strategy, Generic[T]):
    """Flower's hooks over a plan: `configure_*` asks the current phase, `aggregate_*` updates it.

    The hooks ignore Flower's single global model. All state is in the federation's journal.
    """

    name: ClassVar[str]
    progress_label = ""
    """What the progress bar says that it is doing, if that is not "Fitting NAME"."""
    without_a_site = "The fit, and any search for its settings, went on without that answer."
    """What the warning about a site that missed an exchange says of the result."""
    revision: ClassVar[int] = 1
    """Raise it when a phase's `update` comes to compute something else. Checkpoints of other
    revisions are then fitted again, as they are whenever a phase starts from something else."""
    outcome: T
    """What the plan returned, once it has ended."""

    def __init__(self, federation: Federation, job: Job) -> None:
        self.federation = federation
        self.job = job
        self._exchanges = self._follow_plan()
        self._logged = 0.0
        self._past: list[State] = []  # the last state of each phase that has ended
        self._grid: Grid | None = None

    @abstractmethod
    def plan(self) -> Plan[T]: ...

    def revised(self) -> int:
        """Return this run's `revision`, for a change that touched only some runs."""
        return self.revision

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run the plan to its end. Flower's other arguments are settings here."""
        result, round, self._grid = Result(), 0, grid
        unused = ArrayRecord(), ConfigRecord()
        self.summary()
        while self._pending:
            round += 1
            if self.configure_train(round, *unused, grid):
                _, metrics = self.aggregate_train(round, self._pending.deliver(grid))
                result.train_metrics_clientapp[round] = metrics
            if self.configure_evaluate(round, *unused, grid):
                metrics = self.aggregate_evaluate(round, self._pending.deliver(grid))
                result.evaluate_metrics_clientapp[round] = metrics
        return result

    def outcome_on(self, grid: Grid) -> T:
        self.start(grid)
        return self.outcome

    def summary(self) -> None:
        log_progress(self._progress_label)

    def configure_train(self, *unused: Any, **named: Any) -> list[Message]:
        return self._configure("train")

    def configure_evaluate(self, *unused: Any, **named: Any) -> list[Message]:
        return self._configure("evaluate")

    def aggregate_train(self, server_round: int, replies: Messages) -> tuple[None, MetricRecord]:
        return None, self._aggregate("train", replies)

    def aggregate_evaluate(self, server_round: int, replies: Messages) -> MetricRecord:
        return self._aggregate("evaluate", replies)

    def _follow_plan(self) -> Iterator[Exchange]:
        """Yield each exchange that the plan needs. On a resume, most phases need none."""
        journal, plan = self.federation.journal, self.plan()
        journal.begin(self.name, self.revised())
        try:
            phase = next(plan)
            while True:
                journal.enter(phase)
                while not phase.ended(journal.state):
                    yield Exchange(self.federation, phase, journal.state)
                self._past.append(journal.state)
                phase = plan.send(journal.state)
        except StopIteration as end:
            self.outcome = end.value

    @cached_property
    def _pending(self) -> Exchange | None:
        """The exchange that is due, or None once the plan has ended."""
        return next(self._exchanges, None)

    def _configure(self, kind: str) -> list[Message]:
        exchange = self._pending
        return exchange.messages if exchange and exchange.request.kind == kind else []

    def _aggregate(self, kind: str, messages: Messages) -> MetricRecord:
        exchange, journal = self._pending, self.federation.journal
        if not exchange or exchange.request.kind != kind:
            return MetricRecord()
        phase, replies = exchange.phase, exchange.collect(messages, self.without_a_site)
        state = replace(phase.update(journal.state, replies), round=journal.state.round + 1)
        row = {"exchange": journal.exchanges + 1, "strategy": self.name, "phase": phase.name}
        row |= {"round": state.round, "sites": len(replies.index)}
        row |= exchange.traffic | state.metrics
        if self.job.settings.curves and self._grid and phase.rounds > 1:
            row |= self._curve_point(self._grid, [*self._past, phase.cut_short(state)])
        journal.record(state, row)
        self._log(phase, state)
        self._pending = next(self._exchanges, None)
        return MetricRecord({name: float(value) for name, value in state.metrics.items()})

    def _curve_point(self, grid: Grid, states: list[State]) -> Json:
        """Return the history's scores for the result that these last states of its phases give."""
        return {}

    def _log(self, phase: Phase, state: State) -> None:
        """Log the first and last round of a phase, and at most one a second between them."""
        due = time.monotonic() - self._logged >= _PROGRESS_SECONDS
        if not (due or state.round == 1 or phase.ended(state)):
            return
        self._logged = time.monotonic()
        details = [f"exchange {self.federation.journal.exchanges}"]
        details += [f"{name} {x:.4g}" for name, x in state.metrics.items() if "/bytes" not in name]
        # Plans that share exchanges each count their own rounds, among the metrics.
        if phase.rounds > 1 and not any(name.endswith("/round") for name in state.metrics):
            step = f"{phase.name} {state.round}/{phase.rounds}"
        else:
            step, details = "", [phase.name, *details]
        log_progress(self._progress_label, step, ", ".join(details))

    @property
    def _progress_label(self) -> str:
        return self.progress_label or f"Fitting {self.name}"

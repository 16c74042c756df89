"""The one round loop: it drives any plan as a Flower strategy."""

import time
from abc import abstractmethod
from collections.abc import Iterable
from dataclasses import replace
from typing import Any, ClassVar, Generic, TypeVar

from flwr.app import ArrayRecord, ConfigRecord, Message, MetricRecord
from flwr.serverapp import Grid
from flwr.serverapp.strategy import Result, Strategy

from base.logs import log_progress
from strategies.engine.contract import Job
from strategies.engine.federation import Exchange, Federation
from strategies.engine.plans import Phase, Plan, Request, State

T = TypeVar("T")
Messages = Iterable[Message]
Metrics = MetricRecord | None

#: Rounds that follow each other faster than this are not all logged.
_PROGRESS_SECONDS = 1.0


class Procedure(Strategy, Generic[T]):
    """Flower's hooks over a plan: `configure_*` asks the current phase, `aggregate_*` updates it.

    The hooks ignore Flower's single global model. All state is in the federation's journal.
    """

    name: ClassVar[str]
    progress_label = ""
    """What the progress bar says that it is doing, if that is not "Fitting NAME"."""
    revision: ClassVar[int] = 1
    """Raise it when a phase's `update` comes to compute something else. Checkpoints of other
    revisions are then fitted again, as they are whenever a phase starts from something else."""
    outcome: T
    """What the plan returned, once it has ended."""

    def __init__(self, federation: Federation, job: Job) -> None:
        self.federation = federation
        self.job = job
        self._plan: Plan[T] | None = None
        self._pending: tuple[Phase, Request] | None = None
        self._exchange: Exchange | None = None
        self._logged = 0.0

    @abstractmethod
    def plan(self) -> Plan[T]: ...

    def revised(self) -> int:
        """Return this run's `revision`, for a change that touched only some runs."""
        return self.revision

    def start(self, grid: Grid) -> Result:  # type: ignore[override]
        """Run the plan to its end. Flower's other arguments are settings here."""
        result, round = Result(), 0
        unused = ArrayRecord(), ConfigRecord()
        self.summary()
        while self._next():
            round += 1
            if self.configure_train(round, *unused, grid):
                _, metrics = self.aggregate_train(round, self._deliver(grid))
                result.train_metrics_clientapp[round] = metrics or MetricRecord()
            if self.configure_evaluate(round, *unused, grid):
                metrics = self.aggregate_evaluate(round, self._deliver(grid))
                result.evaluate_metrics_clientapp[round] = metrics or MetricRecord()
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

    def aggregate_train(self, server_round: int, replies: Messages) -> tuple[None, Metrics]:
        return None, self._aggregate(replies)

    def aggregate_evaluate(self, server_round: int, replies: Messages) -> Metrics:
        return self._aggregate(replies)

    def _next(self) -> tuple[Phase, Request] | None:
        """Return the pending phase and its request, or None once the plan has ended."""
        if self._plan is None:
            self._plan = self.plan()
            self.federation.journal.begin(self.name, self.revised())
            self._advance(None)
        return self._pending

    def _advance(self, phase: Phase | None) -> None:
        """Go on from `phase` to the first that has work left. On a resume, that skips many."""
        assert self._plan is not None
        journal = self.federation.journal
        try:
            while phase is None or phase.ended(journal.state):
                phase = self._plan.send(journal.state) if phase else next(self._plan)
                journal.enter(phase)
        except StopIteration as end:
            self._pending, self.outcome = None, end.value
        else:
            self._pending = phase, phase.request(journal.state).declared(phase.job)

    def _configure(self, kind: str) -> list[Message]:
        pending = self._next()
        if pending is None or pending[1].kind != kind:
            return []
        phase, request = pending
        round = self.federation.journal.state.round + 1
        self._exchange = Exchange(self.federation, phase.job, request, round, phase.name)
        return self._exchange.messages

    def _deliver(self, grid: Grid) -> Messages:
        assert self._exchange is not None
        return self._exchange.deliver(grid)

    def _aggregate(self, messages: Messages) -> Metrics:
        exchange, self._exchange = self._exchange, None
        if exchange is None or self._pending is None:
            return None
        phase, journal = self._pending[0], self.federation.journal
        replies = exchange.collect(messages)
        state = replace(phase.update(journal.state, replies), round=journal.state.round + 1)
        row = {"exchange": journal.exchanges + 1, "strategy": self.name, "phase": phase.name}
        row |= {"round": state.round, "sites": len(replies.index)}
        journal.record(state, row | exchange.traffic | state.metrics)
        self._log(phase, state)
        self._advance(phase)
        return MetricRecord({name: float(value) for name, value in state.metrics.items()})

    def _log(self, phase: Phase, state: State) -> None:
        """Log the first and last round of a phase, and at most one a second between them."""
        due = time.monotonic() - self._logged >= _PROGRESS_SECONDS
        if not (due or state.round == 1 or phase.ended(state)):
            return
        self._logged = time.monotonic()
        metrics = [f"{name} {x:.4g}" for name, x in state.metrics.items() if "/bytes" not in name]
        details = [f"exchange {self.federation.journal.exchanges}", *metrics]
        # Plans that share exchanges each count their own rounds, among the metrics.
        counted = phase.rounds > 1 and not any(name.endswith("/round") for name in state.metrics)
        if counted:
            step = f"{phase.name} {state.round}/{phase.rounds}"
        else:
            step, details = "", [phase.name, *details]
        log_progress(self._progress_label, step, ", ".join(details))

    @property
    def _progress_label(self) -> str:
        return self.progress_label or f"Fitting {self.name}"

"""A method on the server: a plan, its phases, and their requests."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any, Literal, TypeAlias, TypeVar

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from strategies.engine.contract import Job, Pick, Shapes
from strategies.engine.steps import Step

T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """A step, and what the sites need for it."""

    step: Step
    shared: Mapping[str, Array] = field(default_factory=dict)
    """Arrays that all sites get."""
    each: Mapping[str, Array | Pick] = field(default_factory=dict)
    """Arrays with a row for every site, which gets its own."""
    options: Json = field(default_factory=dict)
    own: Shapes = field(default_factory=dict)
    """The arrays that every site must return, if the step does not declare them."""
    sums: Shapes = field(default_factory=dict)
    """The sums that a site may add to. The server sees only a node's total."""
    attendance: Literal["all", "quorum", "sample", "turns"] = "quorum"
    """All must answer; or a quorum of all; or a quorum of a sample, sized by `participation`. The
    sample is random or, with `turns`, goes through all sites before it repeats any."""
    kind: Literal["train", "evaluate"] = "train"

    def declared(self, job: Job) -> "Request":
        """Return this request with the shapes that its step declares."""
        if not isinstance(self.step, Step):
            name = getattr(self.step, "__name__", self.step)
            raise FedkinError(f"{name!r} is not a step. Put @fedkin.step above its definition.")
        if not (outputs := self.step.outputs):
            return self
        own, sums = outputs.shapes(job, {**self.shared, **self.options})
        return replace(self, own=own, sums=sums)

    def asked(self, job: Job, round: int) -> tuple[Array, Array]:
        """Return the positions of the sites to ask, and of those that simulated dropouts leave."""
        sites, count = len(job.sites), sample_size(job)
        if self.attendance in ("all", "quorum"):
            return np.arange(sites), np.arange(sites)
        first = (round - 1) * count if self.attendance == "turns" else 0
        order = job.rng("sample", round=round if self.attendance == "sample" else 0)
        sample = np.roll(order.permutation(sites), -first)[:count]
        lots = job.rng("dropouts", round=round).random(count)
        # A round needs one reply.
        left = (lots >= job.settings.federation.dropouts) | (lots == lots.max())
        return np.sort(sample), np.sort(sample[left])

    def nbytes(self, sites: Array) -> int:
        """Count the bytes of the arrays that these sites get, as if each were a node."""
        total = len(sites) * sum(array.nbytes for array in self.shared.values())
        for rows in self.each.values():
            if isinstance(rows, Pick):
                picks = np.sort(rows.index[sites].reshape(len(sites), -1))
                distinct = len(sites) + int(np.count_nonzero(np.diff(picks)))
                total += distinct * rows.options[:1].nbytes
            else:
                total += len(sites) * rows[:1].nbytes
        return total


def sample_size(job: Job) -> int:
    return max(1, int(np.rint(job.settings.participation * len(job.sites))))


@dataclass(frozen=True)
class Replies:
    """The checked answers of the sites that answered, in name order."""

    index: Array
    """Their positions in `Job.sites`."""
    own: dict[str, Array]
    """Each array, stacked."""
    sums: dict[str, Array]
    """In float64. A sum that no site added to is left out."""
    notes: list[Any]

    def over(self, name: str, previous: Array) -> Array:
        """Return `previous`, which has a row for every site, with the answered rows replaced."""
        merged = previous.copy()
        merged[self.index] = self.own[name]
        return merged

    def mean(self, name: str, weights: str = "rows") -> float:
        """Return the mean of a number that each site sent, weighted by another."""
        return float(self.own[name] @ self.own[weights] / max(self.own[weights].sum(), 1))


@dataclass(frozen=True)
class State:
    """All that a phase remembers. It is never changed in place."""

    arrays: dict[str, Array] = field(default_factory=dict)
    info: Json = field(default_factory=dict)
    metrics: dict[str, float] = field(default_factory=dict)
    """What the last round adds to the history."""
    converged: bool = False
    """Ends the phase."""
    round: int = 0
    """Rounds completed. The loop counts them."""

    def __getitem__(self, name: str) -> Array:
        return self.arrays[name]


class Phase(ABC):
    """A run of exchanges, which ends on convergence or after `rounds` of them."""

    name = "train"

    def __init__(self, job: Job, rounds: int) -> None:
        self.job = job
        self.rounds = rounds

    def begin(self) -> State:
        """Return the state before the first round."""
        return State()

    def ended(self, state: State) -> bool:
        return state.converged or state.round >= self.rounds

    def cut_short(self, state: State) -> State:
        """Return this state as the phase's last."""
        return replace(state, converged=True)

    @abstractmethod
    def request(self, state: State) -> Request:
        """Return what to ask of the sites in the next round."""

    @abstractmethod
    def update(self, state: State, replies: Replies) -> State:
        """Return the state after that round."""


Plan: TypeAlias = Generator[Phase, State, T]


def ask(job: Job, request: Request) -> Plan[Replies]:
    """Make a single exchange: `replies = yield from ask(job, request)`."""
    state = yield _Question(job, request := request.declared(job))
    own = {name: state[f"own/{name}"] for name in request.own}
    sums = {name: state[f"sums/{name}"] for name in request.sums if f"sums/{name}" in state.arrays}
    return Replies(state["index"], own, sums, state.info["notes"])


class _Question(Phase):
    """A phase of one exchange, whose state holds the replies."""

    def __init__(self, job: Job, request: Request) -> None:
        super().__init__(job, rounds=1)
        self.name = request.step.function.__name__.replace("_", " ")
        self._request = request

    def request(self, state: State) -> Request:
        return self._request

    def update(self, state: State, replies: Replies) -> State:
        own = {f"own/{name}": array for name, array in replies.own.items()}
        sums = {f"sums/{name}": array for name, array in replies.sums.items()}
        return State({"index": replies.index} | own | sums, {"notes": replies.notes})

"""What a method is made of. It deals in arrays and site names, and never in messages.

A method is a *plan*: a generator that yields *phases*, and is sent each one's last `State`. A phase
is two functions over that state, `request` and `update`. A request names a *step*, which runs at
the sites and returns each one's `Part`.

Sites keep nothing, and neither plans nor phases keep anything that they cannot derive again from
the states. So a run resumes by running its plans again over the saved states.
"""

from abc import ABC, abstractmethod
from collections.abc import Generator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, Literal, NamedTuple, TypeAlias, TypeVar

import numpy as np

from base.arrays import Array, Json
from base.seeds import stream
from data.schema.encoding import Schema
from models.base import Model, Trainable
from models.registry import build_model
from strategies.settings import Settings

if TYPE_CHECKING:
    from strategies.engine.steps import Step

T = TypeVar("T")
Shapes: TypeAlias = Mapping[str, tuple[int, ...]]


@dataclass(frozen=True)
class Job:
    """What server and sites both know."""

    settings: Settings
    schema: Schema
    sites: tuple[str, ...]
    """In name order. Every per-site array follows it. A node knows only the sites it is asked."""
    saved: Trainable | None = None
    """A completed run's model, in place of the one that the settings describe."""
    joining: bool = False
    """Whether its sites come to a completed run, and so took no part in the agreement."""

    @cached_property
    def model(self) -> Trainable:
        given = self.settings
        return self.saved or build_model(given.model, self.schema, given.keywords, given.device)

    @property
    def held_out(self) -> tuple[str, ...]:
        """The sites that take no part in a fit, and are then scored as newcomers."""
        return self.schema.split.held_out

    def varied(self, change: Json) -> "Job":
        """Return this job with other `settings`, or as a rehearsal on a `fold`."""
        schema = self.schema
        if "fold" in change:
            split = schema.split.model_copy(update={"fold": change["fold"]})
            schema = schema.model_copy(update={"split": split})
        return replace(self, settings=self.settings.varied(change["settings"]), schema=schema)

    def change_to(self, other: "Job") -> Json | None:
        """The inverse of `varied`."""
        if other is self:
            return None
        before, fold = self.settings.flat(), other.schema.split.fold
        settings = {k: value for k, value in other.settings.flat().items() if value != before[k]}
        return {"settings": settings} | ({} if fold == self.schema.split.fold else {"fold": fold})

    def rng(self, purpose: str, site: str = "", round: int = 0) -> np.random.Generator:
        return stream(self.settings.seed, purpose, site, round)

    def initial_weights(self) -> Array:
        """Return the start that all methods share."""
        return self.model.initial(self.rng("initial"))


@dataclass(frozen=True)
class Pick:
    """A per-site array whose rows are `options[index]`. An option travels once to a node.

    `index` may name several options for each site.
    """

    options: Array
    index: Array

    def __getitem__(self, site: int) -> Array:
        return np.asarray(self.options[self.index[site]])


@dataclass(frozen=True)
class Request:
    step: "Step"
    shared: Mapping[str, Array] = field(default_factory=dict)
    """Arrays that all sites get."""
    each: Mapping[str, Array | Pick] = field(default_factory=dict)
    """Arrays with a row for every site, which gets its own."""
    options: Json = field(default_factory=dict)
    own: Shapes = field(default_factory=dict)
    """The arrays that every site must return."""
    sums: Shapes = field(default_factory=dict)
    """The sums that a site may add to. The server sees only a node's total."""
    attendance: Literal["all", "quorum", "sample"] = "quorum"
    """All must answer; or a quorum of all; or a quorum of a sample, sized by `participation`."""
    kind: Literal["train", "evaluate"] = "train"

    def asked(self, job: Job, round: int) -> Array:
        """Return the positions of the sites to ask."""
        sites = len(job.sites)
        if self.attendance != "sample":
            return np.arange(sites)
        count = max(1, int(np.rint(job.settings.participation * sites)))
        return np.sort(job.rng("sample", round=round).permutation(sites)[:count])

    def nbytes(self, sites: Array) -> int:
        """Count the arrays' bytes as if each of these sites were a node."""
        total = len(sites) * sum(array.nbytes for array in self.shared.values())
        for rows in self.each.values():
            if isinstance(rows, Pick):
                picks = np.sort(rows.index[sites].reshape(len(sites), -1))
                distinct = len(sites) + int(np.count_nonzero(np.diff(picks)))
                total += distinct * rows.options[:1].nbytes
            else:
                total += len(sites) * rows[:1].nbytes
        return total


@dataclass(frozen=True)
class Part:
    """One site's answer."""

    own: Mapping[str, Array | float] = field(default_factory=dict)
    sums: Mapping[str, Array] = field(default_factory=dict)
    note: Any = None
    """JSON."""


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
        return State()

    def ended(self, state: State) -> bool:
        return state.converged or state.round >= self.rounds

    @abstractmethod
    def request(self, state: State) -> Request: ...

    @abstractmethod
    def update(self, state: State, replies: Replies) -> State: ...


Plan: TypeAlias = Generator[Phase, State, T]


def ask(job: Job, request: Request) -> Plan[Replies]:
    """Make a single exchange: `replies = yield from ask(job, request)`."""
    state = yield _Question(job, request)
    own = {name: state[f"own/{name}"] for name in request.own}
    sums = {name: state[f"sums/{name}"] for name in request.sums if f"sums/{name}" in state.arrays}
    return Replies(state["index"], own, sums, state.info["notes"])


class _Question(Phase):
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


class Welcome(NamedTuple):
    """What a site that took no part gets: the best of the first `models`, after so many steps."""

    models: int
    steps: int = 0
    rate: float = 0.0


class Arrivals(NamedTuple):
    """What sites get that took no part in a fit."""

    rows: Array
    """Each one's place among the fit's models and, after those, the `added` ones; -1 is none."""
    added: Array
    groups: Array | None
    site_details: Mapping[str, Json]


@dataclass(frozen=True)
class Fit:
    """What a method has found."""

    model: Model
    weights: Pick
    """Each site's flat parameters. Index -1 is a site without a model."""
    rounds: int
    converged: bool
    groups: Array | None = None
    """Each site's group, for a method that finds groups; -1 is none."""
    details: Json = field(default_factory=dict)
    """Goes into result.json."""
    site_details: Mapping[str, Json] = field(default_factory=dict)
    """Goes into the named sites' entries there."""
    trunk: Array = field(default_factory=lambda: np.empty(0))
    """Leading parameters that all sites share. `weights` then holds only the rest."""
    welcome: Json | None = None
    """What the method's `receive` needs to know. Without it, a saved run cannot be joined."""

    def joined(self, new: Arrivals) -> "Fit":
        options = np.concatenate(
            [self.weights.options, new.added], dtype=self.weights.options.dtype
        )
        grouped = self.groups is not None and new.groups is not None
        return replace(
            self,
            weights=Pick(options, np.concatenate([self.weights.index, new.rows])),
            groups=np.concatenate([self.groups, new.groups]) if grouped else None,
            site_details={**self.site_details, **new.site_details},
        )


def common(job: Job, weights: Array) -> Pick:
    """Give all sites the same weights."""
    return Pick(weights[None], np.zeros(len(job.sites), dtype=int))


def personal(job: Job, index: Array, weights: Array) -> Pick:
    """Give the sites at `index` a row of `weights` each, and the others no model."""
    rows = np.full(len(job.sites), -1)
    rows[index] = np.arange(len(index))
    return Pick(weights, rows)

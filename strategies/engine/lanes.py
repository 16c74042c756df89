"""Running plans side by side. Exchanges are the cost, and the plans of a search share theirs."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from base.arrays import Json
from strategies.engine.contract import Job, Part
from strategies.engine.plans import Phase, Plan, Replies, Request, State
from strategies.engine.stacked import StackedParts
from strategies.engine.steps import Step

T = TypeVar("T")

#: Marks a request that holds several. It sends nothing of its own.
LANES = Step("together", lambda *_: iter(()))
#: The option by which a lane has a round of its own.
LANE_ROUND = "lane/round"


def together(job: Job, name: str, plans: Sequence[Plan[T]], lead: bool = False) -> Plan[list[T]]:
    """Return what each plan would return alone. Each runs in a lane of the same messages.

    A plan may be for a `Job.varied`. With `lead`, the history shows the first lane's metrics.
    """
    results: dict[int, T] = {}
    states: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        phases = {}
        for lane, state in states.items():
            try:
                phases[lane] = plans[lane].send(state)
            except StopIteration as end:
                results[lane] = end.value
        if not phases:
            return [results[lane] for lane in range(len(plans))]
        joint = _Joint(job, name, phases, lead)
        states = joint.split((yield joint))


def abreast(job: Job, name: str, plans: Mapping[str, Plan[T]]) -> Plan[dict[str, T]]:
    """Do as `together` for plans that differ: none waits for another's phase to end.

    The history gets each plan's metrics, round and bytes, as `NAME/loss`.
    """
    names, results, phases, firsts = [*plans], {}, {}, dict[int, State]()
    due: dict[int, Any] = dict.fromkeys(range(len(plans)))
    while True:
        for lane, state in due.items():
            try:
                phases[lane] = plans[names[lane]].send(state)
                while phases[lane].ended(state := phases[lane].begin()):
                    phases[lane] = plans[names[lane]].send(state)
                firsts[lane] = state
            except StopIteration as end:
                results[names[lane]] = end.value
                phases.pop(lane, None)
        if not phases:
            return {name: results[name] for name in names}
        # An exchange is for one set of sites. Plans that have come to the held-out ones wait.
        sites = min((x.job.sites for x in phases.values()), key=lambda x: (x != job.sites, len(x)))
        ready = {lane: phase for lane, phase in sorted(phases.items()) if phase.job.sites == sites}
        joint = _Abreast(replace(job, sites=sites), name, ready, firsts, names)
        firsts |= joint.split((yield joint))
        due = {lane: firsts[lane] for lane, phase in ready.items() if phase.ended(firsts[lane])}


def of_plan(history: Sequence[Json], name: str) -> list[Json]:
    """Return a strategy's rows of history, also those of exchanges that it shared."""
    rows, phase = [], 0
    for row in history:
        if row["strategy"] == name:
            rows.append(row)
        elif row.get(f"{name}/round"):
            own = {k.partition("/")[2]: x for k, x in row.items() if k.startswith(f"{name}/")}
            phase += int(own["round"]) == 1
            rows.append(own | {"phase": phase})
    return rows


class _Joint(Phase):
    """A phase of each lane. It goes on until all have ended."""

    def __init__(self, job: Job, name: str, phases: dict[int, Phase], lead: bool) -> None:
        super().__init__(job, max(phase.rounds for phase in phases.values()))
        self.name = name
        self._phases = phases
        self._lead = lead
        self._changes = {lane: job.change_to(phase.job) for lane, phase in phases.items()}

    def begin(self) -> State:
        states = {lane: phase.begin() for lane, phase in self._phases.items()}
        # Phases may go on from earlier ones, whose rounds must not be drawn again.
        return replace(self._join(states), round=min(state.round for state in states.values()))

    def request(self, state: State) -> Request:
        states = self.split(state)
        phases = {lane: self._phases[lane] for lane in self._running(states)}
        requests = {lane: x.request(states[lane]).declared(x.job) for lane, x in phases.items()}
        attendances = {request.attendance for request in requests.values()}
        lanes = [
            (n, r.step.name, self._options(r, states[n]), self._changes[n])
            for n, r in requests.items()
        ]
        return Request(
            LANES,
            shared=_merge({lane: request.shared for lane, request in requests.items()}),
            each=_merge({lane: request.each for lane, request in requests.items()}),
            options={"lanes": lanes},
            own=_merge({lane: request.own for lane, request in requests.items()}),
            sums=_merge({lane: request.sums for lane, request in requests.items()}),
            attendance=min(attendances, key=("all", "quorum", "sample").index),
        )

    def update(self, state: State, replies: Replies) -> State:
        states = self.split(state)
        running = self._running(states)
        own, sums = by_lane(replies.own), by_lane(replies.sums)
        for place, lane in enumerate(running):
            notes = [lanes[place] for lanes in replies.notes]
            answers = Replies(replies.index, own[lane], sums[lane], notes)
            new = self._phases[lane].update(states[lane], answers)
            states[lane] = replace(new, round=states[lane].round + 1)
        metrics = states[0].metrics if self._lead and 0 in running else {}
        return replace(self._join(states), metrics=metrics)

    def _options(self, request: Request, state: State) -> Json:
        return request.options

    def split(self, state: State) -> dict[int, State]:
        arrays = by_lane(state.arrays)
        return {lane: State(arrays[lane], **state.info[str(lane)]) for lane in self._phases}

    def _join(self, states: dict[int, State]) -> State:
        rest = {
            str(lane): {key: value for key, value in vars(state).items() if key != "arrays"}
            for lane, state in states.items()
        }
        arrays = _merge({lane: state.arrays for lane, state in states.items()})
        return State(arrays, rest, converged=not self._running(states))

    def _running(self, states: dict[int, State]) -> list[int]:
        return [lane for lane, phase in self._phases.items() if not phase.ended(states[lane])]


class _Abreast(_Joint):
    """It ends with the first of its phases. The others go on in the next, from `firsts`."""

    def __init__(
        self,
        job: Job,
        name: str,
        phases: dict[int, Phase],
        firsts: dict[int, State],
        names: list[str],
    ) -> None:
        super().__init__(job, name, phases, lead=False)
        self._firsts, self._names = {lane: firsts[lane] for lane in phases}, names

    def begin(self) -> State:
        states = self._firsts
        return replace(self._join(states), round=min(state.round for state in states.values()))

    def ended(self, state: State) -> bool:
        return len(self._running(self.split(state))) < len(self._phases)

    def update(self, state: State, replies: Replies) -> State:
        before, new = self.split(state), super().update(state, replies)
        metrics: dict[str, float] = {}
        own, sums = by_lane(replies.own), by_lane(replies.sums)
        for lane, after in self.split(new).items():
            up = sum(x.nbytes for x in own[lane].values())
            up += len(replies.index) * sum(x.nbytes for x in sums[lane].values())
            down = self._phases[lane].request(before[lane]).nbytes(replies.index)
            row = {"round": after.round, "bytes_down": down, "bytes_up": up} | after.metrics
            metrics |= {f"{self._names[lane]}/{key}": value for key, value in row.items()}
        return replace(new, metrics=metrics)

    def _options(self, request: Request, state: State) -> Json:
        return request.options | {LANE_ROUND: state.round + 1}


def joined(lanes: Mapping[int, Iterator[Part]], sites: int) -> Iterator[Part]:
    """On a node: make one part for each site of what it has answered in each lane."""
    stacked = {lane: x for lane, x in lanes.items() if isinstance(x, StackedParts)}
    if len(stacked) == len(lanes):
        own = _merge({lane: parts.own for lane, parts in stacked.items()})
        return StackedParts(own, [parts.note for parts in stacked.values()])
    return _site_by_site(lanes, sites)


def _site_by_site(lanes: Mapping[int, Iterator[Part]], sites: int) -> Iterator[Part]:
    for _ in range(sites):
        parts = {lane: next(answers) for lane, answers in lanes.items()}
        yield Part(
            own=_merge({lane: part.own for lane, part in parts.items()}),
            sums=_merge({lane: part.sums for lane, part in parts.items()}),
            note=[part.note for part in parts.values()],
        )


def _merge(lanes: Mapping[int, Mapping[str, T]]) -> dict[str, T]:
    return {f"{lane}/{key}": item for lane, items in lanes.items() for key, item in items.items()}


def by_lane(merged: Mapping[str, T]) -> defaultdict[int, dict[str, T]]:
    lanes: defaultdict[int, dict[str, T]] = defaultdict(dict)
    for key, item in merged.items():
        lane, slash, name = key.partition("/")
        if slash:
            lanes[int(lane)][name] = item
    return lanes

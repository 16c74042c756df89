"""Running several plans in the same exchanges, each in a lane of the messages.

Exchanges are the cost of a run, so the candidates of a search share theirs, as do the fits of a
comparison. To the round loop, the current phases of all plans are one `JointPhase`.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from base.arrays import Json
from strategies.engine.contract import Job, Part
from strategies.engine.plans import Phase, Plan, Replies, Request, State
from strategies.engine.replies import StackedParts
from strategies.engine.steps import Step

K = TypeVar("K")
T = TypeVar("T")

#: Marks a request that holds several. It sends nothing of its own.
LANES = Step("together", lambda *_: iter(()))
#: The option by which a lane has a round of its own.
LANE_ROUND = "lane/round"
_STRICTEST_FIRST = "all", "quorum", "turns", "sample"


def together(job: Job, name: str, plans: Sequence[Plan[T]], lead: bool = False) -> Plan[list[T]]:
    """Run several plans in the same exchanges, and return the list of their results.

    `name` is the phase's name in the history, which with `lead` also gets the first plan's
    metrics. A plan may be for a `Job.varied`. For example, to ask two things in one exchange:

        first, second = yield from together(job, "survey", [ask(job, a), ask(job, b)])
    """
    results = yield from schedule(job, name, dict(enumerate(plans)), lockstep=True, lead=lead)
    return list(results.values())


def schedule(
    job: Job, name: str, plans: Mapping[K, Plan[T]], lockstep: bool = False, lead: bool = False
) -> Plan[dict[K, T]]:
    """Run several plans in the same exchanges, and return their results under the same keys.

    A plan goes on as soon as its phase has ended. The history gets each plan's round, bytes and
    metrics, as `KEY/loss`.

    In `lockstep`, a plan waits until all have ended their phases, and all count the same rounds.
    That suits the candidates of a search: they see the same sample of sites in the same round, and
    the checkpoint holds their states once, and not again whenever one of them ends.
    """
    keys, results = list(plans), {}
    phases: dict[int, Phase] = {}
    states: dict[int, Any] = dict.fromkeys(range(len(keys)))  # sending None starts a plan
    due = list(states)
    while True:
        for lane in due:
            try:
                while True:
                    phases[lane] = plans[keys[lane]].send(states[lane])
                    states[lane] = phases[lane].begin()
                    if lockstep or not phases[lane].ended(states[lane]):
                        break
            except StopIteration as end:
                results[keys[lane]] = end.value
                phases.pop(lane, None)
        if not phases:
            return {key: results[key] for key in keys}
        # An exchange is for one set of sites. Plans that have come to the held-out ones wait.
        sites = min((x.job.sites for x in phases.values()), key=lambda x: (x != job.sites, len(x)))
        ready = {lane: phase for lane, phase in phases.items() if phase.job.sites == sites}
        shared_job = job if lockstep else replace(job, sites=sites)
        joint = JointPhase(shared_job, name, ready, states, keys, lockstep, lead)
        states |= joint.split((yield joint))
        due = [lane for lane, phase in ready.items() if phase.ended(states[lane])]


def of_plan(history: Sequence[Json], name: str) -> list[Json]:
    """Return a strategy's rows of history, also those of exchanges that it shared."""
    rows, phase = [], 0
    for row in history:
        if row["strategy"] == name:
            rows.append(row)
        elif row.get(f"{name}/round"):
            own = {k.partition("/")[2]: x for k, x in row.items() if k.startswith(f"{name}/")}
            if int(own["round"]) == 1:
                phase += 1
            rows.append(own | {"phase": phase, "sites": row["sites"]})
    return rows


class JointPhase(Phase):
    """One phase for each lane. It ends with the first of them or, in lockstep, with the last."""

    def __init__(
        self,
        job: Job,
        name: str,
        phases: dict[int, Phase],
        states: dict[int, State],
        names: Sequence[object],
        lockstep: bool,
        lead: bool,
    ) -> None:
        super().__init__(job, max(phase.rounds for phase in phases.values()))
        self.name, self.lockstep = name, lockstep
        self._phases, self._names, self._lead = phases, names, lead
        self._firsts = {lane: states[lane] for lane in phases}
        self._changes = {lane: job.change_to(phase.job) for lane, phase in phases.items()}

    def begin(self) -> State:
        # Phases may go on from earlier ones, whose rounds must not be drawn again.
        return replace(self._join(self._firsts), round=min(x.round for x in self._firsts.values()))

    def ended(self, state: State) -> bool:
        if self.lockstep:
            return state.converged
        return len(self._running(self.split(state))) < len(self._phases)

    def cut_short(self, state: State) -> State:
        return self._join({k: self._phases[k].cut_short(x) for k, x in self.split(state).items()})

    def request(self, state: State) -> Request:
        states, requests, lanes = self.split(state), {}, []
        for lane in self._running(states):
            phase = self._phases[lane]
            requests[lane] = request = phase.request(states[lane]).declared(phase.job)
            own_round = {} if self.lockstep else {LANE_ROUND: states[lane].round + 1}
            lanes.append(
                (lane, request.step.name, request.options | own_round, self._changes[lane])
            )
        return Request(
            LANES,
            shared=_merge({lane: request.shared for lane, request in requests.items()}),
            each=_merge({lane: request.each for lane, request in requests.items()}),
            options={"lanes": lanes},
            own=_merge({lane: request.own for lane, request in requests.items()}),
            sums=_merge({lane: request.sums for lane, request in requests.items()}),
            attendance=min((x.attendance for x in requests.values()), key=_STRICTEST_FIRST.index),
        )

    def update(self, state: State, replies: Replies) -> State:
        states, metrics = self.split(state), {}
        own, sums = by_lane(replies.own), by_lane(replies.sums)
        for place, lane in enumerate(self._running(states)):
            phase, old = self._phases[lane], states[lane]
            notes = [lanes[place] for lanes in replies.notes]
            new = phase.update(old, Replies(replies.index, own[lane], sums[lane], notes))
            states[lane] = new = replace(new, round=old.round + 1)
            if self._lead and lane == 0:
                metrics = new.metrics
            elif not self.lockstep:
                down = phase.request(old).nbytes(replies.index)
                up = sum(x.nbytes for x in own[lane].values())
                up += len(replies.index) * sum(x.nbytes for x in sums[lane].values())
                row = {"round": new.round, "bytes_down": down, "bytes_up": up} | new.metrics
                metrics |= {f"{self._names[lane]}/{key}": value for key, value in row.items()}
        return replace(self._join(states), metrics=metrics)

    def split(self, state: State) -> dict[int, State]:
        """Return each lane's state."""
        arrays = by_lane(state.arrays)
        return {lane: State(arrays[lane], **state.info[str(lane)]) for lane in self._phases}

    def _join(self, states: dict[int, State]) -> State:
        """Return one state that holds those of the lanes."""
        rest = {
            str(lane): {key: value for key, value in vars(state).items() if key != "arrays"}
            for lane, state in states.items()
        }
        arrays = _merge({lane: state.arrays for lane, state in states.items()})
        return State(arrays, rest, converged=not self._running(states))

    def _running(self, states: dict[int, State]) -> list[int]:
        return [lane for lane, phase in self._phases.items() if not phase.ended(states[lane])]


def joined(lanes: Mapping[int, Iterator[Part]], sites: int) -> Iterator[Part]:
    """On a node, join each site's answers in all lanes into one part."""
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
    """Sort items whose keys are `LANE/name` into their lanes."""
    lanes: defaultdict[int, dict[str, T]] = defaultdict(dict)
    for key, item in merged.items():
        lane, slash, name = key.partition("/")
        if slash:
            lanes[int(lane)][name] = item
    return lanes

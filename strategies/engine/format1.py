"""Checkpoints of format 1, which hold the phases' states in order, with no fingerprints.

Their history says what each state was: the procedure, the phase, its rounds, and the size of its
requests. A state is taken only if these and its shapes fit, and none after one that does not.
"""

import json
from dataclasses import replace

from base.arrays import Array, Json
from strategies.engine.plans import Phase, State

#: What these phases are called now, and what these arrays were called then.
_PHASES = {
    "race step sizes": "try learning rates",
    "rehearse": "cross-validate",
    "lean": "sketch update",
    "weigh": "sum moments",
    "settle in": "fit newcomer",
}
_NAMES = {
    "gradients": "slopes",
    "duals": "forces",
    "gradient_norm": "slope",
    "intercept_gradient": "slope",
}


class Phases:
    """The states of such a checkpoint, which phases take in order."""

    def __init__(self, arrays: dict[str, Array], saved: Json) -> None:
        self._states = [State(**fields) for fields in saved.get("states", [])]
        self._history: list[Json] = saved.get("history", [])
        if self._states:
            for key, array in arrays.items():
                place, _, name = key.partition("/")
                self._states[int(place)].arrays[name] = array

    def take(self, procedure: str, phase: Phase, first: State) -> tuple[State, list[Json]] | None:
        """Return the next state and its rows of history, if they are this phase's."""
        settings = phase.job.settings
        # The weights of a user's module may be in another order now, with its head last.
        if not self._states or (settings.model.from_file and settings.ifca.head != "all"):
            return None
        state, rounds = self._states[0], range(first.round + 1, self._states[0].round + 1)
        rows = self._history[: len(rounds)]
        were = [(x["strategy"], _PHASES.get(x["phase"], x["phase"]), x["round"]) for x in rows]
        if were != [(procedure, _PHASES.get(phase.name, phase.name), x) for x in rounds]:
            return None
        if rows:
            request = phase.request(first).declared(phase.job)
            state = _renamed(state, [*first.arrays, *request.own])
            both = first.arrays.keys() & state.arrays.keys()
            if (
                state.round > phase.rounds
                or request.nbytes(request.asked(phase.job, rounds[0])[0]) != rows[0]["bytes_down"]
                or any(first[name].shape[1:] != state[name].shape[1:] for name in both)
            ):
                return None
        del self._states[0], self._history[: len(rows)]
        return state if rows else first, [row | {"phase": phase.name} for row in rows]

    def drop(self) -> int:
        """Forget the rest, and count its exchanges."""
        lost, self._states, self._history = len(self._history), [], []
        return lost


def _renamed(state: State, wanted: list[str]) -> State:
    """Rename a state's arrays from 0.1.0's names to those that are `wanted` now.

    A new name is used only where the phase has it in the same lane, since a user's phase may use
    any name.
    """
    arrays, info = dict(state.arrays), json.dumps(state.info)
    for lane, slash, name in (name.rpartition("/") for name in wanted):
        if name == "lr_factor":
            info = info.replace('"pace":', '"lr_factor":')
        if name not in _NAMES:
            continue
        for stem in lane + slash, f"{lane}{slash}own/":
            if stem + _NAMES[name] in arrays:
                arrays[stem + name] = arrays.pop(stem + _NAMES[name])
    return replace(state, arrays=arrays, info=json.loads(info))

"""Checkpoints of format 1, which hold the phases' states in order, with no fingerprints.

Their history says what each state was: the procedure, the phase, its rounds, and the size of its
requests. A state is taken only if these and its shapes fit, and none after one that does not.
"""

from base.arrays import Array, Json
from strategies.engine.contract import Phase, State


class Phases:
    def __init__(self, arrays: dict[str, Array], saved: Json) -> None:
        self._states = [State(**fields) for fields in saved.get("states", [])]
        self._history: list[Json] = saved.get("history", [])
        for key, array in arrays.items() if self._states else ():
            place, _, name = key.partition("/")
            self._states[int(place)].arrays[name] = array

    def take(self, procedure: str, phase: Phase, first: State) -> tuple[State, list[Json]] | None:
        """Return the next state and its rows of history, if they are this phase's."""
        if not self._states:
            return None
        state, rounds = self._states[0], range(first.round + 1, self._states[0].round + 1)
        rows = self._history[: len(rounds)]
        were = [(row["strategy"], row["phase"], row["round"]) for row in rows]
        if were != [(procedure, phase.name, round) for round in rounds]:
            return None
        if rows:
            request, both = phase.request(first), first.arrays.keys() & state.arrays.keys()
            if (
                state.round > phase.rounds
                or request.nbytes(request.asked(phase.job, rounds[0])) != rows[0]["bytes_down"]
                or any(first[name].shape[1:] != state[name].shape[1:] for name in both)
            ):
                return None
        del self._states[0], self._history[: len(rows)]
        return state if rows else first, rows

    def drop(self) -> int:
        """Forget the rest, and count its exchanges."""
        lost, self._states, self._history = len(self._history), [], []
        return lost

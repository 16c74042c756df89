"""The whole state of a run: one `State` for each phase so far. Saving it is the checkpoint."""

import time
from dataclasses import replace
from pathlib import Path

import numpy as np

from data.arrays import Array, Json
from data.errors import FedkinError, listing
from strategies import checkpoint
from strategies.contract import Phase, State


class Journal:
    """Phases are told apart by their place in the run, which the plans repeat on a resume."""

    def __init__(self, path: Path | None, seconds: float) -> None:
        """Open the checkpoint at `path`, if there is one."""
        self._path = path
        self._seconds = seconds
        self._saved = time.monotonic()
        self._saved_at = 0
        self._states: list[State] = []
        self._place = -1
        self.identity: Json = {}
        """What must stay the same for a resumed run to equal an unbroken one."""
        self.history: list[Json] = []
        """A row for each exchange after the roll call."""
        self.warnings: list[str] = []
        self.resumed_at: int | None = None
        if saved := path and checkpoint.read(path):
            self._restore(*saved)

    @property
    def exchanges(self) -> int:
        return 1 + len(self.history)

    @property
    def state(self) -> State:
        """The state of the current phase."""
        return self._states[self._place]

    def identify(self, identity: Json) -> None:
        """Refuse to go on from a checkpoint of another run."""
        before = self.identity or identity
        if changed := [k for k in sorted(before | identity) if before.get(k) != identity.get(k)]:
            raise FedkinError(
                f"The run cannot resume, because {listing(changed)} changed since it began. "
                "Restore that, or choose another `out`."
            )
        self.identity = identity

    def enter(self, phase: Phase) -> None:
        self._place += 1
        if self._place == len(self._states):
            self._states.append(_as_saved(phase.begin()))

    def record(self, state: State, row: Json) -> None:
        self._states[self._place] = _as_saved(state)
        self.history.append(row)
        if time.monotonic() - self._saved >= self._seconds:
            self.save()

    def save(self) -> None:
        if not self._path or self._saved_at == self.exchanges:
            return
        arrays = {
            f"{place}/{name}": array
            for place, state in enumerate(self._states)
            for name, array in state.arrays.items()
        }
        rest = {
            "identity": self.identity,
            "states": [vars(replace(state, arrays={})) for state in self._states],
            "history": self.history,
            "warnings": self.warnings,
        }
        checkpoint.write(self._path, arrays, rest)
        self._saved, self._saved_at = time.monotonic(), self.exchanges

    def _restore(self, arrays: dict[str, Array], rest: Json) -> None:
        self._states = [State(**fields) for fields in rest["states"]]
        for key, array in arrays.items():
            place, _, name = key.partition("/")
            self._states[int(place)].arrays[name] = array
        self.identity, self.history = rest["identity"], rest["history"]
        self.warnings, self.resumed_at = rest["warnings"], self.exchanges


def _as_saved(state: State) -> State:
    """Lay arrays out as a checkpoint does: their layout decides how BLAS rounds."""
    return replace(state, arrays={k: np.asarray(v, order="C") for k, v in state.arrays.items()})

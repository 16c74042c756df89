"""The whole state of a run: one `State` for each phase so far. Saving it is the checkpoint."""

import json
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file, save

from data.arrays import Json
from data.errors import FedkinError, listing
from data.files import write_whole
from strategies.contract import Phase, State


class Journal:
    """Phases are told apart by their place in the run, which the plans repeat on a resume."""

    def __init__(self, path: Path | None, seconds: float, identity: Json) -> None:
        """Open the checkpoint at `path`, if there is one and it was made from this `identity`."""
        self._path = path
        self._seconds = seconds
        self._identity = identity
        self._saved = time.monotonic()
        self._states: list[State] = []
        self._place = -1
        self.history: list[Json] = []
        """A row for each exchange after the roll call."""
        self.warnings: list[str] = []
        self.resumed_at: int | None = None
        if path and path.exists():
            self._load(path)

    @property
    def exchanges(self) -> int:
        return 1 + len(self.history)

    @property
    def state(self) -> State:
        """The state of the current phase."""
        return self._states[self._place]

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
        if not self._path:
            return
        arrays = {
            f"{place}/{name}": array
            for place, state in enumerate(self._states)
            for name, array in state.arrays.items()
        }
        rest = {
            "identity": self._identity,
            "states": [asdict(replace(state, arrays={})) for state in self._states],
            "history": self.history,
            "warnings": self.warnings,
        }
        arrays["json"] = np.frombuffer(json.dumps(rest).encode(), dtype=np.uint8)
        write_whole(self._path, save(arrays))
        self._saved = time.monotonic()

    def _load(self, path: Path) -> None:
        try:
            arrays = load_file(path)
            rest = json.loads(arrays.pop("json").tobytes())
        except (SafetensorError, KeyError, ValueError):
            raise FedkinError(
                f"The checkpoint {path} is damaged. Delete it to resume from the start."
            ) from None
        before, now = rest["identity"], self._identity
        if changed := [key for key in sorted(before | now) if before.get(key) != now.get(key)]:
            raise FedkinError(
                f"The run in {path.parent} cannot resume, because {listing(changed)} "
                "changed since it began. Restore that, or choose another `out`."
            )
        self._states = [State(**fields) for fields in rest["states"]]
        for key, array in arrays.items():
            place, _, name = key.partition("/")
            self._states[int(place)].arrays[name] = array
        self.history, self.warnings = rest["history"], rest["warnings"]
        self.resumed_at = self.exchanges


def _as_saved(state: State) -> State:
    """Lay arrays out as a checkpoint does: their layout decides how BLAS rounds."""
    return replace(state, arrays={k: np.asarray(v, order="C") for k, v in state.arrays.items()})

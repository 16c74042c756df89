"""The whole state of a run: an `Entry` for each phase so far. Saving it is the checkpoint."""

import time
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from base.arrays import Json
from base.logs import log_warnings
from strategies.engine import checkpoint, format1
from strategies.engine.fingerprint import fingerprint
from strategies.engine.plans import Phase, State


@dataclass
class Entry:
    """One phase's last state, with its rows of history and its warnings."""

    procedure: str
    key: str
    """The fingerprint of its phase, and of those before it in the procedure."""
    state: State
    history: list[Json] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)


class Journal:
    """Holds the state of every phase so far, and saves it as the checkpoint.

    On a resume the plans run again, and each phase takes the saved entry that has its key.
    """

    resumed_at: int | None
    """Counts the exchanges that were not made again."""

    def __init__(self, path: Path | None, seconds: float) -> None:
        """Open the checkpoint at `path`, if there is one."""
        self._path, self._seconds = path, seconds
        self._saved_when = time.monotonic()
        self._procedure, self._revision, self._key = "", 0, ""
        self.clear()
        arrays, saved = (path and checkpoint.read(path)) or ({}, {})
        self.identity: Json = saved.get("identity", {})
        """What must stay the same for a resumed run to equal an unbroken one."""
        self.roll: Json = saved.get("roll", {})
        """What the sites said at the roll call, for a resume that lacks some."""
        entries = (Entry(**x | {"state": State(**x["state"])}) for x in saved.get("entries", []))
        self._waiting = {entry.key: entry for entry in entries}
        self._unkeyed = format1.Phases(arrays, saved)
        if self._waiting:
            for name, array in arrays.items():
                key, _, name = name.partition("/")
                self._waiting[key].state.arrays[name] = array
        if saved:
            self._entries[0].warnings += saved["warnings"]
            self.resumed_at = 1

    def clear(self) -> None:
        """Forget every phase."""
        self._entries, self._unsaved = [Entry("roll call", "", State())], False
        self._waiting = {}
        self._unkeyed = format1.Phases({}, {})
        self.history: list[Json] = []
        """A row for each exchange after the roll call."""
        self.resumed_at = None

    @property
    def exchanges(self) -> int:
        return 1 + len(self.history)

    @property
    def state(self) -> State:
        """The state of the current phase."""
        return self._entries[-1].state

    @property
    def warnings(self) -> list[str]:
        return [text for entry in self._entries for text in entry.warnings]

    def warn(self, text: str) -> None:
        if text not in self.warnings:
            self._entries[-1].warnings.append(text)
            log_warnings(text)

    def begin(self, procedure: str, revision: int) -> None:
        """Start the chain of fingerprints for a procedure."""
        self._procedure, self._revision, self._key = procedure, revision, f"{procedure} {revision}"

    def enter(self, phase: Phase) -> None:
        """Start a phase: from its saved entry if there is one, and otherwise from its beginning."""
        first = _as_saved(phase.begin())
        entry = Entry(self._procedure, "", first)
        if self._path:
            request = None if phase.ended(first) else phase.request(first)
            entry.key = self._key = fingerprint(self._key, phase, first, request)
            if self._revision == 1 and (old := self._unkeyed.take(entry.procedure, phase, first)):
                entry.state, entry.history = old
            entry = self._waiting.pop(entry.key, entry)
        self._entries.append(entry)
        for row in entry.history:
            self.history.append(row | {"exchange": self.exchanges + 1})
        if self.resumed_at:
            self.resumed_at += len(entry.history)
            if not phase.ended(entry.state):
                self._forget_the_rest(phase)

    def record(self, state: State, row: Json) -> None:
        """Keep the state after an exchange, and save the checkpoint if it is time to."""
        self._entries[-1].state, self._unsaved = _as_saved(state), True
        self._entries[-1].history.append(row)
        self.history.append(row)
        if time.monotonic() - self._saved_when >= self._seconds:
            self.save()

    def save(self) -> None:
        if not (self._path and self._unsaved):
            return
        entries = [*self._entries[1:], *self._waiting.values()]
        arrays = {f"{x.key}/{name}": x.state[name] for x in entries for name in x.state.arrays}
        rest = {
            "identity": self.identity,
            "roll": self.roll,
            "warnings": self._entries[0].warnings,
            "entries": [vars(x) | {"state": vars(replace(x.state, arrays={}))} for x in entries],
        }
        checkpoint.write(self._path, arrays, rest)
        self._saved_when, self._unsaved = time.monotonic(), False

    def _forget_the_rest(self, phase: Phase) -> None:
        """Drop this procedure's other saved entries, and warn if there were any.

        The phase has work to do, so whatever was saved after it came from another plan.
        """
        stale = [key for key, x in self._waiting.items() if x.procedure == self._procedure]
        lost = sum(len(self._waiting.pop(key).history) for key in stale) + self._unkeyed.drop()
        if lost:
            self.warn(
                f"The checkpoint was saved under another plan. What came before {phase.name!r} of "
                f"{self._procedure} is kept, and from there on it is fitted again."
            )


def _as_saved(state: State) -> State:
    """Lay arrays out as a checkpoint does: their layout decides how BLAS rounds."""
    return replace(state, arrays={k: np.asarray(v, order="C") for k, v in state.arrays.items()})

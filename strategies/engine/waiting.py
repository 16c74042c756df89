"""Saying whom a run waits for, and for how long."""

import time

from base.logs import log

#: The first reminder. Each later one comes after twice the wait, and at most this much later.
_FIRST_SECONDS, _MOST_SECONDS = 15.0, 60.0


class Wait:
    """One wait, of at most so many seconds."""

    def __init__(self, seconds: float) -> None:
        self._begun, self._seconds, self._due = time.monotonic(), seconds, _FIRST_SECONDS

    @property
    def left(self) -> float:
        return max(self._begun + self._seconds - time.monotonic(), 0)

    def remind(self, whom: str, advice: str = "") -> None:
        """Log whom the run is waiting for, if a reminder is due. Only the first has `advice`."""
        if (waited := time.monotonic() - self._begun) >= self._due:
            advice = f". {advice}" if advice and self._due == _FIRST_SECONDS else ""
            self._due = waited + min(waited, _MOST_SECONDS)
            spans = f"{_in_words(waited)} so far, {_in_words(self.left)} until"
            log.info("  Waiting for %s: %s federation.deadline%s", whom, spans, advice)


def _in_words(seconds: float) -> str:
    return f"{seconds:.0f} s" if seconds < 100 else f"{seconds / 60:.0f} min"

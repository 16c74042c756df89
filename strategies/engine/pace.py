"""How often to poll: soon after something has happened, and more rarely while nothing does."""

import time

#: A pause is at least this share of the wait so far, and this many times the last poll's length.
#: The one spares an idle SuperLink, and the other a busy one. Budgets.
_SHARE, _TIMES = 0.1, 2


class Pace:
    """The pauses of one wait."""

    def __init__(self, shortest: float, longest: float) -> None:
        self._shortest, self._longest = shortest, longest
        self._begun = self._polled = time.monotonic()

    def pause(self) -> float:
        """Return the seconds to wait before the next poll."""
        now = time.monotonic()
        wanted = max(self._shortest, _SHARE * (now - self._begun), _TIMES * (now - self._polled))
        self._polled = now + (pause := min(wanted, self._longest))
        return pause

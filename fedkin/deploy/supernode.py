"""Flower's SuperNode, with its arguments, but quicker to ask for the next message.

Flower's own sleeps 3 s whenever none is waiting, as is the case just after each reply. This one
asks again after 0.25 s, and slows down to Flower's 3 s while no message comes. It also
gives up a message that has expired, or whose run has ended.
"""

import time
from typing import Any

from server_app.flower_private import run_supernode
from strategies.engine.pace import Pace

#: The shortest pause, as a share of Flower's. It bounds a node's load on the SuperLink. A budget.
_SHARE = 1 / 12


class Clock:
    """Stands in for the module `time`. It never sleeps longer than it is asked to."""

    def __init__(self) -> None:
        self._pace, self._asked = Pace(0, 0), 0.0

    def sleep(self, seconds: float) -> None:
        # The node sleeps one length for a message and another for its reply, so a change is news.
        if seconds != self._asked:
            self._pace, self._asked = Pace(_SHARE * seconds, seconds), seconds
        time.sleep(self._pace.pause())

    def __getattr__(self, name: str) -> Any:
        return getattr(time, name)


if __name__ == "__main__":
    run_supernode(Clock())

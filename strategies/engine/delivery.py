"""Getting messages to nodes and their replies back, by a deadline that always holds.

Over a network Flower's own timeout does not: one half-sent reply holds up all others for three
minutes, and a SuperLink that is down holds up every call. So each call gets a thread, which is
left behind at the deadline.
"""

import queue
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import TypeVar

from flwr.app import Error, Message
from flwr.serverapp import Grid

from base.errors import listing
from base.logs import log
from strategies.engine.pace import Pace
from strategies.engine.waiting import Wait

T = TypeVar("T")

#: The codes of a message or reply that was lost on the way, and of a node that is away.
LOST = 3, 4
OFFLINE = 5

#: Each reply is polled for no faster than this times their number: it bounds the SuperLink's load.
_POLL_SECONDS = 0.1
_LONGEST_POLL_SECONDS = 3.0
_RESEND_SECONDS = 2.0


def fault_of(reply: Message | None) -> str:
    """Say why there is no answer, if there is none."""
    if reply is None:
        return "no whole reply came within federation.deadline"
    if not reply.has_error():
        return ""
    if reply.error.code in LOST:
        return "its request or reply was refused, lost, or later than federation.deadline"
    if reply.error.code == OFFLINE:
        return "its node is offline"
    # The reason can be a whole traceback, which ends in the cause.
    lines = (reply.error.reason or "").strip().splitlines() or [f"error {reply.error.code}"]
    return f"its node failed ({lines[-1][-300:]})"


def in_background(call: Callable[[], T]) -> Future[T]:
    """Run `call` in a daemon thread, and return its future.

    An executor's thread would not do, because Python waits for those at exit.
    """
    future: Future[T] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return future


class Delivery:
    """Sends one message to each of several remote nodes, and waits for their replies.

    Sites are stateless, so it is safe to send a message again.
    """

    def __init__(
        self, grid: Grid, messages: Sequence[Message], hosted: Mapping[int, Sequence[str]]
    ) -> None:
        self._grid = grid
        self._messages = {message.metadata.dst_node_id: message for message in messages}
        self._hosted = hosted
        self._replies: dict[int, Message] = {}
        self._pending: set[int] = set()
        self._resent: set[int] = set()
        self._arrivals: queue.SimpleQueue[tuple[int, Future[Message | None]]] = queue.SimpleQueue()
        self._over = threading.Event()

    def replies(self, seconds: float, needed: int) -> list[Message]:
        """Wait for all nodes. Those that are offline are waited for until `needed` sites answer."""
        wait = Wait(seconds)
        try:
            self._send(list(self._messages), pause=0)
            while wait.left > 0 and (self._pending or self._resend(needed)):
                wait.remind(self._awaited)
                self._receive(wait.quiet)
        finally:
            self._over.set()
        return list(self._replies.values())

    def _send(self, nodes: list[int], pause: float) -> None:
        """Push these nodes' messages after a pause, and poll for each reply in the background."""

        def push() -> None:
            if not self._over.wait(pause):
                self._grid.push_messages([self._messages[node] for node in nodes])

        def follow(node: int) -> None:
            reply = in_background(lambda: self._pull(node, pushed))
            reply.add_done_callback(lambda _: self._arrivals.put((node, reply)))

        self._pending.update(nodes)
        pushed = in_background(push)
        for node in nodes:
            follow(node)

    def _pull(self, node: int, pushed: Future[None]) -> Message | None:
        pushed.result()
        pace = Pace(_POLL_SECONDS * len(self._messages), _LONGEST_POLL_SECONDS)
        while not self._over.wait(pace.pause()):
            for reply in self._grid.pull_messages([self._messages[node].metadata.message_id]):
                return reply
        return None

    def _receive(self, seconds: float) -> None:
        """Wait at most so long for one node's reply, and keep it."""
        try:
            node, arrival = self._arrivals.get(timeout=seconds)
        except queue.Empty:
            return
        self._pending.remove(node)
        try:
            reply = arrival.result()
        except Exception as error:  # as when the SuperLink restarts in the middle of an upload
            if node not in self._resent:
                log.info("  A message to %s was lost: %s", listing(self._hosted[node], 4), error)
            reply = Message(Error(LOST[0], str(error)), reply_to=self._messages[node])
        if reply:
            self._replies[node] = reply

    def _resend(self, needed: int) -> bool:
        """Send again the messages that deserve another try, and say whether there were any."""
        codes = self._error_codes()
        answered = sum(len(self._hosted[node]) for node in self._replies if node not in codes)
        if answered < needed:
            nodes = [node for node, code in codes.items() if code in (*LOST, OFFLINE)]
        else:  # a SuperLink that restarts may drop a message, through no fault of the node
            nodes = [n for n, code in codes.items() if code in LOST and n not in self._resent]
        if nodes:
            self._resent.update(nodes)
            self._send(nodes, _RESEND_SECONDS)
        return bool(nodes)

    def _error_codes(self) -> dict[int, int]:
        return {node: x.error.code for node, x in self._replies.items() if x.has_error()}

    def _awaited(self) -> str:
        """Name the sites whose replies are still due."""
        names = listing(sorted(site for node in self._pending for site in self._hosted[node]), 4)
        codes = self._error_codes()
        offline = all(codes.get(node) == OFFLINE for node in self._pending)
        return f"{names} (offline)" if offline else names

"""Getting messages to nodes and their replies back, by a deadline that always holds.

Over a network Flower's own timeout does not: one half-sent reply holds up all others for three
minutes, and a SuperLink that is down holds up every call. So each call gets a thread, which is
left behind at the deadline.
"""

import threading
import time
from collections.abc import Callable, Collection, Mapping, Sequence
from concurrent import futures
from concurrent.futures import Future
from functools import partial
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
LONGEST_POLL_SECONDS = 3.0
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


def deliver(
    grid: Grid,
    messages: Sequence[Message],
    hosted: Mapping[int, Sequence[str]],
    seconds: float,
    needed: int,
    awaited: Collection[int] = (),
) -> list[Message]:
    """Send one message to each of several remote nodes, and return the replies that come in time.

    Sites are stateless, so it is safe to send a message again. Until `needed` sites have answered,
    that is done for every lost message and every node that is offline. An `awaited` node
    that is offline gets its message again even after that.
    """
    wait, due = Wait(seconds), {message.metadata.dst_node_id: message for message in messages}
    replies: dict[int, Message] = {}
    codes: dict[int, int] = {}
    # A SuperLink that restarts may drop a message, so a lost one always gets a second try.
    retried: Sequence[int] = LOST
    while due and wait.left:
        arrivals = _send(grid, due, wait)
        while wait.left and (pending := [node for node, x in arrivals.items() if not x.done()]):
            names = listing(sorted(site for node in pending for site in hosted[node]), 4)
            offline = all(codes.get(node) == OFFLINE for node in pending)
            wait.remind(f"{names} (offline)" if offline else names)
            futures.wait(arrivals.values(), _POLL_SECONDS)
        for node, arrival in arrivals.items():
            if arrival.done() and (reply := arrival.result()):
                replies[node] = reply
        codes = {node: x.error.code for node, x in replies.items() if x.has_error()}
        for node, code in codes.items():
            if code in retried:
                reason = replies[node].error.reason
                log.info("  A message to %s was lost: %s", listing(hosted[node], 4), reason)
        if sum(len(hosted[node]) for node in replies if node not in codes) < needed:
            retried = *LOST, OFFLINE
        again = [x for x in codes if codes[x] in retried or (codes[x] == OFFLINE and x in awaited)]
        due, retried = {node: due[node] for node in again}, ()
        if due:
            time.sleep(min(_RESEND_SECONDS, wait.left))
    return list(replies.values())


def _send(
    grid: Grid, messages: Mapping[int, Message], wait: Wait
) -> dict[int, Future[Message | None]]:
    """Push each node's message, and poll for its reply in the background while the wait lasts."""
    pushed = in_background(lambda: grid.push_messages(list(messages.values())))

    def pull(message: Message) -> Message | None:
        try:
            pushed.result()
            pace = Pace(_POLL_SECONDS * len(messages), LONGEST_POLL_SECONDS)
            while wait.left:
                time.sleep(pace.pause())
                for reply in grid.pull_messages([message.metadata.message_id]):
                    return reply
        except Exception as error:  # as when the SuperLink restarts in the middle of an upload
            return Message(Error(LOST[0], str(error)), reply_to=message)
        return None

    return {node: in_background(partial(pull, message)) for node, message in messages.items()}

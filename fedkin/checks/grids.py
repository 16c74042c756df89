"""Embedded grids that misbehave as real ones do."""

from collections.abc import Callable, Collection, Iterable

from flwr.app import Message

from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

Fault = Callable[[Message, Message], Message | None]


class ReversingGrid(EmbeddedGrid):
    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return super().send_and_receive(messages)[::-1]


class StoppedError(Exception):
    pass


class StoppingGrid(EmbeddedGrid):
    """Stops the run after so many exchanges."""

    def __init__(self, exchanges: int, nodes: int = 1) -> None:
        super().__init__(nodes)
        self._left = exchanges

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        if not self._left:
            raise StoppedError
        self._left -= 1
        return super().send_and_receive(messages)


class FaultyGrid(EmbeddedGrid):
    """Passes the replies of the node that hosts `site` through `fault`, in some rounds."""

    def __init__(
        self, nodes: int, site: str, when: Collection[int], fault: Fault, by: str = "round"
    ) -> None:
        super().__init__(nodes)
        self._site, self._when, self._fault, self._by = site, when, fault, by

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        messages, replies = list(messages), []
        for sent, reply in zip(messages, super().send_and_receive(messages), strict=True):
            header = wire.read_header(sent.content)
            due = self._site in header.get("sites", []) and header["stamp"][self._by] in self._when
            if passed := self._fault(sent, reply) if due else reply:
                replies.append(passed)
        return replies


def silence(sent: Message, reply: Message) -> None:
    return None

"""Embedded grids that misbehave as real ones do."""

from collections.abc import Callable, Collection, Iterable

from flwr.app import Message

from fedkin.runtimes.embedded import EmbeddedGrid
from strategies.engine import wire

Fault = Callable[[Message, Message], Message | None]


class StoppedError(Exception):
    """A `StoppingGrid` has ended the run."""


class StoppingGrid(EmbeddedGrid):
    """Stops the run after so many exchanges."""

    def __init__(self, exchanges: int, nodes: int = 1) -> None:
        super().__init__(nodes)
        self._left = exchanges

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        if not self._left:
            raise StoppedError
        self._left -= 1
        return super().push_messages(messages)


class FaultyGrid(EmbeddedGrid):
    """Passes the replies of the node that hosts `site` through `fault`, in some rounds."""

    def __init__(
        self, nodes: int, site: str, when: Collection[int], fault: Fault, by: str = "round"
    ) -> None:
        super().__init__(nodes)
        self._site, self._when, self._fault, self._by = site, when, fault, by

    def answer(self, sent: Message) -> Message | None:
        reply, header = super().answer(sent), wire.read_header(sent.content)
        due = self._site in header.get("sites", []) and header["stamp"][self._by] in self._when
        return self._fault(sent, reply) if due and reply else reply


def silence(sent: Message, reply: Message) -> None:
    """Lose the reply. This is a `fault` for `FaultyGrid`."""

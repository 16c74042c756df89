"""The embedded runtime: a Grid that calls the ClientApp in this process."""

import secrets
from collections.abc import Iterable, Sequence
from functools import partial
from uuid import uuid4

from flwr.app import Context, Message, RecordDict
from flwr.serverapp import Grid

from base.arrays import Json
from client_app.exit import reply
from client_app.hosting import Host, forget
from server_app.flower_private import Run, assume_identity, set_message_id
from server_app.run import serve
from strategies.settings import Settings


class EmbeddedGrid(Grid):
    """Arrays are serialised in Flower's records, so server and sites share no memory."""

    def __init__(self, nodes: int | Sequence[Json] = 1, at_hand: Host | None = None) -> None:
        """Take the number of nodes to deal sites to, or each node's config."""
        self._app = partial(reply, at_hand=at_hand, lasting=True)
        if isinstance(nodes, int):
            nodes = [{"partition-id": node, "num-partitions": nodes} for node in range(nodes)]
        self._run = Run.create_empty(secrets.randbits(63))
        assume_identity(self._run.run_id)
        self._configs = {secrets.randbits(63): config for config in nodes}
        self._states = {node: RecordDict() for node in self._configs}
        self._replies: dict[str, Message] = {}

    @property
    def run(self) -> Run:
        return self._run

    def set_run(self, run: Run) -> None:
        self._run = run

    def create_message(
        self,
        content: RecordDict,
        message_type: str,
        dst_node_id: int,
        group_id: str,
        ttl: float | None = None,
    ) -> Message:
        return Message(content, dst_node_id, message_type, ttl=ttl, group_id=group_id)

    def get_node_ids(self) -> list[int]:
        return list(self._configs)

    def push_messages(self, messages: Iterable[Message]) -> list[str]:
        ids = []
        for message in messages:
            ids.append(key := uuid4().hex)
            set_message_id(message, key)
            if answer := self.answer(message):
                self._replies[key] = answer
        return ids

    def answer(self, sent: Message) -> Message | None:
        node = sent.metadata.dst_node_id
        context = Context(self._run.run_id, node, dict(self._configs[node]), self._states[node], {})
        return self._app(sent, context)

    def pull_messages(self, message_ids: Iterable[str]) -> list[Message]:
        return [self._replies.pop(key) for key in message_ids if key in self._replies]

    def send_and_receive(
        self, messages: Iterable[Message], *, timeout: float | None = None
    ) -> list[Message]:
        return self.pull_messages(self.push_messages(messages))


def run_embedded(settings: Settings) -> None:
    try:
        serve(EmbeddedGrid(), settings)
    finally:
        forget()  # a notebook should not hold on to the sites' rows

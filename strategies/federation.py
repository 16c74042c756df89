"""The server's side of an exchange: whom to ask, and which answers to believe."""

import logging
import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from flwr.app import Message

from data.errors import FedkinError, listing
from strategies.contract import Job, Replies, Request
from strategies.journal import Journal
from strategies.replies import Batch, batch_fault, combine
from strategies.wire import Stamp, pack_requests, unpack_batch

log = logging.getLogger("fedkin")


@dataclass(frozen=True)
class Federation:
    """What all the fits of one run share."""

    nodes: Mapping[str, int]
    """The node that hosts each site."""
    journal: Journal
    muted: bool = False
    """A rehearsal's warnings are not about the run's models."""

    def warn(self, text: str) -> None:
        """Tell the user now, and again in the result."""
        if not self.muted and text not in self.journal.warnings:
            self.journal.warnings.append(text)
            log.warning("Warning: %s", text)


class Exchange:
    """One request on its way out and back."""

    def __init__(self, federation: Federation, job: Job, request: Request, round: int) -> None:
        self._federation = federation
        self._job = job
        self._request = request
        self._stamp = Stamp(federation.journal.exchanges + 1, round)
        self._hosted: dict[int, list[int]] = {}
        asked = self._sample()
        self.traffic = {"bytes_down": request.nbytes(np.array(asked)), "bytes_up": 0}
        for position in asked:
            self._hosted.setdefault(federation.nodes[job.sites[position]], []).append(position)
        contents = pack_requests(job, request, self._stamp, self._hosted)
        deadline = job.settings.federation.deadline
        # A list: Flower's deployment runtime fails on a generator.
        self.messages = [
            Message(content, node, request.kind, ttl=deadline, group_id=str(self._stamp.exchange))
            for node, content in contents.items()
        ]

    def collect(self, messages: Iterable[Message]) -> Replies:
        """Return the sound answers, or raise if there are too few."""
        # An error from the SuperLink names no node, only the message that it answers.
        replies = {message.metadata.reply_to_message_id: message for message in messages}
        batches = []
        for sent in self.messages:
            asked = [self._job.sites[at] for at in self._hosted[sent.metadata.dst_node_id]]
            batches.append(self._check(replies.get(sent.metadata.message_id), asked))
        self.traffic["bytes_up"] = sum(batch.nbytes for batch in batches)
        absent = {site: why for batch in batches for site, why in batch.rejected.items()}
        if absent:
            self._report(absent)
        return combine(batches, self._job.sites)

    def _sample(self) -> Sequence[int]:
        sites = len(self._job.sites)
        if self._request.attendance != "sample":
            return range(sites)
        count = max(1, round(self._job.settings.participation * sites))
        order = self._job.rng("sample", round=self._stamp.round).permutation(sites)
        return sorted(order[:count].tolist())

    def _check(self, reply: Message | None, asked: list[str]) -> Batch:
        if reply is None:
            fault = "no reply came within federation.deadline"
        elif reply.has_error():
            fault = failure(reply)
        else:
            batch, stamp = unpack_batch(reply.content)
            fault = batch_fault(batch, asked, self._request.own, self._request.sums)
            if stamp != self._stamp:
                fault = f"its node answered exchange {stamp.exchange}"
            if not fault:
                return batch
        return Batch(rejected=dict.fromkeys(asked, fault))

    def _report(self, absent: dict[str, str]) -> None:
        asked = sum(len(positions) for positions in self._hosted.values())
        everyone = self._request.attendance == "all"
        needed = asked if everyone else math.ceil(self._job.settings.federation.quorum * asked)
        first = min(absent)
        news = (
            f"In round {self._stamp.round} (exchange {self._stamp.exchange}), "
            f"{listing(sorted(absent), 4)} gave no usable answer. For {first!r}, {absent[first]}."
        )
        if asked - len(absent) >= needed:
            self._federation.warn(news)
            return
        rule = "This exchange" if everyone else "federation.quorum"
        raise FedkinError(
            f"{news} {rule} needs {needed} of {asked} sites. Bring them back, then run again "
            f"with resume=true out={self._job.settings.out}"
        )


def failure(reply: Message) -> str:
    """Say why a node failed. The reason can be a whole traceback, which ends in the cause."""
    lines = (reply.error.reason or "").strip().splitlines() or [f"error {reply.error.code}"]
    return f"its node failed ({lines[-1][-300:]})"

"""The server's side of an exchange: whom to ask, and which answers to believe."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace

from flwr.app import Message
from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError, listing
from strategies.engine import fixed_point
from strategies.engine.delivery import deliver, fault_of
from strategies.engine.fixed_point import MASKED
from strategies.engine.journal import Journal
from strategies.engine.orders import Stamp
from strategies.engine.plans import Phase, Replies, State
from strategies.engine.replies import Batch, batch_fault, combine
from strategies.engine.wire import folded, pack_requests, unpack_batch
from strategies.settings import Settings


class AbsenceError(FedkinError):
    """Too few sites answered an exchange."""


class DepartureError(AbsenceError):
    """An exchange cannot do without the sites that have left. It is raised before sending."""


def may_go_on_without(settings: Settings) -> bool:
    """Say whether a run with these settings may resume without some of its sites.

    Two secure sums that differ by a site give its part away, and new noise costs budget.
    """
    return not (settings.privacy.secure or settings.privacy.private)


def letting_go(settings: Settings, left: int, sites: int) -> str:
    """Return the settings with which a run of so many `sites` resumes on those that are `left`."""
    words = f"federation.sites={left}"
    if left < math.ceil(settings.federation.quorum * sites):
        # The next thousandth below their share, so that the quorum is not rounded up by a site.
        words += f" federation.quorum={math.ceil(left / sites * 1000 - 1) / 1000}"
    return words


@dataclass(frozen=True)
class Federation:
    """What all the fits of one run share."""

    nodes: Mapping[str, int]
    """The node that hosts each site."""
    journal: Journal
    remote: bool = False
    """Whether a network lies between the server and the nodes."""
    digests: Mapping[str, str] = field(default_factory=dict)
    """Each table's hash at the roll call, for nodes whose file may change."""
    withholding: tuple[str, ...] = ()
    """The sites that send no summaries, for their owners' sake or their minimum's."""
    remedy: str = ""
    """What to do about absent sites, if it is not to resume once they are back."""
    muted: bool = False
    """Whether to drop warnings, as those of a cross-validation fit are about other models."""
    keys: Mapping[str, Json] = field(default_factory=dict)
    """For secure sums, what each site's node has announced."""
    departed: tuple[str, ...] = ()
    """The sites that a resumed run goes on without. They count as asked, and never answer."""
    least: int = 1
    rows_per_input: int = 0
    """These two are the owners' strictest limits. They apply to the totals of secure sums."""
    away: set[str] = field(default_factory=set)
    """The sites that gave no answer when last asked. No exchange waits for them to come online."""

    @property
    def allows_rules(self) -> bool:
        """Whether tree rules may be fitted: every node with a minimum has `rows-per-input = 0`."""
        return not self.rows_per_input

    def warn(self, *texts: str) -> None:
        """Tell the user now, and again in the result."""
        if not self.muted:
            for text in texts:
                self.journal.warn(text)


class Exchange:
    """A phase's next request, on its way out and back."""

    def __init__(self, federation: Federation, phase: Phase, state: State) -> None:
        self._federation, self.phase = federation, phase
        job, journal = phase.job, federation.journal
        self._settings = settings = job.settings
        request = phase.request(state).declared(job)
        cohort = {}
        if settings.privacy.secure:
            # Masks cancel only in the sum of all. Without one site, nothing can be read.
            request = replace(request, attendance="all")
            cohort = {site: federation.keys[site] for site in job.sites}
        self.request = request
        self._stamp = stamp = Stamp(journal.exchanges + 1, state.round + 1)
        sampled, asked = request.asked(job, stamp.round)
        share = 1 if request.attendance == "all" else settings.federation.quorum
        self._count, self._needed = len(asked), math.ceil(share * len(asked))
        if federation.departed:
            asked = asked[[job.sites[at] not in federation.departed for at in asked]]
            if len(asked) < max(self._needed, 1):
                raise DepartureError(f"{phase.name!r} needs {self._needed} of {self._count} sites")
        # A site that drops out has still been sent its request.
        self.traffic = {
            "bytes_down": request.nbytes(sampled if settings.federation.dropouts else asked)
        }
        hosted: dict[int, list[int]] = {}
        for position in asked.tolist():
            hosted.setdefault(federation.nodes[job.sites[position]], []).append(position)
        self._asked = {node: [job.sites[at] for at in some] for node, some in hosted.items()}
        contents = pack_requests(job, request, stamp, hosted, federation.digests, cohort)
        # A list: Flower's deployment runtime fails on a generator.
        self.messages = [
            Message(
                folded(content) if federation.remote else content,
                node,
                request.kind,
                ttl=settings.federation.deadline,
                group_id=str(stamp.exchange),
            )
            for node, content in contents.items()
        ]

    def deliver(self, grid: Grid) -> Iterable[Message]:
        """Send the messages, and return the replies that come by the deadline."""
        deadline = self._settings.federation.deadline
        if not self._federation.remote:
            return grid.send_and_receive(self.messages, timeout=deadline)
        # A search or a comparison may rest on any exchange with all sites, and so waits for a
        # node that restarts. A sample can do without it.
        everyone, away = self._count == len(self.phase.job.sites), self._federation.away
        awaited = {x for x, sites in self._asked.items() if everyone and away.isdisjoint(sites)}
        return deliver(grid, self.messages, self._asked, deadline, self._needed, awaited)

    def collect(self, messages: Iterable[Message], consequence: str = "") -> Replies:
        """Return the sound answers, or raise if there are too few.

        `consequence` ends the warning about any site that gave none.
        """
        # An error from the SuperLink names no node, only the message that it answers.
        replies = {message.metadata.reply_to_message_id: message for message in messages}
        sent = zip(self.messages, self._asked.values(), strict=True)
        batches = [self._check(replies.get(x.metadata.message_id), asked) for x, asked in sent]
        self.traffic["bytes_up"] = sum(batch.nbytes for batch in batches)
        if away := self._federation.away:
            away.difference_update(*(batch.sites for batch in batches))
        if absent := {site: why for batch in batches for site, why in batch.rejected.items()}:
            away.update(absent)
            self._report_absent(absent, consequence)
        if self._settings.privacy.secure:
            masked = [batch.sums.pop(MASKED) for batch in batches]
            batches[0].sums = fixed_point.decode(masked, self.request.sums)
        return combine(batches, self.phase.job.sites)

    def _check(self, reply: Message | None, asked: list[str]) -> Batch:
        """Return a node's answer or, if it is unusable, a batch that rejects all of its sites."""
        fault = fault_of(reply)
        if reply and not fault:
            try:
                batch, stamp = unpack_batch(reply.content)
                sums = self.request.sums
                if self._settings.privacy.secure:
                    sums = {MASKED: (fixed_point.length(sums),)}
                    if batch.sites and MASKED not in batch.sums:
                        raise KeyError(MASKED)
                fault = batch_fault(batch, asked, self.request.own, sums)
                if stamp != self._stamp:
                    fault = f"its node answered round {stamp.round} (exchange {stamp.exchange})"
            except (EOFError, KeyError, TypeError, ValueError):
                fault = "its reply is malformed"
        return Batch(rejected=dict.fromkeys(asked, fault)) if fault else batch

    def _report_absent(self, absent: dict[str, str], consequence: str) -> None:
        """Warn of the sites that gave no usable answer, or raise if too few are left."""
        federation, settings, first = self._federation, self._settings, min(absent)
        news = (
            f"In round {self._stamp.round} of {self.phase.name!r} (exchange "
            f"{self._stamp.exchange}), {listing(sorted(absent), 4)} gave no usable answer. "
            f"For {first!r}, {absent[first]}."
        )
        if sum(map(len, self._asked.values())) - len(absent) >= self._needed:
            federation.warn(f"{news} {consequence}".strip())
            return
        rule = "This exchange" if self.request.attendance == "all" else "federation.quorum"
        remedy = f"Bring them back, then run again with resume=true out={settings.out}"
        sites = len(federation.digests)
        left = sites - len(federation.departed) - len(absent)
        if federation.remote and may_go_on_without(settings) and left > 0:
            remedy += f"\nTo go on without them, add {letting_go(settings, left, sites)}."
        raise AbsenceError(
            f"{news} {rule} needs {self._needed} of {self._count} sites. "
            f"{federation.remedy or remedy}"
        )

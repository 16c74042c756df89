"""The roll call: which sites take part, and on which nodes. A resumed run repeats it."""

import time
from collections import Counter
from dataclasses import dataclass, field
from typing import NamedTuple

from flwr.app import Message
from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import FedkinError, listing
from data.schema.profiles import Profile
from strategies.engine import wire
from strategies.engine.delivery import LOST, OFFLINE, deliver, fault_of, in_background
from strategies.engine.federation import letting_go, may_go_on_without
from strategies.engine.waiting import Wait
from strategies.settings import Settings

_POLL_SECONDS = 0.2
_REMOTE_POLL_SECONDS = 1.0
_DAY = 86_400


@dataclass
class Roster:
    nodes: dict[str, int] = field(default_factory=dict)
    profiles: dict[str, Profile] = field(default_factory=dict)
    """In name order."""
    declined: dict[str, str] = field(default_factory=dict)
    """The sites below their node's minimum, with the reason."""
    emptied: dict[str, dict[str, int]] = field(default_factory=dict)
    """Those of them at which no row meets `data.where`, with their `Survey.excluded`."""
    silent: dict[str, str] = field(default_factory=dict)
    """The registered sites that were asked and did not answer, with the reason."""
    withholding: list[str] = field(default_factory=list)
    """The sites whose owners forbid summaries."""
    exposed: dict[str, str] = field(default_factory=dict)
    """The sites whose own summaries would describe too few people, with the reason."""
    small: list[str] = field(default_factory=list)
    """Under secure sums, those with too few rows to hide another's part."""
    limits: Counter[str] = field(default_factory=Counter)
    """The largest `minimum`, `rows_per_input` and `fewest_sites` of any node."""
    corrected: dict[str, list[str]] = field(default_factory=dict)
    """The kinds of correction that each site's owner makes, such as `units`."""
    unread: list[str] = field(default_factory=list)
    """The files beside the sites' that hold no table."""
    remote: bool = False
    demanding: list[str] = field(default_factory=list)
    """The sites whose owners demand secure sums, if the run did not ask for them."""
    keys: dict[str, Json] = field(default_factory=dict)
    """For secure sums, what each site's node has announced."""
    departed: list[str] = field(default_factory=list)
    """The sites that a resumed run goes on without. Their profiles are the checkpoint's."""


class Earlier(NamedTuple):
    """The sites of a run that resumes, and how many of them must answer."""

    sites: set[str]
    needed: int


def online(grid: Grid, seconds: float) -> tuple[dict[int, str], bool]:
    """Return the nodes that are up, with any names of their keys, and whether they are remote."""
    try:
        nodes = in_background(lambda: list(grid.get_nodes())).result(seconds)
    except TimeoutError:
        raise FedkinError(
            "The SuperLink did not answer within federation.deadline. Start it again."
        ) from None
    # A node in the server's own process keeps no heartbeat.
    remote = any(0 < node.heartbeat_interval < _DAY for node in nodes)
    names = {node.node_id: node.name for node in nodes}
    if len(named := list(filter(None, names.values()))) > len(set(named)):
        twice = next(name for name in named if named.count(name) > 1)
        raise FedkinError(
            f"Two nodes are registered as the site {twice!r}. Unregister one with "
            "`flwr supernode unregister`."
        )
    return names, remote


class RollCall:
    """Asks nodes as they appear: Flower starts the server while they are still registering."""

    def __init__(self, grid: Grid, settings: Settings, earlier: Earlier, more: Json) -> None:
        """Prepare the call. Of the registered sites, a resumed run asks only its `earlier` ones."""
        self._header = {"settings": settings.flat()} | more
        self._grid = grid
        self._settings = settings
        self._earlier, self._needed = earlier
        self._roster = Roster()
        self._answered: set[int] = set()
        self._dealt_over = 0
        """The number of nodes, if the sites are dealt out."""
        self._registered = False

    def call(self) -> Roster:
        """Ask until enough sites have answered, or fail at the deadline."""
        deadline = self._settings.federation.deadline
        wait = Wait(deadline)
        while not (self._roster.demanding or self._complete()):
            if (seconds := wait.left) <= 0 or 0 < self._dealt_over <= len(self._answered):
                raise FedkinError(self._shortfall())
            if self._ask(*online(self._grid, deadline), seconds):
                continue
            if self._roster.remote or not self._answered:
                wait.remind(self._lacking(), self._way_out())
            time.sleep(_REMOTE_POLL_SECONDS if self._roster.remote else _POLL_SECONDS)
        self._roster.profiles = dict(sorted(self._roster.profiles.items()))
        return self._roster

    def _complete(self) -> bool:
        wanted = self._settings.federation.sites
        if self._registered and self._earlier:
            return len(self._earlier & self._roster.nodes.keys()) >= self._needed
        if wanted == "auto":
            return len(self._answered) >= max(self._dealt_over, 1)
        return len(self._roster.nodes) >= wanted

    def _lacking(self) -> str:
        if self._earlier:
            return listing(sorted(self._earlier - self._roster.nodes.keys()), 4)
        silent = listing(sorted(self._roster.silent), 4)
        return f"more sites, such as {silent}" if silent else "more sites"

    def _way_out(self) -> str:
        """Say how to go on with the sites that have answered, if that is possible."""
        if not (left := len(self._roster.nodes)) or not self._registered:
            return ""
        if not self._earlier:
            return f"To go on with those that are here, set federation.sites={left}."
        if not may_go_on_without(self._settings):
            return "A run with secure sums or noise needs all of its sites."
        words = letting_go(self._settings, left, len(self._earlier))
        return f"To go on with those that are here, set {words}."

    def _shortfall(self) -> str:
        """Say which sites are lacking at the deadline."""
        sites = sorted(self._roster.nodes)
        if self._registered:
            return (
                f"The roll call was answered by {listing(sites, 4) or 'no site'}, and the run "
                f"needs {self._lacking()}. Start their nodes. {self._way_out()}"
            ).strip()
        return (
            f"Only {len(sites)} sites, on {len(self._answered)} of {self._dealt_over or 'the'} "
            "nodes, answered the roll call. Check the nodes, federation.sites and "
            "federation.deadline."
        )

    def _ask(self, names: dict[int, str], remote: bool, seconds: float) -> bool:
        """Ask the nodes that have not answered, and say whether any did."""
        self._roster.remote |= remote
        self._registered |= any(names.values())
        new = {node: name for node, name in sorted(names.items()) if node not in self._answered}
        if self._registered and self._earlier:
            new = {node: name for node, name in new.items() if name in self._earlier}
        if not new:
            return False
        content = wire.pack(self._header)
        messages = [Message(content, node, wire.ROLL_CALL, ttl=seconds) for node in new]
        if remote:
            hosted = {node: [name or f"node {node}"] for node, name in new.items()}
            replies = deliver(self._grid, messages, hosted, seconds, needed=0)
        else:
            replies = list(self._grid.send_and_receive(messages, timeout=seconds))
        answers = {reply.metadata.reply_to_message_id: reply for reply in replies}
        for sent, (node, name) in zip(messages, new.items(), strict=True):
            self._take(node, name, answers.get(sent.metadata.message_id))
        return bool(new.keys() & self._answered)

    def _take(self, node: int, name: str, reply: Message | None) -> None:
        """Check one node's reply, and enter its sites in the roster."""
        roster, who = self._roster, f"the node of {name!r}" if name else "a node"
        if reply is None or (reply.has_error() and reply.error.code in (*LOST, OFFLINE)):
            if name:
                roster.silent[name] = fault_of(reply)
            return
        if reply.has_error():
            raise FedkinError(f"The roll call failed at {who}: {fault_of(reply)}. See its log.")
        header = wire.read_header(reply.content)
        if "demands" in header:
            roster.demanding.append(header["demands"])
            self._answered.add(node)
            return
        sites = [*header["profiles"], *header["declined"]]
        if self._registered and sites != [name]:
            registered = f"is registered as {name!r}" if name else "is registered under no name"
            raise FedkinError(
                f"A node whose key {registered} claims to be {listing(sites, 4) or 'no site'}. "
                "Correct `site` in that node's config, or register its key under the right name."
            )
        for site in sites:
            if roster.nodes.setdefault(site, node) != node:
                raise FedkinError(
                    f"Two nodes claim the site {site!r}. Give each node its own `site`; or its "
                    "own partition-id, and all the same num-partitions."
                )
        self._answered.add(node)
        self._dealt_over = max(self._dealt_over, header["nodes"])
        roster.silent.pop(name, None)
        roster.declined |= header["declined"]
        roster.exposed |= header["exposed"]
        roster.small += header["small"]
        roster.limits |= Counter(
            {x: header[x] for x in ("minimum", "rows_per_input", "fewest_sites")}
        )
        roster.emptied |= header["emptied"]
        if "keys" in header:
            roster.keys |= dict.fromkeys(header["profiles"], header["keys"])
        if "corrected" in header:
            roster.corrected |= dict.fromkeys(sites, header["corrected"])
        roster.unread += header["unread"]
        if not header["summaries"]:
            roster.withholding += header["profiles"]
        roster.profiles |= {k: Profile.model_validate(v) for k, v in header["profiles"].items()}

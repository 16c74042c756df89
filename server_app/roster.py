"""The roll call: which sites take part, and on which nodes. A resumed run repeats it."""

import time
from dataclasses import dataclass

from flwr.app import Message
from flwr.serverapp import Grid

from data.errors import FedkinError
from data.profiles import Profile
from strategies import wire
from strategies.federation import failure
from strategies.settings import Settings

_POLL_SECONDS = 0.2


@dataclass(frozen=True)
class Roster:
    nodes: dict[str, int]
    profiles: dict[str, Profile]
    """In name order."""
    unread: list[str]
    """The files beside the sites' that hold no table."""


def call_roll(grid: Grid, settings: Settings) -> Roster:
    """Ask nodes as they appear: Flower starts the server while they are still registering."""
    end = time.monotonic() + settings.federation.deadline
    wanted = settings.federation.sites
    nodes: dict[str, int] = {}
    profiles: dict[str, Profile] = {}
    answered: set[int] = set()
    unread: list[str] = []
    expected = 1
    while len(answered) < expected if wanted == "auto" else len(nodes) < wanted:
        if (seconds := end - time.monotonic()) <= 0 or len(answered) >= expected:
            raise FedkinError(
                f"Only {len(nodes)} sites, on {len(answered)} of {expected} nodes, answered the "
                "roll call. Check the nodes, federation.sites and federation.deadline."
            )
        new = sorted(set(grid.get_node_ids()) - answered)
        if not new:
            time.sleep(_POLL_SECONDS)
            continue
        content = wire.pack({"settings": settings.flat()})
        messages = [Message(content, node, wire.ROLL_CALL) for node in new]
        replies = grid.send_and_receive(messages, timeout=seconds)
        for reply in replies:
            if reply.has_error():
                raise FedkinError(f"The roll call failed: {failure(reply)}. See that node's log.")
            header, node = wire.read_header(reply.content), reply.metadata.src_node_id
            answered.add(node)
            unread += header["unread"]
            expected = max(expected, header["nodes"])
            for site, profile in header["profiles"].items():
                if nodes.setdefault(site, node) != node:
                    raise FedkinError(
                        f"Two nodes host the site {site!r}. Give each node its own partition-id, "
                        "and all the same num-partitions."
                    )
                profiles[site] = Profile.model_validate(profile)
    return Roster(nodes, dict(sorted(profiles.items())), unread)

"""The one way out of a node. Whatever it sends passes through `reply`.

A request is parsed, held to the owner's limits, and run. Its answer is held to what its step
declares, masked or given noise as the run demands, and logged.
"""

import json
import re
import sys
import traceback
from collections.abc import Callable
from dataclasses import dataclass

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from base.errors import FedkinError
from client_app import admission, roll_call, running
from client_app.hosting import Host, host
from client_app.owner import Owner
from client_app.privacy import log, summing
from client_app.privacy.releasing import release
from strategies.engine import wire
from strategies.engine.fixed_point import MASKED
from strategies.engine.orders import Order, RollCall
from strategies.engine.replies import Batch
from strategies.settings import Settings


def reply(
    message: Message,
    context: Context,
    at_hand: Host | None = None,
    who: str = "the coordinator",
    lasting: bool = False,
    tell: Callable[[str], None] | None = None,
) -> Message:
    """Answer the roll call or a step, for the sites that the owner names or those `at_hand`.

    A `lasting` process gets the next message too, and so keeps nothing on disk for it. `tell`
    learns what was asked before the work begins.
    """
    try:
        visit = _Visit(Owner.read(context.node_config), context, at_hand, lasting, tell)
        content = wire.pack({"error": "the node failed"})
        try:
            content = visit.answer(message)
        finally:
            if visit.owner.state:
                log.write(visit.owner, context.run_id, who, visit.asked, visit.outcome(content))
    except FedkinError as error:  # as a reply: Flower would log an exception's traceback
        content = wire.pack({"error": str(error)})
    return Message(wire.as_reply(content, message.content), reply_to=message)


@dataclass
class _Visit:
    """One message at a node."""

    owner: Owner
    context: Context
    held: Host | None
    lasting: bool
    tell: Callable[[str], None] | None
    asked: str = "something that the node cannot parse"
    """For the owner's log."""
    failure: str = ""
    """For the owner's log: why noise left in place of the site's part in a secure sum."""
    settings: Settings | None = None

    def answer(self, message: Message) -> RecordDict:
        try:
            if message.metadata.message_type == wire.ROLL_CALL:
                return self._roll_call(wire.unpack_roll_call(message.content))
            return self._step(wire.unpack_request(message.content, bool(self.owner.site)))
        except FedkinError as error:
            return wire.pack({"error": self._for_the_server(error)})
        except Exception:
            if not self._protected:
                raise
            traceback.print_exc()  # its text may quote a row
            return wire.pack({"error": f"The node of {self.owner.site!r} failed. See its log."})

    def outcome(self, content: RecordDict) -> str:
        if self.failure:
            return f"noise left in place of the site's part, as {self.failure}"
        header = json.loads(text := str(content.config_records["header"]["json"]))
        refusals = [header.get("error"), *header.get("declined", {}).values()]
        if why := next(filter(None, [*refusals, *header.get("rejected", {}).values()]), None):
            return f"refused, {why}"
        arrays = {k: x for record in content.array_records.values() for k, x in record.items()}
        said = [f"{len(text) + sum(len(x.data) for x in arrays.values()):,} bytes left"]
        if arrays and self.settings and self.settings.privacy.private:
            said.append("with noise")
        if MASKED in arrays:
            said.append("masked")
        return ", ".join(said)

    @property
    def _protected(self) -> bool:
        """Whether the node holds its own data, in a private run or under secure sums."""
        privacy = self.settings and self.settings.privacy
        return bool(self.owner.site and privacy and (privacy.private or privacy.secure))

    def _open(self, settings: Settings) -> Host:
        if self.tell:
            self.tell(self.asked)
        return self.held or host(self.context, settings, self.owner, self.lasting)

    def _roll_call(self, call: RollCall) -> RecordDict:
        self.settings, self.asked = call.settings, "the roll call"
        note = roll_call.answer(self._open(call.settings), call, self.owner, self.context)
        columns = [x for own in note["profiles"].values() for x in own["looks"] | own["shapes"]]
        columns += [name for names in call.settings.data.roles.values() for name in names]
        self.asked = log.described(["the roll call"], columns)
        running.check_note(roll_call.ROLL_CALL, note)
        return wire.pack(note)

    def _step(self, order: Order) -> RecordDict:
        job, owner = order.job, self.owner
        self.settings, privacy = job.settings, job.settings.privacy
        if owner.state:
            steps = [call.request.step.name for call in order.call.steps()]
            self.asked = log.described(steps, running.columns_of(order.call))
        admission.admit(order, owner)
        held = self._open(job.settings)
        try:
            held.confirm({} if privacy.private else order.digests)
        except FedkinError as error:  # a file that is away for now is no worse than a node that is
            why = f"its data is not as at the roll call ({self._for_the_server(error)})"
            return wire.pack_batch(Batch(rejected=dict.fromkeys(job.sites, why)), order.stamp)
        if privacy.secure:
            batch, self.failure = summing.masked_part(held, order, owner, self.context)
        elif privacy.private:
            batch = release(held, order, owner, self.context)
        else:
            batch = running.run(order.call, running.sites_for(held, order.call, owner))
        return wire.pack_batch(batch, order.stamp)

    def _for_the_server(self, error: FedkinError) -> str:
        """Word an error without the cell that it quotes, wherever a limit applies."""
        settings = self.settings
        limited = settings and (settings.privacy.private or settings.federation.min_rows > 1)
        if not (self.owner.least > 1 or limited or self._protected):
            return str(error)
        print(f"Error: {error}", file=sys.stderr)  # the node's own log may show the cell
        if self._protected:  # a line's number tells of the count of rows
            return re.sub(r"\bline \d+", "a line", error.discreet)
        return error.discreet


app = ClientApp()
for register in app.query(wire.ROLL_CALL.removeprefix("query.")), app.train(), app.evaluate():
    register(reply)

"""The one way out of a node. Whatever it sends passes through `reply`.

Here an answer is held to what its step declares, and to the owner's limits: the minimum of rows,
secure sums and differential privacy. Here too it is logged.
"""

import json
import sys
import traceback
from collections.abc import Iterable, Iterator, Sequence
from contextlib import nullcontext
from dataclasses import dataclass, field
from functools import partial

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from base.arrays import Json
from base.errors import FedkinError
from client_app import minimum, roll_call
from client_app.hosting import Host, host
from client_app.owner import Owner
from client_app.privacy import log
from client_app.privacy.releasing import release
from data.sites import Site
from strategies.engine import Job, Part, Request, wire
from strategies.engine.fixed_point import MASKED
from strategies.engine.lanes import LANE_ROUND, LANES, run_lanes
from strategies.engine.outputs import Outputs
from strategies.engine.parallel import threads_for
from strategies.engine.replies import Batch, gather
from strategies.engine.stacked import StackedParts
from strategies.privacy.survey import as_sums
from strategies.settings import Settings
from strategies.shared.column_survey import embed, summarise

#: The fields that an owner can forbid, in any step and lane.
_SUMMARIES = {"hessian", "total_hessian", "histograms", "score_covariance"}
_GRAM = "privacy.products"


def reply(
    message: Message,
    context: Context,
    at_hand: Host | None = None,
    who: str = "the coordinator",
    lasting: bool = False,
) -> Message:
    """Answer the roll call or a step, for the sites that the owner names or those `at_hand`.

    A `lasting` process gets the next message too, and so keeps nothing on disk for it.
    """
    try:
        visit = _Visit(Owner.read(context.node_config), context, at_hand, lasting)
        content = wire.pack({"error": "the node failed"})
        try:
            content = visit.answer(message)
        finally:
            if visit.owner.state:
                asked = log.described(wire.read_header(message.content), visit.columns)
                log.write(visit.owner, context.run_id, who, asked, visit.outcome(content))
    except FedkinError as error:  # as a reply: Flower would log an exception's traceback
        content = wire.pack({"error": str(error)})
    content = wire.folded(content) if wire.is_folded(message.content) else content
    return Message(content, reply_to=message)


@dataclass
class _Visit:
    """One message at a node."""

    owner: Owner
    context: Context
    held: Host | None
    lasting: bool
    columns: list[str] = field(default_factory=list)
    """Those that the message is about."""
    discreet: bool = False
    private: bool = False

    def answer(self, message: Message) -> RecordDict:
        self.discreet = self.owner.least > 1
        try:
            if message.metadata.message_type == wire.ROLL_CALL:
                return self._roll_call(wire.read_header(message.content))
            return self._step(wire.unpack_request(message.content, bool(self.owner.site)))
        except FedkinError as error:
            return wire.pack({"error": self._for_the_server(error)})
        except Exception:
            if not (self.private and self.owner.site):
                raise
            traceback.print_exc()  # its text may quote a row
            return wire.pack({"error": f"The node of {self.owner.site!r} failed. See its log."})

    def outcome(self, content: RecordDict) -> str:
        header = json.loads(text := str(content.config_records["header"]["json"]))
        refusals = [header.get("error"), *header.get("declined", {}).values()]
        if why := next(filter(None, [*refusals, *header.get("rejected", {}).values()]), None):
            return f"refused, {why}"
        arrays = [x for record in content.array_records.values() for x in record.items()]
        ways = ["with noise"] * (self.private and bool(arrays)) + [
            k for k, _ in arrays if k == MASKED
        ]
        return ", ".join([f"{len(text) + sum(len(x.data) for _, x in arrays):,} bytes left", *ways])

    def _open(self, settings: Settings) -> Host:
        self.private = settings.privacy.private
        self.discreet |= self.private or settings.federation.min_rows > 1
        return self.held or host(self.context, settings, self.owner, self.lasting)

    def _roll_call(self, header: Json) -> RecordDict:
        held = self._open(settings := Settings.load(header["settings"]))
        note = roll_call.answer(held, header, settings, self.owner, self.context)
        self.columns = [
            x for own in note["profiles"].values() for x in own["looks"] | own["shapes"]
        ]
        return wire.pack(_as_declared(roll_call.ROLL_CALL, Part(note=note)).note)

    def _step(self, order: wire.Order) -> RecordDict:
        job, request, stamp, digests, _ = order
        held, secure = self._open(job.settings), job.settings.privacy.secure
        self.columns = _columns(order) if self.owner.state else []
        _refuse_forbidden(order, self.owner)
        try:
            held.confirm({} if self.private else digests)
        except FedkinError as error:  # a file that is away for now is no worse than a node that is
            why = f"its data is not as at the roll call ({self._for_the_server(error)})"
            return wire.pack_batch(Batch(rejected=dict.fromkeys(job.sites, why)), stamp)
        if secure:
            masker = roll_call.masker(held, job.settings, self.owner, self.context)
            masker.admit(order)
        if self.private:
            _refuse_undeclared(job, request)
            batch = _gathered(order, release(held, order, self.owner, self.context))
        else:
            least = roll_call.least(self.owner, job.settings)
            sites = [minimum.admitted(site, job.settings.data) for site in held.sites(job, least)]
            if secure:
                _refuse_blanks(job, sites)
            # An encoder is heavy work even for few rows.
            with nullcontext() if request.step is embed else threads_for(request.step.name, sites):
                batch = _gathered(order, _run(stamp.round, job, sites, request))
        if secure:
            if any(map(_says_something, batch.notes)):
                raise FedkinError(_not_a_sum(request))
            # A site that is left out must not let the others' sum be read.
            batch.sums = {} if batch.rejected else {MASKED: masker.masked(order, batch.sums)}
            batch.nbytes = len(batch.sites) * sum(x.nbytes for x in batch.sums.values())
        return wire.pack_batch(batch, stamp)

    def _for_the_server(self, error: FedkinError) -> str:
        if self.discreet:
            print(f"Error: {error}", file=sys.stderr)  # the node's own log may show the cell
        return error.discreet if self.discreet else str(error)


def _refuse_forbidden(order: wire.Order, owner: Owner) -> None:
    request, settings = order.request, order.job.settings
    who = repr(owner.site) if owner.site else "a node"
    asked = {name.rpartition("/")[2] for name in (*request.own, *request.sums)}
    if not owner.summaries and (asked & _SUMMARIES or request.step.name == _GRAM):
        raise FedkinError(
            f"The owner of {who} forbids summaries, and the run asked for a Hessian or a "
            "histogram. Set summaries=false, and no gtv.solver=newton."
        )
    if why := roll_call.unwilling(owner, settings):
        raise FedkinError(f"{who} declines: {why}.")
    if owner.person and order.job.schema.split.person != owner.person:
        raise FedkinError(f"{who} declines: the run's schema does not name its owner's `person`.")
    if owner.sums == "secure" and not settings.privacy.secure:
        raise FedkinError(f"The owner of {who} demands secure sums. Set privacy.sums=secure.")
    if settings.privacy.secure and request.own:
        raise FedkinError(_not_a_sum(request))


def _not_a_sum(request: Request) -> str:
    return (
        f"The step {request.step.name.rpartition(':')[2]!r} sends a site's own reply, and with "
        "secure sums a node sends only sums. Choose another strategy."
    )


def _refuse_blanks(job: Job, sites: Sequence[Site]) -> None:
    """If all others could be told to leave a column out, its sum would be one site's."""
    for site in sites:
        absent = job.schema.absent.get(site.name, [])
        if job.held_out or site.table.renamed(absent).columns.keys() & absent:
            raise FedkinError(f"{site.name!r} was asked to leave out its rows or a column it has.")


def _says_something(note: object) -> bool:
    """Lanes have a list of notes."""
    return any(map(_says_something, note)) if isinstance(note, list) else note is not None


def _columns(order: wire.Order) -> list[str]:
    schema, roles = order.job.schema, order.job.settings.data.roles.values()
    names = [*order.request.options.get("kinds", ()), *(x.name for x in schema.features)]
    names += [order.request.options["feature"]["name"]] if order.request.step is embed else []
    split = schema.split.column, schema.split.order_by, schema.split.person
    names += [*schema.outcome_columns, *split, *(name for some in roles for name in some)]
    return [*dict.fromkeys(filter(None, names))]


def _gathered(order: wire.Order, parts: Iterable[Part]) -> Batch:
    sites, request = order.job.sites, order.request
    whole = parts.batch(sites, request.own) if isinstance(parts, StackedParts) else None
    return whole or gather(zip(sites, parts, strict=True), request.own, request.sums)


def _run(round: int, job: Job, sites: Sequence[Site], request: Request) -> Iterator[Part]:
    step, round = request.step, request.options.get(LANE_ROUND, round)
    if step is LANES:
        return run_lanes(job, sites, request, partial(_run, round))
    _refuse_undeclared(job, request)
    common = {**request.shared, **request.options, "round": round}
    parts = minimum.guarded(step, sites[0].least).function(job, sites, common, request.each)
    if step is summarise and request.sums:
        return (as_sums(part.note, request, job.settings.seed) for part in parts)
    if not step.outputs or (isinstance(parts, StackedParts) and parts.note is None):
        return parts
    return map(partial(_as_declared, step.outputs), parts)


def _refuse_undeclared(job: Job, request: Request) -> None:
    declared = request.declared(job)
    if declared.own != request.own or declared.sums != request.sums:  # `gather` holds parts to them
        raise FedkinError(
            f"A node was asked for other arrays than its step {request.step.name!r} declares. "
            "Run the same fedkin on the server and the nodes."
        )


def _as_declared(outputs: Outputs, part: Part) -> Part:
    if part.note is not None and (stray := next(outputs.strays(part.note), None)):
        raise FedkinError(f"A node withheld a note with {stray!r}, against its declaration.")
    return part


app = ClientApp()
for register in app.query(wire.ROLL_CALL.removeprefix("query.")), app.train(), app.evaluate():
    register(reply)

"""The one way out of a node. Whatever it sends passes through `reply`.

Here the node's minimum of rows applies, and an answer is held to what its step declares.
"""

import sys
from collections.abc import Iterator, Sequence
from functools import partial

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from base.arrays import Json
from base.errors import FedkinError, at_site
from client_app import minimum
from client_app.hosting import Host, host
from client_app.owner import Owner
from data.schema.profiles import profile
from data.sites import Site
from data.sources.discovery import passed_over
from data.sources.shipping import as_shipped
from strategies.engine import Job, Part, Request, wire
from strategies.engine.lanes import LANE_ROUND, LANES, run_lanes
from strategies.engine.outputs import Outputs
from strategies.engine.parallel import threads_for
from strategies.engine.replies import Batch, gather
from strategies.settings import Settings

ROLL_CALL = Outputs(
    note="""profiles.*.rows, profiles.*.looks.*, profiles.*.form, profiles.*.digest,
    profiles.*.timeline, profiles.*.place, profiles.*.ids.*,
    declined.*, summaries, nodes, unread""",
    reveals="""the site's name and row count, or that it is below its minimum and what that is; the
    name and kind of each column that may be a feature; the names of columns of ids, and whether
    these repeat; the file's format, encoding, header line or
    sheet's name; and a SHA-256 hash of the table, which confirms a guess of all of it. With
    `data.order-by`, up to 256 real values of that column, with row counts: it can be any column of
    numbers or dates with no gaps, such as dates of birth. With `data.coordinates`, the median of
    each of the two columns, which can be one person's home. In a simulation, the number of nodes
    and the names of files passed over. And whether its owner allows summaries.""",
)
#: The fields that an owner can forbid, in any step and lane.
_SUMMARIES = {"hessian", "total_hessian", "histograms", "score_covariance"}


def reply(message: Message, context: Context, at_hand: Host | None = None) -> Message:
    """Answer the roll call or a step, for the sites that the owner names or those `at_hand`."""
    least = 1
    try:
        owner = Owner.read(context.node_config)
        least = owner.least
        if message.metadata.message_type == wire.ROLL_CALL:
            settings = Settings.load(wire.read_header(message.content)["settings"])
            least = max(least, settings.federation.min_rows)
            note = _roll_call(host(context.run_id, settings, owner), settings, owner, least)
            content = wire.pack(_as_declared(ROLL_CALL, Part(note=note)).note)
        else:
            order = wire.unpack_request(message.content, bundled_only=bool(owner.site))
            least = max(least, order.job.settings.federation.min_rows)
            _refuse_forbidden(order.request, owner)
            held = at_hand or host(context.run_id, order.job.settings, owner)
            content = _answer(held, order, least)
    except FedkinError as error:  # as a reply: Flower would log an exception's traceback
        content = wire.pack({"error": _for_the_server(error, least)})
    return Message(content, reply_to=message)


def _roll_call(held: Host, settings: Settings, owner: Owner, least: int) -> Json:
    node, nodes = (0, 0) if owner.site else (owner.partition_id, owner.num_partitions)
    profiles, declined = {}, {}
    for name in held.names[node :: nodes or 1]:
        with at_site(name):
            if refusal := minimum.refusal(held.table(name), settings.data, least):
                declined[name] = refusal
            else:
                profiles[name] = profile(held.table(name), settings.data).model_dump()
    unread = [] if owner.site or node else passed_over(as_shipped(settings.data))
    note = {"nodes": nodes, "profiles": profiles, "declined": declined, "unread": unread}
    return note | {"summaries": owner.summaries}


def _refuse_forbidden(request: Request, owner: Owner) -> None:
    asked = {name.rpartition("/")[2] for name in (*request.own, *request.sums)}
    if asked & _SUMMARIES and not owner.summaries:
        raise FedkinError(
            f"The owner of {repr(owner.site) if owner.site else 'a node'} forbids summaries, and "
            "the run asked for a Hessian or a histogram. Set summaries=false, and no "
            "gtv.solver=newton."
        )


def _answer(held: Host, order: wire.Order, least: int) -> RecordDict:
    job, request, stamp, digests = order
    try:
        held.confirm(digests)
    except FedkinError as error:  # a file that is away for now is no worse than a node that is
        why = f"its data is not as at the roll call ({_for_the_server(error, least)})"
        return wire.pack_batch(Batch(rejected=dict.fromkeys(job.sites, why)), stamp)
    sites = [minimum.admitted(site, job.settings.data) for site in held.sites(job, least)]
    with threads_for(request.step.name, sites):
        parts = zip(job.sites, _run(stamp.round, job, sites, request), strict=True)
        return wire.pack_batch(gather(parts, request.own, request.sums), stamp)


def _run(round: int, job: Job, sites: Sequence[Site], request: Request) -> Iterator[Part]:
    step, round = request.step, request.options.get(LANE_ROUND, round)
    if step is LANES:
        return run_lanes(job, sites, request, partial(_run, round))
    declared = request.declared(job)
    if declared.own != request.own or declared.sums != request.sums:  # `gather` holds parts to them
        raise FedkinError(
            f"A node was asked for other arrays than its step {step.name!r} declares. "
            "Run the same fedkin on the server and the nodes."
        )
    common = {**request.shared, **request.options, "round": round}
    parts = minimum.guarded(step, sites[0].least).function(job, sites, common, request.each)
    return map(partial(_as_declared, step.outputs), parts) if step.outputs else parts


def _as_declared(outputs: Outputs, part: Part) -> Part:
    if part.note is not None and (stray := next(outputs.strays(part.note), None)):
        raise FedkinError(f"A node withheld a note with {stray!r}, against its declaration.")
    return part


def _for_the_server(error: FedkinError, least: int) -> str:
    if least > 1:
        print(f"Error: {error}", file=sys.stderr)  # the node's own log may show the cell
    return error.discreet if least > 1 else str(error)


app = ClientApp()
for register in app.query(wire.ROLL_CALL.removeprefix("query.")), app.train(), app.evaluate():
    register(reply)

"""What a node answers: the roll call, and any step."""

import sys
from collections.abc import Callable
from functools import wraps

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from base.errors import FedkinError, at_site
from client_app.hosting import host
from client_app.owner import Owner
from client_app.threads import threads_for
from data.schema.profiles import profile
from data.sources.discovery import passed_over
from data.sources.shipping import as_shipped
from strategies.engine import wire
from strategies.engine.replies import Batch, gather
from strategies.settings import Settings

app = ClientApp()


def _replying(
    handler: Callable[[RecordDict, int, Owner], RecordDict],
) -> Callable[[Message, Context], Message]:
    @wraps(handler)
    def reply(message: Message, context: Context) -> Message:
        owner = None
        try:
            owner = Owner.read(context.node_config)
            content = handler(message.content, context.run_id, owner)
        except FedkinError as error:
            content = wire.pack_error(_for_the_server(error, owner) if owner else error)
        return Message(content, reply_to=message)

    return reply


def _for_the_server(error: FedkinError, owner: Owner) -> FedkinError:
    if owner.least == 1:
        return error
    print(f"Error: {error}", file=sys.stderr)  # the node's own log may show the cell
    return error.without_cells()


@app.query(wire.ROLL_CALL.removeprefix("query."))
@_replying
def roll_call(content: RecordDict, run_id: int, owner: Owner) -> RecordDict:
    """Say which sites this node hosts, and what their tables look like."""
    settings = Settings.load(wire.read_header(content)["settings"])
    node, nodes = (0, 0) if owner.site else (owner.partition_id, owner.num_partitions)
    sites = host(run_id, settings.data, settings.seed, owner)
    profiles, declined = {}, {}
    for name in sites.names[node :: nodes or 1]:
        if refusal := sites.refusal(name):
            declined[name] = refusal
            continue
        with at_site(name):
            profiles[name] = profile(sites.table(name), settings.data).model_dump()
    unread = [] if owner.site or node else passed_over(as_shipped(settings.data))
    return wire.pack({"nodes": nodes, "profiles": profiles, "declined": declined, "unread": unread})


@_replying
def run_step(content: RecordDict, run_id: int, owner: Owner) -> RecordDict:
    job, request, stamp, digests = wire.unpack_request(content, bundled_only=bool(owner.site))
    held = host(run_id, job.settings.data, job.settings.seed, owner)
    try:
        held.confirm(digests)
    except FedkinError as error:  # a file that is away for now is no worse than a node that is
        why = f"its data is not as at the roll call ({_for_the_server(error, owner)})"
        return wire.pack_batch(Batch(rejected=dict.fromkeys(job.sites, why)), stamp)
    sites = held.sites(job)
    common = {**request.shared, **request.options, "round": stamp.round}
    with threads_for(request.step.name, sites):
        parts = request.step.function(job, sites, common, request.each)
        batch = gather(zip(job.sites, parts, strict=True), request.own, request.sums)
    return wire.pack_batch(batch, stamp)


app.train()(run_step)
app.evaluate()(run_step)

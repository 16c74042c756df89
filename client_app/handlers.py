"""What a node answers: the roll call, and any step."""

import sys
from collections.abc import Callable
from functools import wraps

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app.hosting import host
from client_app.owner import Owner
from client_app.threads import threads_for
from data.errors import FedkinError, at_site
from data.profiles import profile
from data.sources import passed_over
from strategies import wire
from strategies.replies import gather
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
            if owner and owner.least > 1:
                print(f"Error: {error}", file=sys.stderr)  # the node's own log may show the cell
                error = error.without_cells()
            content = wire.pack_error(error)
        return Message(content, reply_to=message)

    return reply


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
    unread = [] if owner.site or node else passed_over(settings.data)
    return wire.pack({"nodes": nodes, "profiles": profiles, "declined": declined, "unread": unread})


@_replying
def run_step(content: RecordDict, run_id: int, owner: Owner) -> RecordDict:
    job, request, stamp = wire.unpack_request(content, bundled_only=bool(owner.site))
    sites = host(run_id, job.settings.data, job.settings.seed, owner).sites(job)
    common = {**request.shared, **request.options, "round": stamp.round}
    with threads_for(request.step.name, sites):
        parts = request.step.function(job, sites, common, request.each)
        batch = gather(zip(job.sites, parts, strict=True), request.own, request.sums)
    return wire.pack_batch(batch, stamp)


app.train()(run_step)
app.evaluate()(run_step)

"""What a node answers: the roll call, and any step."""

from collections.abc import Callable
from functools import wraps

from flwr.app import Context, Message, RecordDict
from flwr.clientapp import ClientApp

from client_app.hosting import host
from client_app.threads import threads_for
from data.errors import FedkinError, at_site
from data.profiles import profile
from data.sources import passed_over
from strategies import wire
from strategies.replies import gather
from strategies.settings import Settings

app = ClientApp()


def _replying(
    handler: Callable[[RecordDict, Context], RecordDict],
) -> Callable[[Message, Context], Message]:
    @wraps(handler)
    def reply(message: Message, context: Context) -> Message:
        try:
            content = handler(message.content, context)
        except FedkinError as error:
            content = wire.pack_error(error)
        return Message(content, reply_to=message)

    return reply


@app.query(wire.ROLL_CALL.removeprefix("query."))
@_replying
def roll_call(content: RecordDict, context: Context) -> RecordDict:
    """Say which sites this node hosts, and what their tables look like."""
    settings = Settings.load(wire.read_header(content)["settings"])
    node = int(context.node_config.get("partition-id", 0))
    nodes = int(context.node_config.get("num-partitions", 1))
    sites = host(context.run_id, settings.data, settings.seed)
    profiles = {}
    for name in sites.dealt(node, nodes):
        table = sites.table(name)
        with at_site(name):
            profiles[name] = profile(table, settings.data).model_dump()
    unread = passed_over(settings.data) if not node else []
    return wire.pack({"nodes": nodes, "profiles": profiles, "unread": unread})


@_replying
def run_step(content: RecordDict, context: Context) -> RecordDict:
    job, request, stamp = wire.unpack_request(content)
    sites = host(context.run_id, job.settings.data, job.settings.seed).sites(job.sites, job.schema)
    common = {**request.shared, **request.options, "round": stamp.round}
    with threads_for(request.step.name, sites):
        parts = request.step.function(job, sites, common, request.each)
        batch = gather(zip(job.sites, parts, strict=True), request.own, request.sums)
    return wire.pack_batch(batch, stamp)


app.train()(run_step)
app.evaluate()(run_step)

"""A node's answer to the roll call: its sites, and whether they take part."""

from flwr.app import Context

from base.arrays import Json
from base.errors import FedkinError, at_site
from base.plugins import Plugin
from client_app import admission, minimum
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy import budget, records
from client_app.privacy.masking import Masker
from data.checks.one_site import discreet
from data.profiling import header_of, profile
from data.schema.people import head_count, people_in
from data.schema.profiles import Profile
from data.schema.splits import Split, Use
from data.settings import DataSettings
from data.sources.discovery import passed_over
from data.sources.shipping import as_shipped
from data.tables.table import GIVEN_SPLIT, Table
from strategies.engine.orders import RollCall
from strategies.engine.outputs import Outputs
from strategies.shared.column_survey import labelled

ROLL_CALL = Outputs(
    note="""profiles.*.rows, profiles.*.looks.*, profiles.*.form, profiles.*.digest,
    profiles.*.timeline, profiles.*.place, profiles.*.ids.*, profiles.*.shapes.*,
    profiles.*.encoder, profiles.*.revision, profiles.*.suspicions.*, declined.*, emptied.*.*,
    profiles.*.codes.*, profiles.*.dated,
    summaries, nodes, unread, demands, keys.key, keys.signature""",
    reveals="""the site's name and row count, or that it declines and why; the name and kind of each
    column that may be a feature; the names of columns of ids, and whether these repeat; the
    lowest and highest of a column's few codes, such as 1 and 2, among those that the minimum of
    rows hold; if no row meets `data.where`, how many each condition excluded; which
    columns may be misread and why, with the suspected codes, limits or labels only where there is
    no minimum; the file's format, encoding, header line or sheet's name; and a SHA-256 hash of the
    table, which confirms a guess of all of it. With `data.order-by`, up to 256 real values of that
    column, with row counts: it can be any column of numbers or dates with no gaps, such as dates of
    birth. With `data.coordinates`, the median of each of the two columns, which can be one person's
    home. With `data.encoder`, the hash and the revision of the model's files. In a simulation, the
    number of nodes and the names of files passed over. And whether its owner allows summaries, or
    demands secure sums. With secure sums, a key in place of the row count. In a private run,
    nothing of the file but which of the codebook's columns it has, and any array's shape, or
    the commonest shape in a column of lists.""",
)


_EMPTIED = "none of its rows meets data.where"


def answer(host: Host, call: RollCall, owner: Owner, context: Context) -> Json:
    settings = call.settings
    node, nodes = (0, 0) if owner.site else (owner.partition_id, owner.num_partitions)
    unread = [] if owner.site or node else passed_over(as_shipped(settings.data))
    note: Json = {"nodes": nodes, "profiles": {}, "declined": {}, "emptied": {}, "unread": unread}
    note["summaries"] = owner.summaries
    if owner.sums == "secure" and not settings.privacy.secure:
        return note | {"demands": owner.site or "a node"}
    for key, name in settings.plugins if owner.site else ():
        Plugin.read(name, key)  # one that is not approved shows now
    if not (why := admission.unwilling(owner, settings)):
        admission.admit_settings(owner, settings)
    if settings.privacy.private and not why:
        with records.opened(owner, context) as ledger:
            why = budget.refusal(ledger, owner, settings, call.study)
    for name in host.names[node :: nodes or 1]:
        with at_site(name):
            found = why or _described(host, name, call, owner)
        if isinstance(found, str):
            note["declined"][name] = found
            if found == _EMPTIED and not settings.privacy.secure:
                min_rows = minimum.least(owner, settings)
                note["emptied"][name] = minimum.exclusions(host.table(name), min_rows)
        else:
            note["profiles"][name] = found.model_dump()
    if settings.privacy.secure and note["profiles"]:
        note["keys"] = Masker(host, settings, owner, context).announcement()
    return note


def _described(host: Host, name: str, call: RollCall, owner: Owner) -> Profile | str:
    """Return the site's profile, or why it declines."""
    settings, table = call.settings, host.table(name)
    data, min_rows = settings.data, minimum.least(owner, settings)
    if settings.privacy.private:
        return header_of(table, call.columns, data)
    if any(table.excluded) and not len(table):
        return _EMPTIED
    if why := minimum.refusal(table, data, min_rows):
        return why
    if settings.privacy.secure and (data.order_by or data.coordinates):
        raise FedkinError("times and places are a site's own part. Unset them, or privacy.sums.")
    described = profile(table, data, min_rows)
    if min_rows > 1 or settings.privacy.secure:
        suspicions = {column: discreet(x) for column, x in described.suspicions.items()}
        described = described.model_copy(update={"suspicions": suspicions})
    if not settings.privacy.secure:
        return described
    why = _too_few_to_fit(table, data, min_rows, deployed=bool(owner.site))
    return why or described.model_copy(update={"rows": 0})


def _too_few_to_fit(table: Table, data: DataSettings, min_rows: int, deployed: bool) -> str:
    """Say why a site declines a secure run. It could not leave one later.

    The seed plays no part: who falls into the test rows would show the ids. A site with no rows to
    fit declines too if it is `deployed`, as it would hide no other site's part.
    """
    given = data.split_column or GIVEN_SPLIT in table.columns
    fitted = table.take(
        Split(column=data.split_column, person=data.person).uses("", table) != Use.TEST
    )
    people = people_in(fitted, data.person)
    count = head_count(people[labelled(fitted, data)] if data.target_column else people)
    if (count or deployed) and count - (0 if given else round(data.test * count)) < min_rows:
        return minimum.too_few(min_rows, "labelled people" if data.person else "labelled rows")
    return ""

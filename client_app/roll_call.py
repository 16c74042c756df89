"""A node's answer to the roll call: its sites, and whether they take part."""

from flwr.app import Context

from base.arrays import Json
from base.errors import FedkinError, at_site
from base.plugins import Plugin
from client_app import admission, minimum
from client_app.disclosure import Disclosure
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy import budget, records
from client_app.privacy.masking import Masker
from data.checks.one_site import discreet
from data.profiling import header_of, profile
from data.schema.encoding import Schema
from data.schema.people import head_count, people_in
from data.schema.profiles import Profile, kind_of
from data.schema.splits import Split, Use
from data.settings import DataSettings
from data.sites import Site
from data.sources.discovery import passed_over
from data.sources.shipping import as_shipped
from data.tables.table import GIVEN_SPLIT, Table
from strategies.engine.orders import RollCall
from strategies.engine.outputs import Outputs
from strategies.settings import Settings
from strategies.shared.column_survey import labelled

ROLL_CALL = Outputs(
    note="""profiles.*.rows, profiles.*.looks.*, profiles.*.form, profiles.*.digest,
    profiles.*.timeline, profiles.*.place, profiles.*.ids.*, profiles.*.shapes.*,
    profiles.*.encoder, profiles.*.revision, profiles.*.suspicions.*, declined.*, emptied.*.*,
    profiles.*.codes.*, profiles.*.dated,
    exposed.*, small, minimum, rows_per_input, fewest_sites, summaries, nodes, unread, demands,
    keys.key, keys.signature, keys.small, corrected""",
    reveals="""the site's name and row count, or that it declines and why; the name and kind of each
    column that may be a feature; the names of columns of ids, and whether these repeat; the lowest
    and highest of a column's few codes, such as 1 and 2, if the minimum of rows hold each of them,
    or that as many hold other numbers in the target;
    if no row meets `data.where`, how many each condition excluded; which columns may be misread and
    why, with the suspected codes, limits or labels only where there is no minimum; the file's
    format, encoding, header line or sheet's name; and a SHA-256 hash of the table, which confirms a
    guess of all of it. With `data.order-by`, up to 256 real values of that column, at least the
    minimum apart, with row counts: it can be any column of numbers or dates with no gaps, such as
    dates of birth. With `data.coordinates`, the median of the two columns, or their mean if fewer
    rows than the minimum share that. With `data.encoder`, the hash and the revision of the model's
    files. In a simulation, the number of nodes and the names of files passed over. The owner's
    limits on rows, sites and summaries, and whether the owner demands secure sums. Which kinds of
    correction the owner makes, such as `units`, without their columns or values. If the site's own
    replies would describe too few people, the columns that make it so, but no value or count. With
    secure sums, a key in place of the row count, and whether that is below the minimum. In a
    private run, nothing of the file but which of the codebook's columns it has, and any array's
    shape, or the commonest shape in a column of lists.""",
)


def answer(host: Host, call: RollCall, owner: Owner, context: Context) -> Json:
    settings = call.settings
    node, nodes = (0, 0) if owner.site else (owner.partition_id, owner.num_partitions)
    unread = [] if owner.site or node else passed_over(as_shipped(settings.data))
    note: Json = {"nodes": nodes, "profiles": {}, "declined": {}, "emptied": {}, "unread": unread}
    min_rows = minimum.least(owner, settings)
    note |= {"summaries": owner.summaries, "exposed": {}, "small": [], "minimum": min_rows}
    note["rows_per_input"] = minimum.rows_per_input(owner, settings) if min_rows > 1 else 0
    note["fewest_sites"] = owner.fewest_sites
    if owner.site and owner.corrections:
        note["corrected"] = [*owner.corrections]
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
            if declining := why or _enter(note, name, host.table(name), call, owner):
                note["declined"][name] = declining
    if settings.privacy.secure and note["profiles"]:
        small = bool(owner.site and note["small"])
        note["keys"] = Masker(host, settings, owner, context).announcement(small)
    return note


def _enter(note: Json, name: str, table: Table, call: RollCall, owner: Owner) -> str:
    """Enter the site's profile and what its replies would show, or say why it declines."""
    settings, min_rows = call.settings, note["minimum"]
    data, secure = settings.data, settings.privacy.secure
    if settings.privacy.private:
        note["profiles"][name] = header_of(table, call.columns, data).model_dump()
        return ""
    if any(table.excluded) and not len(table):
        if not secure:
            note["emptied"][name] = minimum.exclusions(table, min_rows)
        return "none of its rows meets data.where"
    tiny = minimum.refusal(table, data, min_rows)
    if tiny and not secure:
        note["exposed"][name] = tiny
        return tiny
    if secure and (data.order_by or data.coordinates):
        raise FedkinError("times and places are a site's own part. Unset them, or privacy.sums.")
    described = profile(table, data, min_rows)
    fields = described.model_dump()
    if min_rows > 1 or secure:
        suspicions = {column: discreet(x) for column, x in described.suspicions.items()}
        fields = described.model_copy(update={"suspicions": suspicions}).model_dump()
    if secure:
        # The hash of a few rows could be found by trying all that they might be.
        fields |= {"rows": 0, "digest": "" if tiny else described.digest}
        if _has_few_to_fit(table, data, min_rows):
            note["small"].append(name)
    elif min_rows > 1:
        disclosure = disclosure_of(name, table, described, settings, owner)
        if why := disclosure.of_run(call.products):
            note["exposed"][name] = why
    note["profiles"][name] = fields
    return ""


def disclosure_of(
    name: str, table: Table, described: Profile, settings: Settings, owner: Owner
) -> Disclosure:
    """Return a site's groups before the agreement, with its columns as they look at the site."""
    data = settings.data
    unused = {*data.ignore, *(x for x, look in described.looks.items() if look == "empty")}
    unused |= described.ids.keys() - {*data.features, *data.categories}
    kinds = {x: kind_of(x, [described], data, False) for x in described.looks if x not in unused}
    if data.encoder:
        kinds = {k: "embedding" if x in ("text", "image") else x for k, x in kinds.items()}
    task = "clustering" if settings.strategy == "fmtc" else settings.task
    task = "count" if data.exposure else "regression" if data.transform else task
    schema = Schema(split=Split.of(data, settings.seed))
    site = Site(
        name, table, schema, minimum.least(owner, settings), minimum.rows_per_input(owner, settings)
    )
    return Disclosure(site, kinds, task, settings)


def _has_few_to_fit(table: Table, data: DataSettings, min_rows: int) -> bool:
    """Whether a site has too few rows to hide another's part in a secure sum.

    The seed plays no part: who falls into the test rows would show the ids.
    """
    given = data.split_column or GIVEN_SPLIT in table.columns
    fitted = table.take(
        Split(column=data.split_column, person=data.person).uses("", table) != Use.TEST
    )
    people = people_in(fitted, data.person)
    count = head_count(people[labelled(fitted, data)] if data.target_column else people)
    return count - (0 if given else round(data.test * count)) < min_rows

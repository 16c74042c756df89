"""Whether an owner's limits allow a run, and a parsed request. No row has a say in that."""

from collections.abc import Iterator

from base.errors import FedkinError
from client_app.owner import Owner
from data.corrections import Corrections
from data.reading import FileSettings, file_and_value
from data.schema.columns import Sites
from data.schema.products import Product
from data.schema.splits import Split
from data.schema.targets import Classes, Clusters, Quantity
from data.settings import DataSettings
from data.sites import Site
from data.tables.labels import loose_key
from strategies.engine import Job, Request
from strategies.engine.orders import Call, Order
from strategies.privacy.site import CONTRIBUTIONS
from strategies.settings import Settings

#: The fields that an owner can forbid, in any step and lane.
_SUMMARIES = {"hessian", "total_hessian", "histograms", "score_covariance", "covariance"}
_SUMMARIES |= {"errors", "time_information", "row_spaces", "sketched"}
_GRAM = "privacy.products"
#: The steps that a secure sum may be of, beside private releases. They treat all sites alike.
_SUMMED = {
    *("column_survey.summarise", "column_survey.embed"),
    *("summaries.summarise", "summaries.marginalise", "trees.tabulate", "mixed.validate"),
    *("effects.count_rows", "effects.measure_scores", "effects.marginalise"),
    *("column_survey.sum_inputs", "comparison.leave_folds_out", "comparison.contrast_at_home"),
    *("describe.tabulate", "describe.count_below", "describe.count_events"),
    *("summed.train", "summed.score", "summed.count_holders", "summed.count_groups"),
    *("summed.count_left_out", "describe.count_people"),
    *("summed.span_rows", "summed.count_exceptions", "summed.sketch_exceptions"),
    "summed.count_suspects",
}
#: In a secure sum, the smallest share of rows that a split may set apart, and the largest that it
#: may hold out. A smaller part could have rows at one site only. Rules of thumb.
_LEAST_SHARE, _MOST_HELD_OUT = 0.05, 0.8


def unwilling(owner: Owner, settings: Settings) -> str:
    """Say why the owner declines a run with these settings, if so."""
    if owner.epsilon is not None and not settings.privacy.private:
        return "its owner allows only private runs. Set privacy.epsilon and data.codebook"
    if owner.site and (name := settings.data.encoder) and name not in owner.encoders:
        return f"its owner has not allowed this encoder. They can add {name!r} to `encoders`"
    # A budget is for one kind of unit: under another, a row could change a whole group's part.
    if (owner.person or owner.epsilon is not None) and settings.data.person != owner.person:
        wanted = f"Set data.person={owner.person}" if owner.person else "Unset data.person"
        return (
            f"its owner's `person` is {repr(owner.person) if owner.person else 'unset'}. {wanted}"
        )
    return ""


def admit_settings(owner: Owner, settings: Settings) -> None:
    """Refuse settings with which a run could treat a node's own file unlike the other sites'."""
    privacy, data = settings.privacy, settings.data
    secure = privacy.secure or owner.sums == "secure"
    if not owner.site or not (secure or owner.epsilon is not None):
        return
    for key, entry, site, line in _readings_of_the_run(owner, data):
        whose = repr(site) if site else "each site"
        raise FedkinError(
            f"data.{key} has {entry!r}, but under secure sums or a budget only a site's owner says "
            f"how its file is read. Unset it, and have the owner of {whose} put this into "
            f"site.toml: {line}"
        )
    if not privacy.secure or privacy.private:
        return
    if settings.federation.min_rows > owner.least:
        raise FedkinError(
            "federation.min-rows could blank a column at all sites but the largest, so a secure "
            f"sum keeps the minimum of {owner.site!r}, {owner.least}. Unset it, or have the "
            "owners raise min-rows."
        )
    shares = data.validation, data.test
    if sum(shares) > _MOST_HELD_OUT or any(0 < share < _LEAST_SHARE for share in shares):
        raise FedkinError(
            "A small part of the rows could be one site's alone. With secure sums, set each of "
            f"data.validation and data.test to 0 or at least {_LEAST_SHARE}, and keep their sum at "
            f"{_MOST_HELD_OUT} or below."
        )


def _readings_of_the_run(owner: Owner, data: DataSettings) -> Iterator[tuple[str, str, str, str]]:
    """Yield each entry on reading that is not the owner's too: its setting, itself, any site that
    it is for, and the line that would make it that owner's.
    """
    for field in FileSettings.model_fields:
        for entry in getattr(data, field):
            site, value = file_and_value(entry)
            if site or value != owner.file_settings[field]:
                key = field.replace("_", "-")
                yield key, entry, site, f'{key} = "{value}"'
    for field in Corrections.model_fields:
        for entry in getattr(data, field):
            if entry not in getattr(owner, field):
                key, (site, rule) = field.replace("_", "-"), _site_and_rule(entry)
                yield key, entry, site, f'{key} = ["{rule}"]'


def _site_and_rule(entry: str) -> tuple[str, str]:
    """Split `SITE:COLUMN:RULE` for a message. In `start:00:00`, the colon is the value's."""
    parts = entry.partition("=")[0].split(":")
    if len(parts) < 3 or parts[1].isdecimal():
        return "", entry
    return parts[0], entry.partition(":")[2]


def admit(order: Order, owner: Owner) -> None:
    """Refuse a request that the owner's limits, or the run's own, do not allow."""
    job, who = order.job, repr(owner.site) if owner.site else "a node"
    if owner.site and job.sites != (owner.site,):
        raise FedkinError(f"The node of {who} was asked for another site.")
    if why := unwilling(owner, job.settings):
        raise FedkinError(f"{who} declines: {why}.")
    if owner.person and any(x.job.schema.split.person != owner.person for x in order.call.steps()):
        raise FedkinError(f"{who} declines: the run's schema does not name its owner's `person`.")
    if owner.sums == "secure" and not job.settings.privacy.secure:
        raise FedkinError(f"The owner of {who} demands secure sums. Set privacy.sums=secure.")
    admit_settings(owner, job.settings)
    for call in order.call.steps():
        if not owner.summaries and is_summary(call.request):
            raise FedkinError(
                f"The owner of {who} forbids summaries, and the run asked for a Hessian or a "
                "histogram. Set summaries=false, and neither gtv.solver=newton nor "
                "gtv.graph=kl."
            )
        if job.settings.privacy.secure:
            _admit_sum(call, owner)
    if job.settings.privacy.private:
        _admit_release(order)


def is_summary(request: Request) -> bool:
    return bool(_SUMMARIES & {*request.own, *request.sums}) or request.step.name == _GRAM


def _admit_sum(call: Call, owner: Owner) -> None:
    job, request, _, _ = call
    if request.own or not request.sums or request.step.name not in {*_SUMMED, *CONTRIBUTIONS}:
        raise FedkinError(
            f"The step {request.step.name.rpartition(':')[2]!r} sends a site's own reply, and with "
            "secure sums a node sends only sums. Choose another strategy."
        )
    # Without a target, a column that a site lacks is 0 there, which would tell the sites apart.
    zeros = job.schema.features and isinstance(job.schema.target, Clusters)
    if (
        job.joining
        or job.saved
        or job.held_out
        or job.schema.site_column
        or job.schema.wild
        or "probed" in request.options
        or (zeros and not job.settings.privacy.private)
    ):
        raise FedkinError("A secure sum must treat all of its sites alike, and this would not.")
    if owner.site and not job.settings.privacy.private:
        split = job.schema.split.model_copy(update={"fold": None})
        usual = Split.of(job.settings.data, job.settings.seed)
        if split not in (usual, usual.whole(split.complete)) or split.order_by:
            raise FedkinError(f"{owner.site!r} was asked for a split that is not the run's.")


def _admit_release(order: Order) -> None:
    job, request = order.job, order.request
    if request.step.name not in CONTRIBUTIONS or job.saved:
        raise FedkinError(
            f"The step {request.step.name!r} is not differentially private, and so a node refuses "
            "it in a private run."
        )
    schema, options, secure = job.schema, request.options, job.settings.privacy.secure
    if (
        schema.split.person != job.settings.data.person
        or (options["summed"], options["apart"]) != (secure, not secure)
        or schema.embeddings
        or schema.wild
        or any(isinstance(feature, Product | Sites) for feature in schema.features)
        or (isinstance(schema.target, Quantity) and schema.target.transform)
        or not isinstance(schema.target, Classes | Clusters | Quantity)
    ):
        raise FedkinError("A node was asked for a release that does not fit the run's settings.")
    names = {x.name for x in schema.features} | {schema.target.name, schema.split.column}
    names.add(schema.split.person)
    if secure and len({*map(loose_key, names)}) < len(names):
        raise FedkinError(
            "The run names a column in two spellings, which would tell the sites of a secure sum "
            "apart. Use one."
        )


def admit_columns(job: Job, names: list[str], site: Site) -> None:
    """Refuse to leave a column out of a secure sum. If all others did, it would be one site's."""
    own = {*map(loose_key, site.table.columns)}
    used = site.table.renamed(names).columns.keys() - job.schema.absent.get(site.name, [])
    if any(loose_key(name) in own and name not in used for name in names):
        raise FedkinError(f"{site.name!r} was asked to leave out a column it has.")

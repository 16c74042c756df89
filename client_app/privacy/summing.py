"""A node's answer to a request for a secure sum: masked numbers, and nothing else."""

import traceback
from typing import Any

from flwr.app import Context

from base.errors import FedkinError, at_site
from client_app import admission, minimum, running
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy.masking import Masker
from client_app.privacy.releasing import release
from data.schema.encoding import Schema
from data.schema.people import head_count
from data.schema.splits import Use
from data.sites import Site
from strategies.engine.fixed_point import MASKED
from strategies.engine.orders import Call, Order
from strategies.engine.replies import Batch
from strategies.shared.column_survey import count_classes, embed, summarise

#: They come before the schema is agreed.
_SURVEY = summarise, count_classes, embed


def masked_part(held: Host, order: Order, owner: Owner, context: Context) -> tuple[Batch, str]:
    """Return the node's masked part, and the cause if noise stands in its place.

    A coordinator can choose weights under which a step fails just if some row exceeds a bound.
    So where a node that holds its own data fails, it answers with noise, which looks like any
    other part. The sum then cannot be read, and nobody learns whose fault that was.
    """
    job, call = order.job, order.call
    masker = Masker(held, job.settings, owner, context)
    masker.admit(order)
    if job.settings.privacy.private:
        return _masked(release(held, order, owner, context), order, masker), ""
    for site in held.sites(job, minimum.least(owner, job.settings)):
        admission.admit_columns(job, running.features_of(call), site)
    if not owner.site:
        return _masked(running.run(call, running.sites_for(held, job, owner)), order, masker), ""
    batch = None
    if call.request.step in _SURVEY and job.schema == Schema(split=job.schema.split):
        batch = running.run(call, running.sites_for(held, job, owner))  # a bad cell is reported
    try:
        batch = batch or running.run(call, _with_rows(*running.sites_for(held, job, owner)))
        if batch.rejected:
            raise FedkinError(batch.rejected[owner.site])
        return _masked(batch, order, masker), ""
    except Exception as error:
        traceback.print_exc()
        noise = {MASKED: masker.noise(order)}
        batch = Batch([owner.site], {}, noise, [_no_note(call)], {}, noise[MASKED].nbytes)
        return batch, error.discreet if isinstance(error, FedkinError) else "its step failed"


def _masked(batch: Batch, order: Order, masker: Masker) -> Batch:
    """A site that is left out must not let the others' sum be read."""
    sums = {} if batch.rejected else {MASKED: masker.masked(order, batch.sums)}
    notes, nbytes = [_no_note(order.call)] * len(batch.sites), sum(x.nbytes for x in sums.values())
    return Batch(batch.sites, {}, sums, notes, batch.rejected, len(batch.sites) * nbytes)


def _no_note(call: Call) -> Any:
    """Return a note that says nothing, in the shape of the request's lanes."""
    return [*map(_no_note, call.lanes.values())] if call.lanes else None


def _with_rows(site: Site) -> list[Site]:
    """Refuse a schema that leaves the site too few rows to hide the others' parts with."""
    split = site.schema.split.model_copy(update={"fold": None})
    whole = site.under(site.schema.model_copy(update={"split": split}))
    with at_site(site.name):
        if head_count(site.people[whole.marked(Use.TRAIN, Use.VALIDATION)]) < site.least:
            raise FedkinError("the run's target leaves it fewer rows than its node's minimum.")
    return [site]

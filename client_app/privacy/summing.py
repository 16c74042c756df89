"""A node's answer to a request for a secure sum: masked numbers, and nothing else."""

import traceback
from dataclasses import replace
from typing import Any

import numpy as np
from flwr.app import Context

from base.errors import FedkinError, at_site
from client_app import admission, minimum, running
from client_app.hosting import Host
from client_app.owner import Owner
from client_app.privacy.masking import Masker
from client_app.privacy.releasing import release
from data.schema.columns import Date, Number
from data.schema.encoding import Schema
from data.schema.people import head_count
from data.schema.splits import Use
from data.sites import Site
from data.tables.table import Table
from strategies.engine.fixed_point import MASKED
from strategies.engine.orders import Call, Order
from strategies.engine.replies import Batch
from strategies.privacy.summed.counting import count_holders
from strategies.shared.column_survey import embed, summarise

#: They come before the schema is agreed.
_SURVEY = count_holders, summarise, embed


def masked_part(host: Host, order: Order, owner: Owner, context: Context) -> tuple[Batch, str]:
    """Return the node's masked part, and the cause if noise stands in its place.

    A coordinator can choose weights under which a step fails just if some row exceeds a bound.
    So where a node that holds its own data fails, it answers with noise, which looks like any
    other part. The sum then cannot be read, and nobody learns whose fault that was.
    """
    job, call = order.job, order.call
    masker = Masker(host, job.settings, owner, context)
    masker.admit(order)
    if job.settings.privacy.private:
        return _masked(release(host, order, owner, context), order, masker), ""
    limits = minimum.least(owner, job.settings), minimum.rows_per_input(owner, job.settings)
    for site in host.sites(job, *limits):
        admission.admit_columns(job, running.features_of(call), site)
    if not owner.site:
        return _masked(running.run(call, running.sites_for(host, call, owner)), order, masker), ""
    surveying = call.request.step in _SURVEY and job.schema == Schema(split=job.schema.split)
    if call.request.step is summarise:
        with at_site(owner.site):
            _refuse_bad_cells(host.table(owner.site), call)
    try:
        (site,) = running.sites_for(host, call, owner)
        # Nothing that an earlier request has left in a cache may change this site's part.
        site = replace(site, _cache={})
        if not (surveying or order.cohort[owner.site].small):
            _require_rows(site)
        batch = running.run(call, [site])
        if batch.rejected:
            raise FedkinError(batch.rejected[owner.site])
        return _masked(batch, order, masker), ""
    except Exception as error:
        traceback.print_exc()
        noise = {MASKED: masker.noise(order)}
        batch = Batch([owner.site], {}, noise, [_no_note(call)], {}, noise[MASKED].nbytes)
        return batch, error.discreet if isinstance(error, FedkinError) else "its step failed"


def _masked(batch: Batch, order: Order, masker: Masker) -> Batch:
    """Return the batch with its sums masked, and without its notes.

    A site that is left out must not let the others' sum be read.
    """
    sums = {} if batch.rejected else {MASKED: masker.masked(order, batch.sums)}
    notes, nbytes = [_no_note(order.call)] * len(batch.sites), sum(x.nbytes for x in sums.values())
    return Batch(batch.sites, {}, sums, notes, batch.rejected, len(batch.sites) * nbytes)


def _no_note(call: Call) -> Any:
    """Return a note that says nothing, in the shape of the request's lanes."""
    return [*map(_no_note, call.lanes.values())] if call.lanes else None


def _require_rows(site: Site) -> None:
    """Refuse a schema that leaves the site too few rows to hide the others' parts with."""
    split = site.schema.split.model_copy(update={"fold": None, "complete": False})
    whole = site.under(site.schema.model_copy(update={"split": split}))
    with at_site(site.name):
        if head_count(site.people[whole.marked(Use.TRAIN, Use.VALIDATION)]) < site.least:
            raise FedkinError("the run's target leaves it fewer rows than its node's minimum.")


def _refuse_bad_cells(table: Table, call: Call) -> None:
    """Report a column that has a word among its numbers or dates.

    It is all that the survey says by name. It depends on the file, and on no value of the run's.
    """
    data, options = call.job.settings.data, call.request.options
    table = table.renamed(options["kinds"])
    for name, kind in options["kinds"].items():
        if name in table.columns and kind in ("number", "date"):
            (Number if kind == "number" else Date).checked(table, name)
        elif name in table.columns:
            _ = table[name]  # which refuses a column that can be read in two ways
    if options["task"] in ("auto", "regression") and data.target and not data.positive:
        values, words = table.parsed(data.target)
        if words.sum() < np.isfinite(values).sum():
            Number.checked(table, data.target)

"""Running a request's steps on a node's sites, and holding the answers to their declarations."""

import math
from collections.abc import Iterator, Sequence
from contextlib import nullcontext
from typing import Any

from base.errors import FedkinError
from client_app import minimum
from client_app.admission import is_summary
from client_app.hosting import Host
from client_app.owner import Owner
from data.schema.targets import Clusters
from data.sites import Site
from models.linear.model import Linear
from strategies.engine import Part, Pick
from strategies.engine.lanes import joined
from strategies.engine.orders import Call
from strategies.engine.outputs import Outputs
from strategies.engine.parallel import in_threads, limit_blas, share_cores
from strategies.engine.replies import Batch, StackedParts, gather
from strategies.privacy.summed.counting import count_holders, count_left_out
from strategies.privacy.survey import as_sums
from strategies.shared.column_survey import embed, summarise


def sites_for(held: Host, call: Call, owner: Owner) -> list[Site]:
    """Return the call's sites as a step may see them, under the node's minimum."""
    job = call.job
    sites = held.sites(
        job, minimum.least(owner, job.settings), minimum.rows_per_input(owner, job.settings)
    )
    summaries = [x for x in call.steps() if is_summary(x.request)]
    of_rules = any(x.job.schema.rules or "histograms" in x.request.sums for x in summaries)
    for site in sites:
        if of_rules:
            minimum.admit_rules(site)
        if summaries and not job.settings.privacy.secure:
            minimum.admit_summaries(site, job.settings)
    return [minimum.admitted(site, job.settings) for site in sites]


def run(call: Call, sites: Sequence[Site]) -> Batch:
    names, request = call.job.sites, call.request
    weights = max(map(_linear_weights, call.steps()))
    workers, threads = share_cores(sites, weights)

    def part(at: int) -> list[Part]:
        return [*_parts(call, sites[at : at + 1], slice(at, at + 1))]

    # An encoder is heavy work even for few rows.
    with nullcontext() if request.step is embed else limit_blas(request.step.name, threads):
        parts = in_threads(part, range(len(sites)), workers) if workers > 1 else _parts(call, sites)
        whole = parts.batch(names, request.own) if isinstance(parts, StackedParts) else None
        return whole or gather(zip(names, parts, strict=True), request.own, request.sums)


def _linear_weights(call: Call) -> float:
    """Count the weights in a step of ours that needs only NumPy. For any other, return infinity."""
    step, job = call.request.step, call.job
    if step is summarise:
        return 0
    if not step.outputs or job.schema.embeddings or isinstance(job.schema.target, Clusters):
        return math.inf
    return job.model.size if isinstance(job.model, Linear) else math.inf


def _parts(call: Call, sites: Sequence[Site], some: slice = slice(None)) -> Iterator[Part]:
    """Yield the parts of these sites, which may be only `some` of the call's."""
    job, request, round, lanes = call
    if lanes:
        each = {}
        for number, lane in lanes.items():
            views = sites if lane.job is job else [site.under(lane.job.schema) for site in sites]
            if lane.job.schema.split != job.schema.split:  # it has other rows
                views = [minimum.admitted(view, job.settings) for view in views]
            each[number] = _parts(lane, views, some)
        return joined(each, len(sites))
    step, common = request.step, {**request.shared, **request.options, "round": round}
    own = {
        k: Pick(x.options, x.index[some]) if isinstance(x, Pick) else x[some]
        for k, x in request.each.items()
    }
    parts = minimum.guarded(step, sites[0].least).function(job, sites, common, own)
    if step is summarise and request.sums:
        return (as_sums(part.note, request, job.settings.seed) for part in parts)
    if not step.outputs or (isinstance(parts, StackedParts) and parts.note is None):
        return parts
    return _as_declared(step.outputs, parts)


def _as_declared(outputs: Outputs, parts: Iterator[Part]) -> Iterator[Part]:
    for part in parts:
        check_note(outputs, part.note)
        yield part


def check_note(outputs: Outputs, note: Any) -> None:
    """Refuse to send a note with a field that is not declared."""
    if note is not None and (stray := next(outputs.undeclared_keys(note), None)):
        raise FedkinError(f"A node withheld a note with {stray!r}, against its declaration.")


def features_of(call: Call) -> list[str]:
    """Return the feature columns that a request names, in its schema or for the survey."""
    names = []
    for job, request, _, _ in call.steps():
        names += [column.name for column in job.schema.columns]
        for variable in request.options.get("variables", ()) if request.step.inputs else ():
            names += variable.expression.columns()
        if request.step in (summarise, count_holders, count_left_out):
            names += request.options["kinds"]
        elif request.step is embed:
            names.append(request.options["feature"].name)
    return [*dict.fromkeys(names)]


def columns_of(call: Call) -> list[str]:
    """Return all columns that a request names."""
    schema, roles = call.job.schema, call.job.settings.data.roles.values()
    split = schema.split.column, schema.split.order_by, schema.split.person
    names = [*features_of(call), *schema.outcome_columns, *split]
    names += [name for some in roles for name in some]
    return [*filter(None, names)]

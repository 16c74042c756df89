"""Carrying out a plan on arrays, with no files, messages, journal or run folder.

A round then costs a fraction of what it does in a run, which suits grids of solvers and settings.
Requests are not parsed as a node would parse them, so plans in lanes need a whole run.
"""

from dataclasses import replace

import numpy as np

from data.formats.frames import from_columns
from data.schema.columns import Number
from data.schema.encoding import Schema
from data.schema.targets import Classes, Quantity
from data.sites import Site
from strategies.engine import Job
from strategies.engine.replies import combine, gather
from strategies.settings import Settings


def sites_of(arrays, settings, logistic=False):
    """Return a job and its sites, given each site's `x` and `y`. All rows are fitted, unscaled."""
    columns = [f"x{at:03d}" for at in range(arrays[0][0].shape[1])]
    labels = np.concatenate([y for _, y in arrays])
    schema = Schema(
        features=[Number(name=name, mean=0, shift=0, scale=1) for name in columns],
        target=Classes(name="y", labels=("0", "1"))
        if logistic
        else Quantity(name="y", shift=0, scale=1),
        rows=len(labels),
        sites=sum(len(y) > 0 for _, y in arrays),
        counts=np.bincount(labels.astype(int)).tolist() if logistic else (),
    )
    sites = []
    for at, (x, y) in enumerate(arrays):
        if not len(y):  # a site has some row, if only without a label
            x, y = np.zeros((1, len(columns))), [np.nan]
        table = from_columns(dict(zip(columns, x.T, strict=True)) | {"y": y}, f"s{at:02d}")
        sites.append(Site(f"s{at:02d}", table, schema))
    settings = Settings.load({"data.standardize": False} | settings)
    return Job(settings, schema, tuple(site.name for site in sites)), sites


def carry_out(plan, sites, absent=()):
    """Return the plan's result. `absent` has pairs of a round and a site that misses it."""
    state = None
    while True:
        try:
            phase = plan.send(state)
        except StopIteration as end:
            return end.value
        state = phase.begin()
        while not phase.ended(state):
            state = _one_round(phase, state, sites, absent)


def _one_round(phase, state, sites, absent):
    job, round = phase.job, state.round + 1
    request = phase.request(state).declared(job)
    asked = [at for at in request.asked(job, round)[1] if (round, at) not in absent]
    each = {name: rows[asked] for name, rows in request.each.items()}
    options = request.options
    if "variables" in options:  # which travel as JSON
        options = request.step.inputs.parse(job, request.shared, each, options)
    common = {**request.shared, **options, "round": round}
    parts = request.step.function(job, [sites[at] for at in asked], common, each)
    names = [job.sites[at] for at in asked]
    batch = gather(zip(names, parts, strict=True), request.own, request.sums)
    assert not batch.rejected
    return replace(phase.update(state, combine([batch], job.sites)), round=round)

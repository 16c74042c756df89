"""The plan that estimates effects."""

from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.targets import Classes, event_of
from strategies.describe.server import Cohort
from strategies.describe.table import Description
from strategies.effects import notes
from strategies.effects.analysis import (
    Analysis,
    Measured,
    MixedAnalysis,
    StratifiedAnalysis,
    SummedMixedAnalysis,
)
from strategies.effects.forests import fitted_alone, forests_of
from strategies.effects.on_sums import mixed_on_sums
from strategies.effects.site import SIZES, count_rows, measure_scores
from strategies.effects.table import Effects, Line, SampleSize, contrasts_in, lines_of
from strategies.engine import Job, Plan, Replies, Request, ask, together
from strategies.engine.lanes import schedule
from strategies.linear import newton
from strategies.linear.marginal import Solution
from strategies.linear.model import MOST_PLAIN, varying_weights
from strategies.linear.quadratics import Point

#: The most weights that effects are estimated for. Their Hessian takes 32 MB. A budget.
MOST_WEIGHTS = 2001
#: `mixed` has each site fit the model alone too, if there are at most so many sites. A budget.
_MOST_ALONE = 200
_NOTHING = np.empty(0, int)


class NoEffectsError(FedkinError):
    """There can be no effects. A run that also predicts goes on without them."""


class Estimated(NamedTuple):
    effects: Effects
    solution: Solution | None
    """The model that they describe, unless its weights run off to infinity."""
    description: Description | None
    """For a study, of the rows that it has used."""


class _Counted(NamedTuple):
    sizes: dict[str, SampleSize]
    missing: dict[str, dict[str, int]]
    lines: list[Line]
    alone: Replies | None
    """The sites' own estimates of the terms."""
    alike: int
    """The number of sites at which the event happens to all or to none."""


def estimate(job: Job, model: str, alone: bool = True) -> Plan[Estimated]:
    """Estimate the effects of `pooled`, `mixed` or `study`, on a job whose split is `complete`.

    With `alone`, the last two also get each site's own estimates, if the sums are not secure.
    """
    if job.settings.model.ridge == "auto":
        job = job.varied({"settings": {"model.ridge": 0}})
    several, rounds = job.schema.sites > 1, newton.most_rounds(job)
    model = "pooled" if model == "mixed" and not several else model
    alone &= model == "study" or (model == "mixed" and len(job.sites) <= _MOST_ALONE)
    alone &= several and job.model.size <= MOST_PLAIN and not job.settings.privacy.secure
    phase: newton.Newton = newton.Stratified(job, rounds, _NOTHING)
    plans: dict[str, Plan[Any]] = {"count": _count(job, alone)}
    if model == "study":
        plans["cohort"] = Cohort(job, fitted=True).plan()
    elif model == "pooled" and several and job.model.family.has_intercept:
        plans["adjusted"] = _fit(job, phase, hazards=False)
    on_sums = model == "mixed" and job.settings.privacy.secure
    if model != "study":
        apart = model == "mixed" and not on_sums
        phase = newton.phase_for(job, varying_weights(job) if apart else _NOTHING, None)
    plans[model] = _fit(
        job, phase, hazards=model == "study" and job.schema.target.task == "survival"
    )
    found = yield from schedule(job, "estimate", plans)

    sizes, missing, lines, own, alike = found["count"]
    kind = {"pooled": Analysis, "mixed": MixedAnalysis, "study": StratifiedAnalysis}[model]
    if on_sums:
        state, summary, *_ = found[model]
        contrasts, scoring = contrasts_in(lines, job.model.size), _scoring(job, False, False)
        summed = yield from mixed_on_sums(job, state, summary, contrasts, sizes[""].people, scoring)
        analysis: Analysis = SummedMixedAnalysis(job, found[model], lines, sizes, summed)
    else:
        analysis = kind(job, found[model], lines, sizes)
    terms = [line for line in lines if line.term.column]
    effects = Effects(
        strategy=model,
        ratio=job.model.family.ratio,
        event=event_of(job.schema.target),
        basis=sizes,
        missing=missing,
        notes=[],
        table=analysis.effects(),
        warnings=analysis.warnings,
        covariance=analysis.covariance(),
        tests=[*analysis.tests()],
        splines=[*analysis.splines()],
        forests=forests_of(job, terms, own, analysis.inflation(terms)) if own else [],
    )
    if "adjusted" in found:
        adjusted = StratifiedAnalysis(job, found["adjusted"], lines, sizes).effects()
        by_term = {(x.term, x.outcome): x for x in adjusted if not x.site}
        for effect in effects.table:
            if other := by_term.get((effect.term, effect.outcome)):
                effect.adjusted, effect.adjusted_low, effect.adjusted_high = (
                    other.estimate,
                    other.low,
                    other.high,
                )
    sites = round(float(found[model].scores.sums["sites"]))
    effects.notes = [*notes.on_method(job, effects, sites, alike)]
    effects.warnings += notes.on_rows(job, effects, sites)
    if model == "study":
        effects.methods = notes.methods(job, effects, sites)
    usable = model == "study" or not analysis.separated
    return Estimated(effects, analysis.solution if usable else None, found.get("cohort"))


def outcome_name(job: Job) -> str:
    """Name the columns that a row's outcome needs, among those that rows may lack."""
    return " or ".join(name for name in job.schema.outcome_columns if name != job.schema.weight)


def _is_robust(job: Job) -> bool:
    return bool(job.schema.people or job.schema.weight) or job.model.family.robust


def _count(job: Job, alone: bool) -> Plan[_Counted]:
    """Count the rows that are used and those that are not. Then have each site fit `alone`."""
    names = [outcome_name(job), *(column.name for column in job.schema.columns)]
    options = {"apart": not job.settings.privacy.secure, "count": len(SIZES) + len(names) - 1}
    replies = yield from ask(job, Request(count_rows, options=options))
    counts: dict[str, Array] = {"": replies.sums["total_counts"]}
    counts |= zip(
        (job.sites[x] for x in replies.index), replies.own.get("counts", ()), strict=False
    )
    target = job.schema.target
    has_events = job.schema.events or (isinstance(target, Classes) and len(target.labels) == 2)
    sizes, missing = {}, dict[str, dict[str, int]]()
    for site, own in counts.items():
        rows, people, events, eligible, *lacking = map(round, own.tolist())
        sizes[site] = SampleSize(rows, people, events if has_events else None, eligible)
        for name, cells in zip(names, lacking, strict=True):
            if cells:
                missing.setdefault(name, {})[site] = cells
    if not sizes[""].rows:
        raise NoEffectsError(notes.on_no_rows(missing))
    lines = lines_of(job, replies.sums["used"] > 0)
    terms = [line for line in lines if line.term.column]
    found = (yield from fitted_alone(job, terms, _is_robust(job))) if alone and terms else None
    alike = round(float(replies.sums["alike"])) if has_events else 0
    return _Counted(sizes, missing, lines, found, alike)


def _fit(job: Job, phase: newton.Newton, hazards: bool) -> Plan[Measured]:
    """Run Newton's method, and then measure the sites' losses and scores at its solution."""
    state = yield phase
    stratified = isinstance(phase, newton.Stratified) and job.model.family.has_intercept
    points, basis = newton.point_of(state).models(phase.varying), state.arrays.get("basis")
    whole = np.arange(job.model.size if len(phase.varying) else 0)
    point = Point(state["common"], (points - state["common"])[:, whole])
    losses = newton.summary_request(job, point, whole, newton.WHOLE, np.inf, basis)
    options = _scoring(job, stratified, hazards)
    requests = (
        replace(losses, options=losses.options | {"stratified": stratified}),
        Request(measure_scores, **newton.offered(point, whole, basis), options=options),
    )
    summaries, scores = yield from together(job, "measure", [ask(job, x) for x in requests])
    arrays = state.arrays | newton.received(job, summaries, whole)
    summary, sites = newton.summary_of(arrays, whole).sum(), newton.quadratics_in(arrays).sum()
    return Measured(state, summary, sites, scores)


def _scoring(job: Job, stratified: bool, hazards: bool) -> Json:
    """Return the options of `measure_scores`."""
    apart = stratified and not job.settings.privacy.secure
    options = {"robust": _is_robust(job), "stratified": stratified, "hazards": hazards}
    return options | {"apart": apart, "outputs": job.model.columns}

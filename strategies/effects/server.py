"""Estimating the effects."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from strategies.effects import notes
from strategies.effects.maths import mixed, pooled
from strategies.effects.maths.pooled import Estimates
from strategies.effects.site import measure_scores
from strategies.effects.table import Effect, Effects, Line, SampleSize, figures, lines_of
from strategies.engine import Job, Plan, Request, State, ask, together
from strategies.linear import newton
from strategies.linear.model import linear, specification, varying_weights
from strategies.linear.quadratics import Point, Quadratic, Summary
from strategies.linear.reml import MixedModel, Prior


class _Measured(NamedTuple):
    """The sites' losses at the solution. All derivatives are in the basis of the fit."""

    summary: Summary
    sites: Quadratic
    """For the mixed model, each site's whole quadratic."""
    points: Array
    """Each site's weights."""
    people: Array
    sums: dict[str, Array]


def estimate(job: Job, by_site: bool, warm_start: Summary | None) -> Plan[Effects]:
    """Estimate the mixed model's effects if `by_site`, and otherwise the pooled ones."""
    if job.settings.model.ridge == "auto":
        job = job.varied({"settings": {"model.ridge": 0}})
    varying = varying_weights(job) if by_site and job.schema.sites > 1 else np.empty(0, int)
    state = yield newton.phase_for(job, varying, warm_start)
    measured = yield from _measure(job, state, varying)
    return _Analysis(job, state, varying, measured).effects()


def _measure(job: Job, state: State, varying: Array) -> Plan[_Measured]:
    points, basis = newton.point_of(state).models(varying), state.arrays.get("basis")
    whole = np.arange(job.model.size if len(varying) else 0)
    point = Point(state["common"], (points - state["common"])[:, whole])
    robust = bool(job.schema.people or job.schema.weight) or job.model.family.robust
    options = {"apart": len(whole) > 0, "robust": robust, "columns": len(job.schema.features)}
    requests = (
        newton.summary_request(job, point, whole, newton.WHOLE, np.inf, basis),
        Request(measure_scores, **newton.offered(point, whole, basis), options=options),
    )
    losses, scores = yield from together(job, "measure", [ask(job, x) for x in requests])
    arrays, people = (
        state.arrays | newton.received(job, losses, whole),
        np.zeros(len(job.sites), int),
    )
    if len(whole):
        people = scores.over("people", people)
    summary, sites = newton.summary_of(arrays, whole).sum(), newton.quadratics_in(arrays).sum()
    return _Measured(summary, sites, points, people, scores.sums)


class _Analysis:
    def __init__(self, job: Job, state: State, varying: Array, measured: _Measured) -> None:
        self._job, self._state, self._varying, self._measured = job, state, varying, measured
        names = (feature.name for feature in job.schema.features)
        self._missing = dict(zip(names, measured.sums["missing"].astype(int).tolist(), strict=True))
        self._lines = lines_of(job, [name for name, cells in self._missing.items() if cells])
        contrasts = np.reshape([x.contrast for x in self._lines], (-1, job.model.size))
        self._contrasts = contrasts @ measured.summary.basis.matrix
        self._total, self._meat = measured.summary.total, measured.sums.get("score_covariance")
        self._sizes = {"": SampleSize(int(self._total.rows), int(measured.sums["total_people"]))}
        self._warnings: list[str] = []
        self._separated = False

    def effects(self) -> Effects:
        job, lines, size = self._job, self._lines, self._sizes[""]
        estimable, events = self._estimable(), int(self._measured.sums["events"])
        rows: list[tuple[Line, Json]] = [(line, {}) for line in lines]
        if estimable.any():
            common, spreads, own = (
                self._mixed(estimable) if len(self._varying) else (self._pooled(), {}, [])
            )
            found = figures(common, np.array([line.shift for line in lines]), tested=True)
            rows = [
                (lines[at], (said | spreads.get(at, {})) if estimable[at] else {})
                for at, said in enumerate(found)
            ] + own
        if why := self._why_no_intervals():
            self._warnings.append(why)
            rows = [
                (x, {k: v for k, v in said.items() if k in ("site", "estimate")})
                for x, said in rows
            ]
        terms = sum(bool(line.term.column) for line in lines)
        sites = len(self._sizes) - 1 or job.schema.sites
        return Effects(
            strategy="mixed" if len(self._varying) else "pooled",
            ratio=job.model.family.ratio,
            basis=self._sizes,
            notes=[*notes.on_method(job, lines, size, sites, events)],
            warnings=[*self._warnings, *notes.on_rows(job, terms, size, events, self._missing)],
            table=[
                Effect(term=x.term.name, reference=x.term.reference, outcome=x.outcome, **said)
                for x, said in rows
            ],
        )

    def _estimable(self) -> Array:
        """Mark the terms that have a finite estimate, and warn of the others."""
        job, state, contrasts = self._job, self._state, self._contrasts
        separated = undetermined = np.zeros(len(contrasts), bool)
        if not job.model.ridge:
            # In the first steps of any fit, variances grow as they do under separation.
            steps = newton.steps_taken(state)
            settled = steps >= newton.ROUNDS or state.info["change"] <= newton.NEAR
            if not job.model.family.quadratic and steps > 1 and settled:
                before = newton.summary_of(state.arrays, self._varying).sum().total
                separated = pooled.separated(before, self._total, contrasts)
            undetermined = pooled.undetermined(self._total, contrasts) & ~separated
        self._separated = bool(separated.any())
        if self._separated:
            self._warnings.append(notes.on_separated(self._among(separated)))
        if undetermined.any():
            self._warnings.append(notes.on_undetermined(job, self._among(undetermined)))
        return ~(separated | undetermined)

    def _why_no_intervals(self) -> str:
        if self._job.model.ridge:
            return (
                "model.ridge shrinks the estimates towards 0, so an interval would not be valid. "
                "The same run without model.ridge gives intervals."
            )
        if self._state.info["change"] > newton.NEAR and not self._separated:
            return "The estimates did not converge, and have no intervals. Raise `rounds`."
        return ""

    def _pooled(self) -> Estimates:
        model, people = self._job.model, self._job.schema.people and self._sizes[""].people
        total = self._total.ridged(
            self._measured.summary.basis.penalty(model.ridge * model.penalised)
        )
        if self._meat is None:
            return pooled.by_information(total, self._contrasts, model.family.dispersed)
        corrected = people if model.family.corrects_sandwich else 0
        return pooled.by_sandwich(total, self._contrasts, self._meat, corrected)

    def _mixed(
        self, estimable: Array
    ) -> tuple[Estimates, dict[int, Json], list[tuple[Line, Json]]]:
        job, measured, sizes = self._job, self._measured, self._measured.summary.sites.rows
        present = np.flatnonzero(sizes).tolist()
        self._sizes |= {
            job.sites[x]: SampleSize(int(sizes[x]), int(measured.people[x])) for x in present
        }
        inference, spreads, rows = self._inference(), {}, []
        common = inference.common(self._contrasts)
        if (few := estimable & (np.asarray(common.freedom) < mixed.FEW - 1e-6)).any():
            self._warnings.append(notes.on_few_sites(self._among(few)))
        for at in np.flatnonzero(estimable).tolist():
            line = self._lines[at]
            if found := inference.by_site(line.contrast):
                spreads[at] = found[1]._asdict()
                each = [*figures(found[0], line.shift, tested=False)]
                rows += [(line, each[site] | {"site": job.sites[site]}) for site in present]
        return common, spreads, rows

    def _inference(self) -> mixed.Inference:
        job, (summary, sites, points, _, _) = self._job, self._measured
        varying = np.intersect1d(self._varying, mixed.varying_within(summary, linear(job).places))
        basis, summary = summary.basis, summary.within(varying)
        found = newton.fit_mixed(job, summary, exact=True)
        if self._meat is not None and not job.model.ridge:
            # The residuals are too small by the degrees of freedom that the fit has used.
            people, statistics = self._sizes[""].people, found.statistics
            used = min(statistics.freedom.sum() + statistics.common_freedom, people / 2)
            meat = self._meat * people / (people - used)
            sites = mixed.standardised(sites, basis.coordinates(points), meat, people)
            whole = np.arange(job.model.size)
            summary = Summary.of(sites.sum(), sites, whole, basis.matrix).within(varying)
            model = MixedModel(summary, specification(job)._replace(dispersed=False))
            found = model.estimate(Prior(model.typical, 0))
        return mixed.Inference(summary, sites, found)

    def _among(self, marked: Array) -> list[Line]:
        return [self._lines[at] for at in np.flatnonzero(marked)]

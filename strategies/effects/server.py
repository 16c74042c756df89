"""Estimating the effects."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from models.linear.model import Linear
from strategies.effects import account
from strategies.effects.maths import mixed, pooled
from strategies.effects.maths.pooled import Estimates
from strategies.effects.site import measure_scores
from strategies.effects.table import Basis, Effect, Effects, Line, figures, lines_of
from strategies.engine import Job, Plan, Request, State, ask, together
from strategies.shared.summaries import mixed_model, newton
from strategies.shared.summaries.mixed_model import Prior
from strategies.shared.summaries.quadratics import Summary
from strategies.shared.summaries.server import Summaries, varying_inputs


class _Measured(NamedTuple):
    """The sites' losses at the solution."""

    summary: Summary
    """For the mixed model, it has each site's whole Hessian."""
    points: Array
    people: Array
    sums: dict[str, Array]


def estimate(job: Job, by_site: bool, summaries: Summaries | None) -> Plan[Effects]:
    """Those of the mixed model if `by_site`, and otherwise the pooled ones."""
    if job.settings.model.ridge == "auto":
        job = job.varied({"settings": {"model.ridge": 0}})
    by_site = by_site and job.schema.sites > 1
    varying = newton.varying_weights(job, varying_inputs(job)) if by_site else np.empty(0, int)
    phase = (newton.Mixing if by_site else newton.Pooling)(job, newton.most_rounds(job), varying)
    state = yield phase.after(summaries.folds.sum()) if summaries else phase
    measured = yield from _measure(job, newton.point_of(state), varying)
    return _Analysis(job, state, varying, measured).effects()


def _measure(job: Job, point: newton.Point, varying: Array) -> Plan[_Measured]:
    points, whole = point.models(varying), np.arange(job.model.size if len(varying) else 0)
    point = point._replace(deviations=(points - point.common)[:, whole])
    robust = bool(job.schema.people or job.schema.weight) or job.schema.target.task == "count"
    options = {"apart": len(whole) > 0, "robust": robust, "columns": len(job.schema.features)}
    requests = (
        newton.asking(job, point, whole, newton.WHOLE, reach=np.inf),
        Request(measure_scores, **point.offer(whole), options=options),
    )
    losses, scores = yield from together(job, "measure", [ask(job, x) for x in requests])
    summary = newton.summary_of(newton.received(job, losses, whole), whole).sum()
    people = np.zeros(len(job.sites), int)
    return _Measured(
        summary, points, scores.over("people", people) if len(whole) else people, scores.sums
    )


class _Analysis:
    def __init__(self, job: Job, state: State, varying: Array, measured: _Measured) -> None:
        self._job, self._state, self._varying, self._measured = job, state, varying, measured
        names = (feature.name for feature in job.schema.features)
        self._missing = dict(zip(names, measured.sums["missing"].astype(int).tolist(), strict=True))
        self._lines = lines_of(job, [name for name, cells in self._missing.items() if cells])
        self._contrasts = np.reshape([x.contrast for x in self._lines], (-1, job.model.size))
        self._total, self._meat = measured.summary.total, measured.sums.get("score_covariance")
        self._basis = {"": Basis(int(self._total.rows), int(measured.sums["total_people"]))}
        self._warnings: list[str] = []
        self._separated = False

    def effects(self) -> Effects:
        job, lines, basis = self._job, self._lines, self._basis[""]
        known, events = self._known(), int(self._measured.sums["events"])
        rows: list[tuple[Line, Json]] = [(line, {}) for line in lines]
        if known.any():
            common, spreads, own = (
                self._mixed(known) if len(self._varying) else (self._pooled(), {}, [])
            )
            found = figures(common, np.array([line.shift for line in lines]), tested=True)
            rows = [
                (lines[at], (said | spreads.get(at, {})) if known[at] else {})
                for at, said in enumerate(found)
            ] + own
        if why := self._why_no_intervals():
            self._warnings.append(why)
            rows = [
                (x, {k: v for k, v in said.items() if k in ("site", "estimate")})
                for x, said in rows
            ]
        terms = sum(bool(line.term.column) for line in lines)
        sites = len(self._basis) - 1 or job.schema.sites
        return Effects(
            strategy="mixed" if len(self._varying) else "pooled",
            ratio=job.model.family.ratio,
            basis=self._basis,
            notes=[*account.notes(job, lines, basis, sites, events)],
            warnings=[*self._warnings, *account.on_rows(job, terms, basis, events, self._missing)],
            table=[
                Effect(term=x.term.name, reference=x.term.reference, outcome=x.outcome, **said)
                for x, said in rows
            ],
        )

    def _known(self) -> Array:
        """Mark the terms that have a finite estimate, and warn of the others."""
        job, state, contrasts = self._job, self._state, self._contrasts
        running = loose = np.zeros(len(contrasts), bool)
        if not job.model.ridge:
            if not job.model.family.quadratic and state.round > 1:
                before = newton.summary_of(state.arrays, self._varying).sum().total
                running = pooled.separated(before, self._total, contrasts)
            loose = pooled.undetermined(self._total, contrasts) & ~running
        self._separated = bool(running.any())
        self._warnings += [account.on_separated(self._among(running))] if running.any() else []
        self._warnings += [account.on_undetermined(job, self._among(loose))] if loose.any() else []
        return ~(running | loose)

    def _why_no_intervals(self) -> str:
        if self._job.model.ridge:
            return (
                "model.ridge shrinks the estimates towards 0, so an interval would not be honest. "
                "The same run without model.ridge gives intervals."
            )
        if self._state.info["change"] > newton.NEAR and not self._separated:
            return "The estimates did not converge, and have no intervals. Raise `rounds`."
        return ""

    def _pooled(self) -> Estimates:
        model, people = self._job.model, self._job.schema.people and self._basis[""].people
        total = self._total.ridged(model.ridge * model.penalised)
        if self._meat is None:
            return pooled.by_information(total, self._contrasts, model.family.dispersed)
        # By custom, Cox's sandwich has no correction for the number of people.
        corrected = people if self._job.schema.target.task != "survival" else 0
        return pooled.by_sandwich(total, self._contrasts, self._meat, corrected)

    def _mixed(self, known: Array) -> tuple[Estimates, dict[int, Json], list[tuple[Line, Json]]]:
        job, measured, sizes = self._job, self._measured, self._measured.summary.sites.rows
        present = np.flatnonzero(sizes).tolist()
        self._basis |= {
            job.sites[x]: Basis(int(sizes[x]), int(measured.people[x])) for x in present
        }
        inference, spreads, rows = self._inference(), {}, []
        common = inference.common(self._contrasts)
        if (few := known & (np.asarray(common.freedom) < mixed.FEW - 1e-6)).any():
            self._warnings.append(account.on_few_sites(self._among(few)))
        for at in np.flatnonzero(known).tolist():
            line = self._lines[at]
            if found := inference.by_site(line.contrast):
                spreads[at] = found[1]._asdict()
                each = [*figures(found[0], line.shift, tested=False)]
                rows += [(line, each[site] | {"site": job.sites[site]}) for site in present]
        return common, spreads, rows

    def _inference(self) -> mixed.Inference:
        job, summary, model = self._job, self._measured.summary, self._job.model
        assert isinstance(model, Linear)
        varying = np.intersect1d(self._varying, mixed.varying_within(summary, model.places))
        found = newton.fit_mixed(job, summary.within(varying), exact=True)
        if self._meat is not None and not model.ridge:
            # The residuals are too small by the degrees of freedom that the fit has used.
            people, posterior = self._basis[""].people, found.posterior
            used = min(posterior.freedom.sum() + posterior.common_freedom.sum(), people / 2)
            meat = self._meat * people / (people - used)
            sites = mixed.standardised(summary.sites, self._measured.points, meat, people)
            summary = Summary(sites.sum(), sites, summary.varying)
            start = Prior(mixed_model.balanced(within := summary.within(varying)), 0)
            terms = mixed_model.Terms(False, job.settings.mixed.slopes, tune_ridge=False)
            found = mixed_model.estimate(within, model.penalised, start, terms)
        return mixed.Inference(summary.sites, varying, found)

    def _among(self, marked: Array) -> list[Line]:
        return [self._lines[at] for at in np.flatnonzero(marked)]

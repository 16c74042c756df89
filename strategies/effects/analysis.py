"""From a fit's last summaries to its estimates, tests and curves."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json
from data.schema.products import Product
from strategies.effects import notes
from strategies.effects.maths import mixed, pooled
from strategies.effects.on_sums import OnSums
from strategies.effects.table import Effect, Line, SampleSize, Spline, Test, contrasts_in, figures
from strategies.engine import Job, Replies, State
from strategies.linear import newton
from strategies.linear.marginal import Solution
from strategies.linear.model import MOST_PLAIN, linear, specification, varying_weights
from strategies.linear.quadratics import Point, Quadratic, Summary
from strategies.linear.reml import MixedModel
from strategies.linear.site import NO_CURVATURE
from strategies.linear.variances import Prior

ALL_TERMS = "(all terms)"
#: With fewer degrees of freedom, an interval is much wider than its standard error suggests.
_FEW = 4
#: The variance of a new site's intercept in a study, relative to the dispersion. It hardly shrinks.
_FREE = 1e6
_CURVE_POINTS = 41
_UNCONVERGED = "The estimates did not converge, and have no intervals. Raise `rounds`."


class Measured(NamedTuple):
    """A fit, and the sites' losses at its solution. All derivatives are in the fit's basis."""

    state: State
    summary: Summary
    sites: Quadratic
    """For the mixed model, each site's whole quadratic."""
    scores: Replies


class Analysis:
    """One model for all sites, whose effects are the pooled ones."""

    def __init__(
        self, job: Job, measured: Measured, lines: list[Line], sizes: dict[str, SampleSize]
    ) -> None:
        self._job, self._measured, self._lines, self._sizes = job, measured, lines, sizes
        self._contrasts = contrasts_in(lines, job.model.size) @ measured.summary.basis.matrix
        self._meat = measured.scores.sums.get("score_covariance")
        self.warnings: list[str] = []
        self.separated = False
        self.solution = Solution.of(measured.state)
        self._estimable = self._find_estimable()
        if why := self._why_no_intervals():
            self.warnings.append(why)
        self._normal = self._infer()
        self._has_intervals = not why and bool(np.isfinite(self._normal.covariance).all())

    def effects(self) -> list[Effect]:
        """Return the common effects, and then any of single sites."""
        shifts = np.array([line.shift for line in self._lines])
        found = zip(
            self._lines, figures(self._common(), shifts, tested=True), self._estimable, strict=True
        )
        return [self._effect(line, said if known else {}) for line, said, known in found]

    def covariance(self) -> list[list[float | None]]:
        if not self._has_intervals or len(self._lines) > MOST_PLAIN:
            return []
        matrix = self._contrasts @ self._normal.covariance @ self._contrasts.T
        matrix[~np.outer(self._estimable, self._estimable)] = np.nan
        return [[x if x == x else None for x in row] for row in matrix.tolist()]

    def inflation(self, lines: list[Line]) -> Array:
        """Return each line's ratio of its robust standard error to that at a dispersion of 1."""
        job, summary = self._job, self._measured.summary
        if self._meat is None:
            return np.ones(len(lines))
        contrasts = contrasts_in(lines, job.model.size) @ summary.basis.matrix
        robust = pooled.by_sandwich(summary.total, self._meat, 0).of(contrasts)
        plain = pooled.by_information(summary.total, dispersed=False).of(contrasts)
        return np.nan_to_num(robust.errors / np.where(plain.errors > 0, plain.errors, np.nan))

    def tests(self) -> Iterator[Test]:
        """Test each term's effects jointly and, for survival, whether they change with time."""
        terms = {name: at for name, at in self._terms().items() if self._estimable[at].all()}
        for name, at in terms.items():
            statistic, p = self._normal.wald_test(self._contrasts[at])
            yield Test(test="joint", term=name, statistic=statistic, df=len(at), p_value=p)
        sums, summary = self._measured.scores.sums, self._measured.summary
        if "time_score" not in sums or not terms:
            return
        directions = contrasts_in(self._lines, self._job.model.size) @ summary.basis.inverse.T
        for name, at in (terms | {ALL_TERMS: [x for own in terms.values() for x in own]}).items():
            statistic, p = pooled.proportional_hazards(
                summary.total.hessian, sums["time_score"], sums["time_information"], directions[at]
            )
            yield Test(
                test="proportional hazards", term=name, statistic=statistic, df=len(at), p_value=p
            )

    def splines(self) -> Iterator[Spline]:
        """Trace each spline between its outer knots, against its value at the middle one."""
        terms = self._terms()
        for term in self._job.schema.features:
            at = terms.get(term.name, [])
            if not (isinstance(term, Product) and len(term.factors) == 1 and len(at) == term.width):
                continue
            if (knots := term.factors[0].knots) and self._estimable[at].all():
                reference = knots[(len(knots) - 1) // 2]
                x = np.union1d(np.linspace(knots[0], knots[-1], _CURVE_POINTS), knots)
                heights = term.factors[0].basis(x) - term.factors[0].basis(np.array([reference]))
                found = self._normal.of(heights @ self._contrasts[at])
                curves = {"low": found.values - found.margin, "high": found.values + found.margin}
                curves |= {"x": x, "estimate": found.values}
                lists = {name: values.tolist() for name, values in curves.items()}
                yield Spline(term=term.name, knots=knots, reference=reference, **lists)

    def _infer(self, absorbed: int = 0) -> pooled.Normal:
        model, summary = self._job.model, self._measured.summary
        total = summary.total.ridged(summary.basis.penalty(model.ridge * model.penalised))
        if self._meat is None:
            return pooled.by_information(total, model.family.dispersed, absorbed)
        corrected = bool(self._job.schema.people) and model.family.corrects_sandwich
        return pooled.by_sandwich(total, self._meat, corrected * self._sizes[""].people, absorbed)

    def _common(self) -> pooled.Estimates:
        return self._normal.of(self._contrasts)

    def _effect(self, line: Line, said: Json) -> Effect:
        if not self._has_intervals:
            said = {name: value for name, value in said.items() if name in ("site", "estimate")}
        return line.effect(**said)

    def _terms(self) -> dict[str, list[int]]:
        """Return the positions of each term's lines, if there are intervals."""
        positions = defaultdict(list)
        for at, line in enumerate(self._lines):
            if line.term.column and self._has_intervals:
                positions[line.term.column].append(at)
        return positions

    def _find_estimable(self) -> Array:
        """Mark the terms that have a finite estimate, and warn of the others."""
        job, state, total = self._job, self._measured.state, self._measured.summary.total
        separated = undetermined = np.zeros(len(self._lines), bool)
        if not job.model.ridge:
            # In the first steps of any fit, variances grow as they do under separation.
            steps = newton.steps_taken(state)
            settled = steps >= newton.ROUNDS or state.info["change"] <= newton.NEAR
            if (
                not job.model.family.quadratic
                and steps > 1
                and (settled or newton.is_separated(state))
            ):
                before = newton.quadratics_in(state.arrays, "total_").sum()
                separated = pooled.separated(before, total, self._contrasts)
            undetermined = pooled.undetermined(total, self._contrasts) & ~separated
        self.separated = bool(separated.any())
        if self.separated:
            self.warnings.append(notes.on_separated(self._among(separated)))
        if undetermined.any():
            stratified = not total.hessian[-1, -1]
            self.warnings.append(notes.on_undetermined(self._among(undetermined), stratified))
        return ~(separated | undetermined)

    def _why_no_intervals(self) -> str:
        if self._job.model.ridge:
            return (
                "model.ridge shrinks the estimates towards 0, so an interval would not be valid. "
                "The same run without model.ridge gives intervals."
            )
        if self._measured.state.info["change"] > newton.NEAR and not self.separated:
            return _UNCONVERGED
        return ""

    def _among(self, mask: Array) -> list[Line]:
        return [self._lines[at] for at in np.flatnonzero(mask)]


class StratifiedAnalysis(Analysis):
    """Common effects, and an intercept or a baseline hazard for each site."""

    def __init__(
        self, job: Job, measured: Measured, lines: list[Line], sizes: dict[str, SampleSize]
    ) -> None:
        self._intercepts = [line for line in lines if not line.term.column]
        super().__init__(job, measured, [line for line in lines if line.term.column], sizes)
        # The common intercept is the sites' mean, for a site that has none of its own.
        sums, own = measured.scores.sums, measured.scores.own
        mean = sums["total_intercepts"] / (sums["total_curvature"] or 1)
        common = np.append(self.solution.point.common[: -len(mean)], mean)
        deviations = np.zeros((len(job.sites), len(mean)))
        if own:
            deviations[measured.scores.index] = (own["intercepts"] - mean) * (own["curvature"] > 0)[
                :, None
            ]
        variances = np.full(len(mean), _FREE)
        self.solution = self.solution._replace(point=Point(common, deviations), variances=variances)

    def effects(self) -> list[Effect]:
        effects, scores = super().effects(), self._measured.scores
        if not scores.own or self.separated:
            return effects
        models = self.solution.point.models(linear(self._job).places[:, -1])[scores.index]
        for line in self._intercepts:
            values = (models @ line.contrast + line.shift).tolist()
            # A site whose outcomes are all alike has no finite intercept.
            for at, value, curvature in zip(
                scores.index, values, scores.own["curvature"], strict=True
            ):
                effects.append(
                    line.effect(
                        site=self._job.sites[at],
                        estimate=value if curvature > NO_CURVATURE else None,
                    )
                )
        return effects

    def _infer(self, absorbed: int = 0) -> pooled.Normal:
        return super()._infer(
            len(self._intercepts) * round(float(self._measured.scores.sums["sites"]))
        )


class _OfTheMixedModel(Analysis):
    def effects(self) -> list[Effect]:
        few = self._estimable & (np.asarray(self._common().freedom) < _FEW)
        if varied := [line for line in self._among(few) if line.term.column]:
            sites = round(float(self._measured.scores.sums["sites"]))
            self.warnings.append(notes.on_few_sites(varied, sites))
        return super().effects()

    def tests(self) -> Iterator[Test]:
        """Yield none: a Wald test would take the variances between sites for known."""
        yield from ()


class SummedMixedAnalysis(_OfTheMixedModel):
    """The mean of the sites' effects and their spread, under secure sums.

    What is `measured` is the pooled fit, in which the same terms have an estimate.
    """

    def __init__(
        self,
        job: Job,
        measured: Measured,
        lines: list[Line],
        sizes: dict[str, SampleSize],
        found: OnSums,
    ) -> None:
        self._found = found
        super().__init__(job, measured, lines, sizes)
        self.solution = found.solution

    def effects(self) -> list[Effect]:
        effects = super().effects()
        for effect, line in zip(effects, self._lines, strict=True):
            if effect.low is not None and (variance := self._found.variances @ line.contrast**2):
                effect.between_sites = float(variance**0.5)
        return effects

    def _why_no_intervals(self) -> str:
        converged = self._found.solution.converged or self.separated
        return super()._why_no_intervals() or ("" if converged else _UNCONVERGED)

    def _common(self) -> pooled.Estimates:
        return self._found.estimates

    def _infer(self, absorbed: int = 0) -> pooled.Normal:
        return self._found.normal


class MixedAnalysis(_OfTheMixedModel):
    """The mean of the sites' effects, their spread, and the model's prediction of each."""

    def effects(self) -> list[Effect]:
        effects, job = super().effects(), self._job
        present = np.flatnonzero(self._measured.summary.sites.rows).tolist()
        for at in np.flatnonzero(self._estimable).tolist():
            line = self._lines[at]
            if found := self._inference.by_site(line.contrast):
                if self._has_intervals:
                    effects[at] = effects[at].model_copy(update=found[1]._asdict())
                each = [*figures(found[0], line.shift, tested=False)]
                effects += [self._effect(line, each[x] | {"site": job.sites[x]}) for x in present]
        return effects

    def _common(self) -> pooled.Estimates:
        return self._inference.common(self._contrasts)

    def _infer(self, absorbed: int = 0) -> pooled.Normal:
        job, (_, summary, sites, _), point = self._job, self._measured, self.solution.point
        fitted = varying_weights(job)
        varying = np.intersect1d(fitted, mixed.varying_within(summary, linear(job).places))
        basis, summary, dispersed = (
            summary.basis,
            summary.within(varying),
            job.model.family.dispersed,
        )
        found = newton.fit_mixed(job, summary, exact=True)
        if self._meat is not None and not job.model.ridge:
            people = self._sizes[""].people
            effect = mixed.design_effect(
                sites.sum(), mixed.corrected(self._meat, found, people), people
            )
            sites = mixed.standardised(sites, basis.coordinates(point.models(fitted)), **effect)
            whole, dispersed = np.arange(job.model.size), False
            summary = Summary.of(sites.sum(), sites, whole, basis.matrix).within(varying)
            model = MixedModel(summary, specification(job)._replace(dispersed=False))
            found = model.estimate(Prior(model.typical, 0))
        deviations = np.zeros(point.deviations.shape)
        deviations[:, np.isin(fitted, varying)] = found.point.deviations
        self.solution = self.solution._replace(point=Point(found.point.common, deviations))
        self._inference = mixed.Inference(summary, found, dispersed)
        return self._inference.normal

"""Column agreement under secure sums: all sites answer as if they were one.

The minimum then applies to the totals. So the people are counted before the survey, and again
before any sums of rows are asked for.
"""

from collections.abc import Iterable, Mapping
from contextlib import suppress
from dataclasses import replace
from itertools import compress

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.schema.columns import Category, EmptyColumnError, UselessColumnError
from data.schema.encoding import Schema
from data.schema.features import Feature
from data.schema.products import Product
from data.schema.summaries import NumberSummary
from data.settings import DataSettings
from server_app.formula.agreeing import input_moments
from server_app.result import ALL_SITES
from server_app.startup.agreement import Agreement
from server_app.startup.small_groups import Small, counting, dependent_terms, small_groups
from strategies.effects.server import NoEffectsError
from strategies.engine import Job, Plan, Request, ask
from strategies.privacy.summed.counting import TABULAR, count_holders, count_left_out, too_few
from strategies.privacy.survey import summed_survey
from strategies.registry import DESCRIBE, NONE, STUDY
from strategies.settings import Settings
from strategies.shared.column_survey import WITH_EFFECTS

#: If a column's levels fill more buckets, a rare one too often shares that of a common one.
_MOST_FILLED = 100
_UNCOUNTED = " A column with very many levels may be an id, so they are not counted across sites."
_OUTLIER = " For a number, the cause can be an outlier that is alone on its side of the mean."
_SAME_ROWS = (
    "The predictor is fitted to the rows of the effects, so none is held out. Otherwise the "
    "difference between their sums would describe too few people."
)


class SummedAgreement(Agreement):
    _moments: Array | None = None
    """Each input's mean and deviation, if a formula's products are not standardised."""
    _left_out_people: Array
    """Before the survey, the people whom a fit would leave out: by column, and in all."""

    def _agree(self) -> Plan[Job]:
        job, least = (yield from super()._agree()), self.federation.least
        if least == 1 or job.settings.strategy in (DESCRIBE, NONE):
            return job
        sums = yield from self._count(job)
        fitted, apart = small_groups(job, self._surveys[ALL_SITES], sums, self.federation)
        masked = [x.name for x in job.schema.columns if self._is_masked(x.name)]
        if for_effects := job.schema.split.complete:  # which never use an incomplete row
            masked = [job.schema.columns[at].name for at in np.flatnonzero(sums["unnamed"])]
            # Effects without a covariate that the user named would answer another question.
            named = *job.settings.data.features, *job.settings.data.categories
            masked += [x for x in named if x in self._left_out and self._is_masked(x)]
        if has_effects(job) and not for_effects:
            small = any(fitted) or any(apart) or masked
            if small or (yield from self._dependent(job, apart=True)):
                with suppress(NoEffectsError):  # which is said when the effects are due
                    job = yield from (effects := self.for_effects()).plan()
                    self.warn_of_columns_left_out(effects)
                    self._left_out = effects._left_out
                    self.federation.warn(_SAME_ROWS)
                    return job
        self._refuse_small_groups(job, fitted, masked, sums["unnamed"])
        mended = [self._mended(x, fitted) for x in job.schema.features]
        features = tuple(filter(None, mended))
        if self._moments is not None:
            kept = np.repeat([*map(bool, mended)], [x.width for x in job.schema.features])
            self._moments = self._moments[:, kept]
        agreed = {"features": features, "tested": round(float(sums["tested"]))}
        job = replace(job, schema=job.schema.model_copy(update=agreed))
        return (yield from self._without_dependent(job))

    def _refuse_small_groups(
        self, job: Job, fitted: Small, masked: list[str], unnamed: Array
    ) -> None:
        """Stop if the fitted rows have a small group that cannot be masked or left out.

        For each column, `unnamed` counts the people whose level the survey has masked.
        """
        least, error = self.federation.least, self._error(job)
        for_effects = job.schema.split.complete
        formula = [x.name for x in job.schema.features if isinstance(x, Product)]
        needed = [*masked, *fitted.inputs] if for_effects else {*formula} & {*fitted.inputs}
        if fitted.people:
            raise error(
                f"The sites together have too few {'complete ' * for_effects}rows for "
                f"{job.schema.width} inputs, so the rows could be rebuilt from the sums. Use fewer "
                "columns, add sites, or have the owners lower rows-per-input."
            )
        if names := [job.schema.target.name] if fitted.outcome else sorted({*needed}):
            people = dict(zip((x.name for x in job.schema.columns), unnamed, strict=True))
            many_masked = any(x in masked and people.get(x, least) >= least for x in names)
            raise error(
                f"At all sites together, fewer than {least} people have some value of "
                f"{listing(names, 4)}, so their rows would show in the sums. Merge rare values "
                "with `recode` in site.toml, exclude them with data.where, or leave the column out."
                + (_UNCOUNTED if many_masked else "")
                + (_OUTLIER if any(map(self._is_quantity, names)) else "")
            )

    def _is_quantity(self, name: str) -> bool:
        summary = self._surveys[ALL_SITES].columns.get(name)
        return isinstance(summary, NumberSummary) and not summary.moments.two_codes

    def _drop_before_survey(self, data: DataSettings) -> None:
        """Leave out the empty columns too, since they would make every row incomplete."""
        super()._drop_before_survey(data)
        for name in [*self._kinds]:
            if all(x.looks.get(name, "empty") == "empty" for x in self._profiles.values()):
                del self._kinds[name]
                self._leave_out(name, EmptyColumnError("it is empty"))

    def _without_dependent(self, job: Job) -> Plan[Job]:
        """Leave out each column that follows from others in all but a few people, or else stop."""
        few = f"in all but fewer than {self.federation.least} people"
        while found := (yield from self._dependent(job)):
            *others, last = found[0]
            why = f"follows from {listing(others, 4)} {few}" if others else f"is constant {few}"
            fixed = job.schema.split.complete or job.settings.data.formula
            if fixed or last == job.schema.target.name:
                raise self._error(job)(
                    f"At all sites together, {last!r} {why}, so their rows would show in the sums. "
                    "Leave one of these columns out, or have the sites look for rows that disagree."
                )
            self._leave_out(last, UselessColumnError(f"it {why}"))
            features = tuple(x for x in job.schema.features if x.name != last)
            job = replace(job, schema=job.schema.model_copy(update={"features": features}))
        return job

    def _dependent(self, job: Job, apart: bool = False) -> Plan[list[list[str]]]:
        return dependent_terms(job, self._surveys[ALL_SITES], self._moments, self.federation, apart)

    def _survey(self, request: Request) -> Plan[None]:
        request.options.pop("probed", None)  # whether one site's rows repeat is not a sum
        if (least := self.federation.least) > 1:
            kinds, enough = self._kinds, {"enough": (yield from self._settle_rows())}
            sizes = {"tables": 1 + [*kinds.values()].count("category"), "columns": len(kinds)}
            holders = Request(count_holders, enough, options={"kinds": kinds} | sizes)
            sums = (yield from ask(self.job, holders)).sums
            for name in compress(kinds, self._too_few(sums["filled"])):
                if kinds[name] == "embedding":  # which cannot be masked
                    raise FedkinError(
                        f"At all sites together, fewer than {least} people have any {name!r}, so "
                        "theirs would show in the sums. Unset data.text and data.encoder."
                    )
            sparse = np.count_nonzero(sums["holders"], axis=1)[:, None] <= _MOST_FILLED
            shared = {
                "common": sparse & (sums["holders"] >= least),
                "filled": sums["filled"] >= least,
            }
            request = replace(request, shared=shared | enough)
        self._surveys = {ALL_SITES: (yield from summed_survey(self.job, request))}

    def _count_left_out(self, kinds: Mapping[str, str]) -> Plan[Mapping[str, Array]]:
        options = {"kinds": kinds, "totals": len(kinds) + 2}
        return (yield from ask(self.job, Request(count_left_out, options=options))).sums

    def _too_few(self, people: Array) -> Array:
        return too_few(people, self.federation.least)

    def _settle_rows(self) -> Plan[Array]:
        """Decide which rows the survey covers, and return the `enough` of `for_the_survey`.

        If the predictor's rows are nearly those of the effects, their two surveys would differ by
        a few people. The run then has only the second.
        """
        found, split = (yield from self._count_left_out(self._kinds)), self.job.schema.split
        both = _has_effects(self.job.settings, self._kinds.values()) and not split.complete
        if both and self._too_few(found["apart"]).any():
            self.job = replace(self.job, schema=Schema(split=split.whole(complete=True)))
            self.federation.warn(_SAME_ROWS)
            found = yield from self._count_left_out(self._kinds)
        self._left_out_people = found["left_out"]
        return ~self._too_few(self._left_out_people)

    def _terms(self, job: Job) -> Plan[tuple[Feature, ...]]:
        if self.federation.least > 1 and job.settings.strategy not in (DESCRIBE, NONE):
            yield from self._recount_left_out(job)
        return (yield from super()._terms(job))

    def _recount_left_out(self, job: Job) -> Plan[None]:
        """Stop if dropping columns has made the survey and a fit differ by a few people."""
        kinds = {k: x for k, x in self._kinds.items() if k not in self._left_out}
        dropped = self._kinds.keys() - kinds.keys()
        if not (dropped and job.schema.split.complete):
            return
        now = (yield from self._count_left_out(kinds))["left_out"]
        before = self._left_out_people[[*(x in kinds for x in self._kinds), True, True]]
        # If they were few, the survey left the incomplete out, and some may now be complete.
        if self._too_few(np.where(self._too_few(before), before - now, now)).any():
            raise self._error(job)(
                f"Without {listing(sorted(dropped), 4)}, the rows of the survey and of the fit "
                "differ by so few that they would show in the sums. Name that column in "
                "data.ignore, so that they are hidden."
            )

    def _error(self, job: Job) -> type[FedkinError]:
        effects_only = job.schema.split.complete and job.settings.strategy != STUDY
        return NoEffectsError if effects_only else FedkinError

    def _products(self, job: Job, scaled: bool) -> Plan[tuple[Feature, ...]]:
        """Ask for no sum of a product's inputs before its cells are known to be large enough."""
        if self.federation.least > 1:
            fitted, apart = (yield from self._count(job))["cells"]
            cells = np.append(fitted, apart) if has_effects(job) else fitted
            if self._too_few(cells).any():
                return job.schema.features
            if not scaled:
                _, means, variances = yield from input_moments(job)
                self._moments = np.array([means, np.sqrt(variances)])
        return (yield from super()._products(job, scaled))

    def _count(self, job: Job) -> Plan[Mapping[str, Array]]:
        return (yield from ask(job, counting(job, self._surveys[ALL_SITES], self._moments))).sums

    def _mended(self, feature: Feature, small: Small) -> Feature | None:
        """Return a predictor's term in a form that no few people stand out in, if there is one."""
        if feature.name in small.inputs:
            why = "fewer people than the minimum differ from the others in it"
            self._leave_out(feature.name, UselessColumnError(why))
            return None
        if isinstance(feature, Category) and feature.name in small.missing:
            counts = self._surveys[ALL_SITES].columns[feature.name].model_dump()["counts"]
            return feature.model_copy(update={"default": max(counts, key=counts.get)})
        return feature


def has_effects(job: Job) -> bool:
    """Whether a run has effects beside its predictor, under secure sums and a minimum."""
    return _has_effects(job.settings, (x.kind for x in job.schema.columns))


def _has_effects(settings: Settings, kinds: Iterable[str]) -> bool:
    linear = settings.model.name in ("auto", "linear") and settings.summaries
    return {*kinds} <= {*TABULAR} and linear and settings.strategy in WITH_EFFECTS

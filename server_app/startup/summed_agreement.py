"""Column agreement under secure sums: all sites answer as if they were one.

The minimum then applies to the totals. So the people are counted before any level is named, and
again before any sums of rows are asked for.
"""

from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from base.arrays import Array
from base.errors import FedkinError, listing
from data.schema.columns import Category, Scaled, UselessColumnError
from data.schema.features import Feature
from data.schema.products import Product
from server_app.result import ALL_SITES
from server_app.startup.agreement import Agreement
from strategies.effects.server import NoEffectsError
from strategies.engine import Job, Plan, Request, ask
from strategies.privacy.summed.counting import count_groups, count_holders
from strategies.privacy.survey import summed_survey
from strategies.registry import DESCRIBE, NONE, STUDY
from strategies.shared.column_survey import WITH_EFFECTS

#: If a column's levels fill more buckets, a rare one too often shares that of a common one.
_MOST_FILLED = 100


class _Small(NamedTuple):
    """What too few of some rows have, at all sites together."""

    people: bool
    outcome: bool
    inputs: list[str]
    """The terms that have such an input."""
    missing: list[str]


class SummedAgreement(Agreement):
    def plan(self) -> Plan[Job]:
        job, least = (yield from super().plan()), self.federation.least
        if least == 1 or job.settings.strategy in (DESCRIBE, NONE):
            return job
        fitted, apart = yield from self._count(job)
        masked = [x.name for x in job.schema.columns if x.name in self._surveys[ALL_SITES].masked]
        for_effects = job.schema.split.complete
        if has_effects(job) and not for_effects and (any(fitted) or any(apart) or masked):
            with suppress(NoEffectsError):  # which is said when the effects are due
                job = yield from self.for_effects().plan()
                self.federation.warn(
                    "The predictor is fitted to the rows of the effects, so none is held out. "
                    "Otherwise the difference between their sums would describe too few people."
                )
                return job
        formula = [x.name for x in job.schema.features if isinstance(x, Product)]
        needed = [*masked, *fitted.inputs] if for_effects else {*formula} & {*fitted.inputs}
        error = NoEffectsError if for_effects and job.settings.strategy != STUDY else FedkinError
        if names := [job.schema.target.name] if fitted.outcome else sorted({*needed}):
            raise error(
                f"At all sites together, fewer than {least} people have some value of "
                f"{listing(names, 4)}, so their rows would show in the sums. Merge rare values "
                "with `recode` in site.toml, exclude them with data.where, or leave the column out."
            )
        if fitted.people:
            raise error(
                f"The sites together have too few rows for {job.schema.width} inputs, so the rows "
                "could be rebuilt from the sums. Use fewer columns, add sites, or have the owners "
                "lower rows-per-input."
            )
        features = tuple(filter(None, (self._mended(x, fitted) for x in job.schema.features)))
        return replace(job, schema=job.schema.model_copy(update={"features": features}))

    def _survey(self, request: Request) -> Plan[None]:
        request.options.pop("probed", None)  # whether one site's rows repeat is not a sum
        if (least := self.federation.least) > 1:
            kinds = self._kinds
            sizes = {"tables": 1 + [*kinds.values()].count("category"), "columns": 1 + len(kinds)}
            counting = Request(count_holders, options={"kinds": kinds} | sizes)
            sums = (yield from ask(self.job, counting)).sums
            sparse = np.count_nonzero(sums["holders"], axis=1)[:, None] <= _MOST_FILLED
            shared = {
                "common": sparse & (sums["holders"] >= least),
                "filled": sums["filled"] >= least,
            }
            request = replace(request, shared=shared)
        self._surveys = {ALL_SITES: (yield from summed_survey(self.job, request))}

    def _count(self, job: Job) -> Plan[list[_Small]]:
        """Look at the fitted rows, and at those that only the effects or only the predictor use."""
        features, columns, least = job.schema.features, job.schema.columns, self.federation.least
        centres = np.hstack([np.empty(0), *map(_centres, features)])
        options = {"columns": len(columns)}
        sums = (yield from ask(job, Request(count_groups, {"centres": centres}, {}, options))).sums
        small = {name: (x > 0) & (x < least) for name, x in sums.items()}
        terms = np.repeat([x.name for x in features], [x.width for x in features])
        # Words have been masked at the sites, and pixels are not groups.
        counted = [x.name for x in features if isinstance(x, Scaled | Category | Product)]
        inputs = len(centres) - sum(isinstance(x, Category) for x in features)
        ratio = self.federation.rows_per_input
        needed = np.maximum([ratio * inputs, inputs + 1 if ratio else 0], least)
        return [
            _Small(
                people=0 < sums["people"][at] < needed[at],
                outcome=small["outcomes"][at].any(),
                inputs=[x for x in counted if x in terms[small["sides"][at].any(axis=0)]],
                missing=[
                    x.name for x, few in zip(columns, small["missing"][at], strict=True) if few
                ],
            )
            for at in range(2)
        ]

    def _mended(self, feature: Feature, small: _Small) -> Feature | None:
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
    tabular = all(isinstance(x, Scaled | Category | Product) for x in job.schema.features)
    linear = job.settings.model.name in ("auto", "linear") and job.settings.summaries
    return tabular and linear and job.settings.strategy in WITH_EFFECTS


def _centres(feature: Feature) -> Array:
    """Return for each input a value that lies between its two, if it has only two."""
    if isinstance(feature, Scaled):
        return np.array([(feature.mean - feature.shift) / feature.scale])
    return np.full(feature.width, 0.5 if isinstance(feature, Category) else 0)

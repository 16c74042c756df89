"""A run's sequence: the rules, the choice, the strategy, its baselines, and their comparison."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from flwr.serverapp import Grid

from base.arrays import Json
from base.errors import count
from base.logs import log
from models.linear.model import Linear
from server_app import analyses
from server_app.own_module import suited
from server_app.startup.agreement import fits_all_rows
from server_app.startup.session import Session
from strategies.baselines.server import FedAvg
from strategies.blend.server import BLEND, Blend, Blending
from strategies.describe.table import Description
from strategies.effects.server import outcome_name
from strategies.effects.table import Effects
from strategies.engine import Job, Pick, Plan
from strategies.engine.federation import Federation
from strategies.engine.lanes import schedule
from strategies.engine.procedure import Procedure
from strategies.linear.bounds import bounds, target_bounds
from strategies.linear.model import MOST_PLAIN
from strategies.linear.path import Path, choose_path
from strategies.linear.summaries import summarise
from strategies.mixed.server import Mixed, Pooled, as_fit
from strategies.registry import AUTO, DESCRIBE, STUDY, choose_methods
from strategies.selection.auto.candidates import CANDIDATES, ON_SUMMARIES, Candidate, Selected
from strategies.selection.auto.on_summaries import SelectionOnSummaries
from strategies.selection.auto.server import Selection
from strategies.selection.comparison.server import ALONE, Compared, Comparison, on_all_rows
from strategies.selection.on_sums.server import SelectionOnSums
from strategies.shared.method import Method, Outcome
from strategies.trees.server import TREES, Growth, Stage

#: Their names in the history. A class of a user's cannot have them.
EFFECTS, COMPARISON = "(effects)", "(comparison)"
_APART = (
    "`predict` and the scores use another fit, which leaves out any test rows, fills in missing "
    "values, and may have a penalty."
)


class Fits(NamedTuple):
    outcomes: Mapping[str, Outcome] = {}
    """By name, the strategy's first. A run need not have any."""
    baselines: Sequence[str] = ()
    auto: Selected | None = None
    comparison: Compared | None = None
    effects: Effects | None = None
    description: Description | None = None


def fit_all(grid: Grid, session: Session) -> Fits:
    """Choose among the candidates if there are several, fit the methods, and compare them."""
    federation, job, data, *_ = session = suited(session)
    if job.settings.strategy == DESCRIBE:
        return Fits(description=analyses.describe(grid, session))
    if job.settings.strategy == STUDY:
        effects, solution, description = analyses.study(grid, session)
        assert solution
        outcome = Outcome(job, as_fit(job, solution), {})
        return Fits({STUDY: outcome}, effects=effects, description=description)
    _, candidates, others = choose_methods(job.settings)
    if not candidates:
        return Fits()
    kinds, baselines = {x.name: x for x in candidates + others}, [x.name for x in others]
    for kind in kinds.values():
        kind(federation, job).check()
    job, grown = with_rules(grid, federation, job)
    session, auto = session._replace(job=job), job.settings.strategy == AUTO
    if auto and job.settings.privacy.secure:
        return _choose_on_sums(grid, session, kinds, baselines)
    selected, summaries, found = Selected.of([Candidate(candidates[0].name, {})]), None, Json()
    if job.settings.model.name == BLEND:
        found[BLEND] = Blending(federation, job).outcome_on(grid)
    elif len(candidates) > 1:
        on_server, tried = _choose_search(federation, job)
        kinds, every = tried | kinds, CANDIDATES.keys() <= set(baselines)
        if every:  # as in `compare`: every candidate is wanted
            baselines = [*dict.fromkeys([*tried, *baselines])]
        if on_server:
            selection = SelectionOnSummaries(
                federation, job, grown, _beside(grid, session, baselines)
            )
            selected, summaries, found = (
                selection.outcome_on(grid),
                selection.summaries,
                selection.found,
            )
        else:
            selected = Selection(federation, job, data.rows, tried).outcome_on(grid)

    lead, methods, blended = selected.strategy, dict[str, Method](), found.get(BLEND)
    bounded = len(candidates) > 1 and job.settings.model.name == "auto"
    limits = blended.job.schema.bounds if blended else bounds(job) if bounded else {}
    for name in dict.fromkeys([lead, *baselines]):
        chosen = selected.settings_of(name) | ({"strategy": lead} if auto else {})
        if grown:
            chosen = grown.ridge(kinds[name].pools) | chosen
        own = job.varied({"settings": chosen, "bounds": limits})
        if blended and own.settings.model.name == BLEND:
            methods[name] = Blend(federation, blended.job.varied({"settings": chosen}), blended)
        elif summaries and name in ON_SUMMARIES:
            methods[name] = kinds[name](federation, own, warm_start=summaries)
        else:
            methods[name] = kinds[name](federation, own)
    # The verdict is on the method that validation rows or the user put first.
    ranked = dict.fromkeys([*(one.strategy for one in selected.evidence), *methods])
    rivals = [name for name in ranked if name in methods and name != ALONE]
    comparing = rivals and ALONE in methods and _can_compare(job)
    more = {}
    if comparing and COMPARISON in found and ON_SUMMARIES.keys() >= {*rivals}:
        whole = _of_all_rows(session)
        more[COMPARISON] = on_all_rows(federation, whole, found[COMPARISON], selected, rivals)
    outcomes, later = _carry_out(grid, session, methods, more, EFFECTS not in found)
    estimated, compared = (found | later).get(EFFECTS), later.get(COMPARISON)
    if comparing and not compared:
        compared = Comparison(federation, outcomes, rivals[0]).outcome_on(grid)
    names = [name for name in baselines if auto or name != lead]
    return Fits(
        outcomes,
        names,
        selected if auto else None,
        compared,
        estimated.effects if estimated else None,
    )


def _choose_on_sums(
    grid: Grid, session: Session, kinds: dict[str, type[Method]], baselines: list[str]
) -> Fits:
    """Carry out `auto` under secure sums. Only a small linear model leaves anything to choose."""
    federation, job = session.federation, session.job
    if choose_path(federation, job) != Path.SUMS or job.schema.rules:
        lead = Mixed.name if isinstance(job.model, Linear) else FedAvg.name
        federation.warn(
            f"Under secure sums, only linear models of up to {MOST_PLAIN} weights can be compared, "
            f"and only with summaries. So the run fits {lead}, and has no verdict."
        )
        outcomes = {lead: kinds[lead](federation, job).outcome_on(grid)}
        return Fits(outcomes, auto=Selected.of([Candidate(lead, {})]))
    log.info("The methods are compared on secure sums, which takes dozens of exchanges.")
    selected, solutions, ridge, compared = SelectionOnSums(federation, job).outcome_on(grid)
    methods, lead = {}, selected.strategy
    for name in dict.fromkeys([lead, *solutions]) if baselines else [lead]:
        own = job.varied({"settings": selected.settings_of(name) | {"strategy": lead}})
        method = methods[name] = kinds[name](federation, own)
        assert isinstance(method, Pooled)
        method.solution = solutions[name]
    outcomes = _SideBySide(federation, job, methods, {}).outcome_on(grid)
    # With these, each site can work out its own gain at home.
    fit, covariance = outcomes[lead].fit, np.asarray(solutions[lead].covariance).tolist()
    fit = replace(
        fit, welcome=(fit.welcome or {}) | {"covariance": covariance, "ridge_alone": ridge}
    )
    # Without their deviations, the common weights would misjudge the sites' overall risk.
    models = np.array([solutions[x].point.common for x in (lead, Pooled.name)])
    fit = replace(fit, weights=Pick(models, np.ones(len(job.sites), int)))
    limits = bounds(job) if job.settings.model.name == "auto" else {}  # for new rows only
    outcomes[lead] = replace(
        outcomes[lead], fit=fit, job=job.varied({"settings": {}, "bounds": limits})
    )
    return Fits(outcomes, [*outcomes] if baselines else [], selected, compared)


def _can_compare(job: Job) -> bool:
    return len(job.sites) > 1 and job.schema.target.task != "clustering"


def _beside(grid: Grid, session: Session, baselines: list[str]) -> dict[str, Plan[Any]]:
    """Return the plans that do not depend on `auto`'s choice, and so can share its exchanges."""
    job, plans = session.job, dict[str, Plan[Any]]()
    if Mixed.name in baselines and (
        plan := analyses.effects_plan(grid, session, Mixed.name, False)
    ):
        plans[EFFECTS] = plan
    # Rules have seen the outcomes of most rows, and folds of a time series would see its future.
    if (
        ALONE in baselines
        and _can_compare(job)
        and not (job.schema.rules or job.schema.split.order_by)
    ):
        plans[COMPARISON] = summarise(_of_all_rows(session))
    return plans


def _of_all_rows(session: Session) -> Job:
    """Return the job of the verdict, which also fits the test rows.

    The survey has not looked for wild values among those, so the job bounds all values.
    """
    job, limits = session.job, {}
    if job.settings.data.standardize and session.agreement:
        limits = bounds(job) | target_bounds(job, session.agreement.target_means)
    return job.varied({"settings": {}, "all_rows": True, "bounds": limits})


def _choose_search(federation: Federation, job: Job) -> tuple[bool, dict[str, type[Method]]]:
    """Return whether `auto` searches on summaries, and its candidates. Tell the user of both."""
    if choose_path(federation, job, wide=True) == Path.SEARCH:
        log.info("The methods are compared on summaries, which takes about 30 exchanges.")
        return True, ON_SUMMARIES
    tried, why = CANDIDATES, "mixed and pooled are left out, since the model is a network"
    if isinstance(job.model, Linear):
        why = "mixed and pooled are left out, since summaries are forbidden"
        if job.settings.summaries and not set(federation.withholding) & set(job.sites):
            size = f"{job.model.size:,} weights at {count(len(job.sites), 'site')}"
            tried, why = ON_SUMMARIES, f"{size} are too many for summaries"
    log.info(
        "The methods are compared at the sites, which may take hundreds of exchanges: %s.", why
    )
    return False, tried


def _carry_out(
    grid: Grid,
    session: Session,
    methods: dict[str, Method],
    more: dict[str, Plan[Any]],
    effects_are_due: bool,
) -> tuple[dict[str, Outcome], Json]:
    """Fit the methods and carry out `more` plans. Return the outcomes, and those plans' results.

    If `pooled` or `mixed` is a method, the results have the effects too. Under `auto` those are
    always the mixed model's, so that the search has chosen nothing of them.
    """
    federation, job, auto = session.federation, session.job, session.job.settings.strategy == AUTO
    host = next((method for method in methods.values() if isinstance(method, Pooled)), None)
    plan = None
    if host and effects_are_due:
        model = Mixed.name if auto or isinstance(host, Mixed) else Pooled.name
        plan = analyses.effects_plan(grid, session, model, alone=not auto)
    if auto and (plan or len(methods) > 1):
        more = ({EFFECTS: plan} if plan else {}) | more
        # A test curve needs a method that runs by itself.
        beside = {} if job.settings.curves else methods
        found = _SideBySide(federation, job, beside, more).outcome_on(grid)
        return {k: found.get(k) or x.outcome_on(grid) for k, x in methods.items()}, found
    estimated = analyses.carry_out(grid, session, plan) if plan else None
    if host and estimated:
        federation.warn(*estimated.effects.warnings)
        effects, settings = estimated.effects, job.settings
        complete = effects.missing.keys() <= {outcome_name(job)}
        same_rows = complete and effects.basis[""].rows == job.schema.rows
        same_rows |= job.schema.split.complete
        if not (same_rows and estimated.solution) or settings.mixed.shrink:
            effects.notes.append(_APART)
        elif effects.strategy == host.name and (
            job.schema.split.complete or fits_all_rows(settings)
        ):
            host.solution = estimated.solution
    found = {EFFECTS: estimated} if estimated else {}
    return {name: method.outcome_on(grid) for name, method in methods.items()}, found


def with_rules(grid: Grid, federation: Federation, job: Job) -> tuple[Job, Stage | None]:
    """Grow the rules first, if the user has named that model."""
    if job.settings.model.name != TREES or job.schema.target.task == "clustering":
        return job, None
    grown = Growth(federation, job).outcome_on(grid)
    if not (rules := grown.job.schema.rules):
        federation.warn(
            "No rule lowered the loss on validation rows, so the trees are a linear model."
        )
    return job.varied({"settings": {}, "rules": rules}), grown


class _SideBySide(Procedure[Json]):
    name = "all"

    def __init__(
        self,
        federation: Federation,
        job: Job,
        methods: Mapping[str, Method],
        more: Mapping[str, Plan[Any]],
    ) -> None:
        super().__init__(federation, job)
        self._methods, self._more = methods, more
        self.progress_label = f"Fitting {', '.join(methods)}"

    def revised(self) -> int:
        return sum(method.revised() for method in self._methods.values())

    def plan(self) -> Plan[Json]:
        plans = {name: x.plan() for name, x in self._methods.items()}
        return schedule(self.job, "fit", {**plans, **self._more})

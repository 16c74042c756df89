"""What a run finds out beside any predictor: a description of the cohort, and effects."""

from dataclasses import replace
from typing import TypeVar

from flwr.serverapp import Grid

from base.errors import FedkinError, listing
from models.linear.model import Linear
from server_app.startup.agreement import fits_all_rows
from server_app.startup.session import Session
from server_app.startup.summed_agreement import has_effects
from strategies.describe.server import Cohort
from strategies.describe.table import Description
from strategies.effects.server import MOST_WEIGHTS, Estimated, NoEffectsError, estimate
from strategies.engine import Job, Plan
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.linear.model import MOST_NUMBERS, is_small
from strategies.registry import STUDY

T = TypeVar("T")
#: How the warning begins that says why a run has no effects.
NO_EFFECTS = "The run has no effects: "


class _Analysis(Procedure[T]):
    # As in 0.2.0, so that a resumed run says that its effects are fitted again.
    name = "all"

    def __init__(self, federation: Federation, job: Job, label: str, plan: Plan[T]) -> None:
        super().__init__(federation, job)
        self.progress_label, self._given = label, plan

    def plan(self) -> Plan[T]:
        return self._given


def describe(grid: Grid, session: Session) -> Description:
    plan = Cohort(session.job, least=session.federation.least).plan()
    return _Analysis(session.federation, session.job, "Describing the cohort", plan).outcome_on(
        grid
    )


def study(grid: Grid, session: Session) -> Estimated:
    federation, job = session.federation, session.job
    try:
        _check(federation, job, STUDY)
        found = carry_out(grid, session, estimate(job, STUDY))
    except NoEffectsError as error:
        raise FedkinError(f"The study cannot be carried out: {error}") from None
    federation.warn(*found.effects.warnings)
    return found


def effects_plan(
    grid: Grid, session: Session, model: str, alone: bool
) -> Plan[Estimated | None] | None:
    """Return the plan for a run's effects, once the sites have agreed on all their rows.

    Where there can be none, a warning says why if the user may expect them.
    """
    federation, job = session.federation, session.job
    if (
        not session.agreement
        or job.settings.model.name in ("trees", "blend")
        or not isinstance(job.model, Linear)
    ):
        return None
    if not job.settings.summaries:
        return None
    try:
        _check(federation, job, model)
    except NoEffectsError as error:
        federation.warn(*[NO_EFFECTS + str(error)] if alone else [])
        return None
    counted = job.settings.privacy.secure and federation.least > 1
    if counted and not has_effects(job):
        return None
    if job.schema.split.complete:
        whole = job
    elif fits_all_rows(job.settings) and not counted:
        split = job.schema.split.whole(complete=True)
        whole = replace(job, schema=job.schema.model_copy(update={"split": split}))
    else:
        try:
            whole = (agreement := session.agreement.for_effects()).outcome_on(grid)
            session.agreement.warn_of_columns_left_out(agreement)
        except NoEffectsError as error:
            federation.warn(NO_EFFECTS + (text := str(error))[0].lower() + text[1:])
            return None

    def plan() -> Plan[Estimated | None]:
        try:
            return (yield from estimate(whole, model, alone))
        except NoEffectsError as error:
            federation.warn(NO_EFFECTS + str(error))
            return None

    return plan()


def carry_out(grid: Grid, session: Session, plan: Plan[T]) -> T:
    return _Analysis(session.federation, session.job, "Estimating the effects", plan).outcome_on(
        grid
    )


def _check(federation: Federation, job: Job, model: str) -> None:
    """Raise if effects cannot be had, or would take too long."""
    size, rows = job.model.size, job.schema.rows
    if federation.withholding:
        raise NoEffectsError(
            f"intervals need the sites' Hessians, which the limits of "
            f"{listing(federation.withholding, 4)} forbid. With summaries=true in site.toml, "
            "`fedkin study` gets them by secure sums."
        )
    if not job.settings.summaries:
        raise NoEffectsError("intervals need the sites' Hessians. Set summaries=true.")
    if not job.schema.features:
        raise NoEffectsError("no column is left to have an effect. Name some in data.formula.")
    if not is_small(job) and any(
        x.kind in ("text", "image", "embedding") for x in job.schema.features
    ):
        raise NoEffectsError(
            "single words and pixels have none. Name other columns in data.features."
        )
    if federation.least > 1 and any(x.kind == "text" for x in job.schema.features):
        raise NoEffectsError(
            "a node's minimum removes rare words, which would change the effects. Unset data.text."
        )
    too_many = model == "mixed" and len(job.sites) * size**2 > MOST_NUMBERS
    if size > MOST_WEIGHTS or (size > rows and not is_small(job)) or too_many:
        raise NoEffectsError(
            f"{size} weights are too many for {rows} rows at {len(job.sites)} sites, or for "
            f"fedkin's limit of {MOST_WEIGHTS - 1} inputs. Name fewer columns in data.formula."
        )

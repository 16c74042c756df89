"""A run's effects, or the reason why it has none."""

from base.errors import FedkinError
from server_app.analyses import NO_EFFECTS
from server_app.result import Result
from strategies.effects.table import Effects


def effects_of(result: Result) -> Effects:
    """Return the run's effects, or raise an error that says why it has none."""
    if not result.effects:
        raise FedkinError(_why_none(result))
    return result.effects


def notes(result: Result) -> list[str]:
    """Return the notes on the effects, first saying which fit they come from if that is unclear."""
    effects = effects_of(result)
    if result.auto:
        source = f"strategy={effects.strategy} with your settings, and owe nothing to the search"
        return [f"These are the effects of {source}, which chose {result.lead}.", *effects.notes]
    if effects.strategy != result.lead:
        return [f"These are the effects of strategy={effects.strategy}.", *effects.notes]
    return effects.notes


def _why_none(result: Result) -> str:
    """Explain why a run has no effects, and which run would have them."""
    runs = "`fedkin study` for common effects, or strategy=mixed for each site's too"
    if said := [warning for warning in result.warnings if warning.startswith(NO_EFFECTS)]:
        return said[0]
    model, lead = result.model.get("name"), result.lead
    if result.exported:
        return (
            "An export has no effects, nor has a personalised model. Ask the run that it came from."
        )
    if not result.fits:
        return f"The run has fitted nothing, and so has no effects. Run {runs}."
    if result.task == "clustering":
        return f"Clusters have no effects. Set data.target, and run {runs}."
    if result.private:
        return (
            "A private run has no effects, since intervals would have to allow for the noise. "
            f"Without privacy.epsilon, run {runs}."
        )
    if result.summed and result.auto:
        return (
            "Under secure sums, a comparison has no effects. Run `fedkin study`, or strategy=mixed."
        )
    if model not in ("linear", "trees", "blend"):
        why = "A network has no weight that is a column's effect, and so no valid interval."
    elif model != "linear":
        why = "The rules were chosen on the same rows, so an interval would not be valid."
    elif lead in ("pooled", "mixed"):
        return "Intervals need the sites' Hessians. Run again with summaries=true."
    elif result.auto or lead in ("ifca", "gtv", "oneshot", "sattler"):
        why = (
            f"{result.strategy} has searched the same rows for its groups or its settings, so an "
            "interval would not be valid."
        )
    else:
        why = (
            f"The weights of {lead} are shrunk to predict well, so an interval would not be valid."
        )
    if model != "linear":
        runs += ", with no model.name"
    return f"{why} Run {runs}."

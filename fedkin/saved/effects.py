"""A run's effects as columns, or the reason why it has none."""

from typing import Any

from base.errors import FedkinError
from data.schema.terms import INTERCEPT
from server_app.result import Result
from strategies.effects.maths.mixed import Spread
from strategies.effects.table import Effects, exponential
from strategies.linear.model import MOST_PLAIN

_FIRST = "site", "term", "estimate", "std_error", "low", "high"
_RATIOS = {"": "estimate", "_low": "low", "_high": "high"}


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


def columns(effects: Effects) -> dict[str, list[Any]]:
    """Return the table of effects as columns, with ratios where the model has them."""
    table = effects.table
    found = {name: [getattr(x, name) for x in table] for name in _FIRST}
    if effects.ratio:
        for suffix, name in _RATIOS.items():
            logs = (None if x.term == INTERCEPT else getattr(x, name) for x in table)
            found[effects.ratio + suffix] = [*map(exponential, logs)]
    more = ["p_value", "reference"]
    if any(x.outcome for x in table):
        more.append("outcome")
    if effects.strategy == "mixed":
        more += Spread._fields
    found |= {name: [getattr(x, name) for x in table] for name in more}
    return found | {
        x: [getattr(effects.basis[e.site], x) for e in table] for x in ("rows", "people")
    }


def _why_none(result: Result) -> str:
    """Explain why a run has no effects, and which run would have them."""
    runs = "strategy=pooled for common effects, or strategy=mixed for each site's too"
    model, lead = result.model.get("name"), result.lead
    if result.exported:
        return (
            "An export has no effects, nor has a personalised model. Ask the run that it came from."
        )
    if result.task == "clustering":
        return f"Clusters have no effects. Set data.target, and run {runs}."
    if result.private:
        return (
            "A private run has no effects, since intervals would have to allow for the noise. "
            f"Without privacy.epsilon, run {runs}."
        )
    if result.summed and lead == "mixed":
        return (
            "The effects of mixed need each site's Hessian. With secure sums, run strategy=pooled."
        )
    if model not in ("linear", "trees"):
        why = "A network has no weight that is a column's effect, and so no valid interval."
    elif model == "trees":
        why = "The rules were chosen on the same rows, so an interval would not be valid."
    elif lead in ("pooled", "mixed"):
        return (
            f"Intervals need the sites' Hessians, of at most {MOST_PLAIN} weights, and fewer with "
            "very many sites. Run again with summaries=true, which each site's owner must allow, "
            "and with fewer columns in data.features."
        )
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
        runs = f"model.name=linear and {runs}"
    return f"{why} Run it again with {runs}."

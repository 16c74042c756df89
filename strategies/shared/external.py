"""External validation: scoring the held-out sites with models that none of their outcomes has
touched, and summarising the results over sites.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np
import scipy

from base.arrays import Array, Json
from base.errors import count
from data.schema.splits import Split
from models.families import baseline
from strategies.effects.maths.meta import random_effects
from strategies.effects.maths.pooled import Estimates
from strategies.engine import Job, Plan, Request, ask, together
from strategies.engine.federation import Federation
from strategies.engine.procedure import Procedure
from strategies.shared.method import Outcome
from strategies.shared.newcomers import tally_hazard, validate
from strategies.shared.scoring import offer


class _Scale(NamedTuple):
    """A scale on which a measure's interval is symmetric, and on which sites are pooled."""

    forward: Callable[[Any], Any] = float
    back: Callable[[Any], Any] = float
    derivative: Callable[[float], float] = lambda x: 1
    """Of `back`, where it gives this estimate."""


_LOGIT = _Scale(scipy.special.logit, scipy.special.expit, lambda x: x * (1 - x))
_MEASURES = {
    "auc": _LOGIT,
    "concordance": _LOGIT,
    "slope": _Scale(),
    "o_e": _Scale(np.log, np.exp, float),
    "o_minus_e": _Scale(),
}


class Validation(Procedure[dict[str, dict[str, Json]]]):
    """Its outcome has, for each fit and held-out site, the reply to `validate`."""

    name = "(validation)"
    progress_label = "Scoring the held-out sites"

    def __init__(self, federation: Federation, outcomes: Mapping[str, Outcome]) -> None:
        super().__init__(federation, next(iter(outcomes.values())).job)
        self._outcomes = outcomes

    def plan(self) -> Plan[dict[str, dict[str, Json]]]:
        held_out, split = self.job.held_out, self.job.schema.split
        fitted = self.job.sites[: -len(held_out)]
        whole = Split(seed=split.seed, person=split.person, held_out=held_out)
        outcomes = self._outcomes.values()

        def at_held_out(job: Job) -> Job:
            schema = job.schema.model_copy(update={"split": whole})
            return replace(job, schema=schema, sites=held_out)

        def hazards(outcome: Outcome) -> Plan[Json]:
            if self.job.schema.target.task != "survival" or not (fit := outcome.unadapted):
                return {}
            shared = {"trunk": fit.trunk, "heads": fit.weights.options}
            request = Request(tally_hazard, shared, {}, {"model": fit.model.model_dump()})
            sums = (yield from ask(replace(outcome.job, sites=fitted), request)).sums["hazard"]
            return {"hazards": np.array([*map(baseline.hazards, sums)])[fit.weights.index]}

        def scores(outcome: Outcome, more: Json) -> Plan[dict[str, Json]]:
            if not outcome.unadapted:
                return {}
            arguments = offer(outcome.unadapted)
            arguments["each"] |= more
            request = Request(validate, **arguments, attendance="all", kind="evaluate")
            replies = yield from ask(at_held_out(outcome.job), request)
            return dict(zip(held_out, replies.notes, strict=True))

        job = replace(self.job, sites=fitted)
        more = yield from together(job, "baseline hazard", [*map(hazards, outcomes)])
        found = yield from together(at_held_out(job), "validate", [*map(scores, outcomes, more)])
        return dict(zip(self._outcomes, found, strict=True))


def site_rows(outcome: Outcome, notes: Mapping[str, Json]) -> Iterator[Json]:
    """Yield each held-out site's row of the table, with the scores after adapting at its end."""
    fit, unadapted, held_out = outcome.fit, outcome.unadapted, outcome.job.held_out
    for at, site in enumerate(held_out):
        note = notes.get(site, {})
        row: Json = {"site": site}
        row |= {key: note.get(key) for key in ("rows", "people", "observed", "expected")}
        for name, (estimate, error) in note.get("measures", {}).items():
            low, high = None, None
            if scaled := _scaled(name, estimate, error):
                low, high = (_back(name, scaled.values + x * scaled.margin) for x in (-1, 1))
            row |= {name: estimate, f"{name}_std_error": error}
            row |= {f"{name}_low": low, f"{name}_high": high}
        row |= {name: x for name, x in note.get("test", {}).items() if name not in row}
        same = unadapted and np.array_equal(fit.weights[at - len(held_out)], unadapted.weights[at])
        if not same and (adapted := outcome.scores.get(site)) and adapted["test"]:
            own = {"rows": adapted["rows"]["test"]} | adapted["test"]
            row |= {f"adapted_{name}": x for name, x in own.items()}
        row["note"] = "" if fit.converged else "the fit did not converge"
        if unknown := note.get("unknown"):
            row["note"] = row["note"] or f"the model lacks the class of {count(unknown, 'row')}"
        if not note.get("test"):
            row["note"] = "too few labelled rows" if unadapted else "no model without its outcomes"
        yield row


def pooled(rows: Sequence[Json]) -> Iterator[Json]:
    """Yield each measure's random-effects summary, if at least two sites have an interval."""
    for name in _MEASURES:
        scaled = (_scaled(name, x.get(name), x.get(f"{name}_std_error")) for x in rows)
        if len(known := [x[:2] for x in scaled if x]) > 1:
            found = asdict(random_effects(*np.transpose(known))[0])
            del found["std_error"], found["p_value"]
            for key in "estimate", "low", "high", "prediction_low", "prediction_high":
                found[key] = None if found[key] is None else _back(name, found[key])
            yield {"measure": name} | found


def _scaled(name: str, estimate: float | None, error: float | None) -> Estimates | None:
    """Return an estimate on its measure's scale, with the delta method's standard error."""
    forward, _, derivative = _MEASURES[name]
    if estimate is None or not error or not derivative(estimate):
        return None
    return Estimates(np.array(forward(estimate)), np.array(error / derivative(estimate)))


def _back(name: str, value: Array) -> float:
    with np.errstate(over="ignore"):
        return min(float(_MEASURES[name].back(value)), 1e300)

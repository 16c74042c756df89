"""The theorem, worked out for each group of a fit."""

import math

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Plan, Request, ask, together
from strategies.gtv.maths import theorem
from strategies.gtv.maths.graph import group_means
from strategies.gtv.server.fitting import Fitting, Solved
from strategies.gtv.site.solving import evaluate


def diagnose(fitting: Fitting, alpha: float, solved: Solved, groups: Array) -> Plan[Json]:
    """Return the `objective` as the sites compute it, and the `theorem`'s terms for each group."""
    job, models = fitting.job, solved.models
    centres = group_means(models, groups)
    smoothing = fitting.losses.smoothing(fitting.coupling(alpha))
    asked = [_losses(fitting, {"weights": w} | smoothing) for w in (models, centres[groups])]
    fitted, common = yield from together(job, "diagnose", asked)
    finite = alpha if alpha < math.inf else 0
    terms = theorem.terms(fitting.graph, finite, models, groups, centres, common)
    reason = _why_no_bound(fitting, alpha, solved)
    rows = []
    for group, values in enumerate(zip(*(column.tolist() for column in terms), strict=True)):
        row: Json = dict(zip(terms._fields, values, strict=True))
        why = reason or _why_no_bound_for_group(row)
        row |= {"epsilon": _nan_as_none(row["epsilon"]), "bound": None if why else row["bound"]}
        note = f"The bound does not apply: {why}." if why else _looseness(row)
        rows.append({"group": group, **row, "note": note})
    objective = float(fitted.sum()) + fitting.coupling(alpha).value(models)
    return {"objective": _nan_as_none(objective), "theorem": rows}


def _losses(fitting: Fitting, each: dict[str, Array]) -> Plan[Array]:
    """Return each site's objective; NaN if it did not answer."""
    request = Request(evaluate, each=each, options=fitting.losses.options)
    replies = yield from ask(fitting.job, request)
    return replies.over("loss", np.full(len(each["weights"]), np.nan))


def _why_no_bound(fitting: Fitting, alpha: float, solved: Solved) -> str:
    """Say why the theorem does not apply to this fit, if it does not."""
    penalty = fitting.job.settings.gtv.penalty
    if penalty != "squared":
        return f"it is for gtv.penalty=squared, not {penalty}"
    if alpha in (0, math.inf):
        return "one model was fitted for all sites" if alpha else "with alpha 0 nothing is coupled"
    if not fitting.losses.exact:
        return "it needs a global minimum, which a network's training need not find"
    return "" if solved.state.converged else "it needs the minimum, which the solver did not reach"


def _why_no_bound_for_group(row: Json) -> str:
    if row["sites"] == 1:
        return "the group has one site"
    if not row["lambda_2"]:
        return "the group is not connected in the graph"
    return "a site of the group did not answer" if math.isnan(row["epsilon"]) else ""


def _looseness(row: Json) -> str:
    """Say how a group's bound compares with its actual error."""
    if row["error"] <= 1e-12 * row["bound"]:
        return "The group's models are equal, so the bound says nothing new."
    ratio = row["bound"] / row["error"]
    word = "fairly tight" if ratio < 10 else "loose" if ratio < 100 else "very loose"
    return f"The bound is {word}: {ratio:,.0f} times the actual error."


def _nan_as_none(value: float) -> float | None:
    return None if math.isnan(value) else value

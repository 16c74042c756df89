"""What a fit tells the user: its details for result.json, the theorem, and its warnings."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import compress
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, count, listing, suggestion
from data.tables.labels import site_name
from strategies.engine import Job, Plan, Request, State, ask, together
from strategies.gtv.maths import partitions, theorem
from strategies.gtv.maths.graph import group_means
from strategies.gtv.maths.neighbourhood import reached
from strategies.gtv.server.fitting import Fitting, Solved
from strategies.gtv.server.search import Path
from strategies.gtv.site.objectives import is_small
from strategies.gtv.site.solving import evaluate
from strategies.shared.search import evidence

#: Above this gap, a validation loss may say more of the solver than of alpha. Rule of thumb.
_UNSOLVED = 0.5


def of_graph(fitting: Fitting) -> Json:
    """Return the entries of result.json that describe the graph."""
    sites, graph, settings = fitting.job.sites, fitting.graph, fitting.job.settings
    edges = zip(graph.edges.tolist(), graph.weights.tolist(), strict=True)
    parts = defaultdict(list)
    for site, part in zip(sites, graph.components, strict=True):
        parts[part].append(site)
    return {
        "graph": settings.gtv.source(settings.data),
        "components": len(parts),
        "parts": sorted(parts.values(), key=len, reverse=True) if len(parts) > 1 else [],
        "isolated": _names(fitting, graph.degrees == 0),
        "edges": [[sites[source], sites[target], weight] for (source, target), weight in edges],
    }


def of_path(fitting: Fitting, path: Path) -> tuple[Json, list[Array]]:
    """Return the evidence for alpha, and the fused groups at each."""
    sites = fitting.graph.sites
    inner = [
        partitions.fused(fitting.graph, one.models, fitting.resolution(one.models))
        for one in path.solved[1:-1]
    ]
    fused = [np.arange(sites), *inner, np.zeros(sites, int)]
    losses = path.validation.losses.tolist() if path.validation else [None] * len(fused)
    rows = [
        {"alpha": label(alpha), "distinct_models": int(groups.max()) + 1, "validation_loss": loss}
        for alpha, groups, loss in zip(path.alphas, fused, losses, strict=True)
    ]
    alpha = path.alphas[path.best]
    ends = {0: "a model for each site alone (alpha 0)", np.inf: "one model for all sites"}
    chosen = ends.get(alpha, f"alpha {alpha:g}")
    reading = "How strongly neighbours are coupled. The lowest validation loss wins."
    found = evidence(rows, path.best, chosen, reading, "validation_loss" if path.validation else "")
    return found | {"validation_loss": losses[path.best]}, fused


def notes(details: Json) -> list[str]:
    """Return the sentences for the summary."""
    edges, parts, gap = len(details["edges"]), details["components"], details["gap"]
    lines = [f"Graph: {count(edges, 'edge')}, {count(parts, 'component')}."]
    if gap is not None:
        lines.append(f"Certified: the objective is within {gap:.1e} of its minimum, relatively.")
    elif details["residual"] is not None:
        lines.append(f"Not certified; the relative residual is {details['residual']:.1e}.")
    bounded = [row for row in details["theorem"] if row["bound"] is not None]
    largest = max(bounded or details["theorem"], key=lambda row: row["sites"])
    lines.append(f"Theorem, for group {largest['group']}: {largest['note']}")
    if row := details.get("cluster"):
        terms = (f"{x} {row[x]:.3g}" for x in theorem.Terms._fields if row[x] is not None)
        lines.append(f"Theorem, for gtv.cluster: {', '.join(terms)}. {row['note']}")
    return lines


def graph_warnings(fitting: Fitting) -> Iterator[str]:
    """Yield warnings of isolated sites, of a graph in parts, and of parts without labels."""
    graph, settings = fitting.graph, fitting.job.settings
    why = ", without the held-out sites" if fitting.job.held_out and settings.gtv.edge_file else ""
    if graph.sites > 1 and (alone := _names(fitting, graph.degrees == 0)):
        yield f"The graph gives no neighbour to {listing(alone)}{why}."
    sizes = np.bincount(graph.components)
    # A learned graph falls apart where it has found groups.
    if (sizes > 1).sum() > 1 and not settings.gtv.is_learned(settings.data):
        smallest = graph.components == np.where(sizes > 1, sizes, graph.sites).argmin()
        yield (
            f"The graph falls into {len(sizes)} parts that no edge joins{why}. "
            f"The smallest that has an edge is {listing(_names(fitting, smallest), 4)}."
        )
    if lost := _names(fitting, ~reached(graph, fitting.losses.labelled)):
        yield (
            f"No path leads from {listing(lost)} to a site with labelled rows, so they get the "
            "mean of all models. Add edges or labels."
        )


def path_warnings(path: Path) -> Iterator[str]:
    """Yield warnings if the choice of alpha cannot be trusted."""
    if path.validation is None:
        yield (
            "No labelled row is left to choose gtv.alpha by, so it is a guess. "
            "Set gtv.alpha, or raise data.validation."
        )
    if rough := sum(one.state.metrics.get("gap", 0) > _UNSOLVED for one in path.solved):
        yield (
            f"{rough} of the {len(path.solved)} candidates for gtv.alpha were not shown to be near "
            "their optimum, so the choice may be poor. Standardised features, a larger "
            "model.ridge or gtv.solver=newton help."
        )


def unconverged(fitting: Fitting, solver: str, state: State) -> str:
    """Say what to do about a linear model's fit that ran out of rounds."""
    settings = fitting.job.settings
    remedies = ["raise `rounds`"]
    if solver not in ("admm", "newton"):
        remedies.append("set gtv.solver=admm")
    elif not settings.data.standardize:
        remedies.append("set data.standardize=true")
    if solver == "admm" and is_small(fitting.job) and settings.answering == 1:
        remedies.append("set gtv.solver=newton")
    if not fitting.job.model.ridge:
        remedies.append("set model.ridge above 0")
    advice = ", or ".join(remedies)
    return f"GTVMin did not reach gtv.tolerance in {state.round} rounds. To get there, {advice}."


def label(alpha: float) -> float | str:
    """Return alpha as result.json writes it."""
    return "global" if alpha == np.inf else alpha


def _names(fitting: Fitting, mask: Array) -> list[str]:
    return [*compress(fitting.job.sites, mask)]


def named_cluster(job: Job) -> Array:
    """Return a mask of the sites in `gtv.cluster`, or refuse a name that cannot be in it."""
    outside = dict.fromkeys(job.sites, True)
    for name in map(site_name, job.settings.gtv.cluster):
        if outside.get(name):
            outside[name] = False
            continue
        why = f", which is not a site of this run.{suggestion(name, job.sites)} Correct it."
        if name in outside:
            why = " twice. Name each site once."
        elif name in job.held_out:
            why = ", which is held out and so not fitted. Remove it, or change data.test-sites."
        raise FedkinError(f"gtv.cluster names {name!r}{why}")
    return ~np.array([*outside.values()])


def diagnose(fitting: Fitting, alpha: float, solved: Solved, groups: Array) -> Plan[Json]:
    """Return the `objective` as the sites compute it, and the theorem's terms for each group and
    for the `cluster` that the user named.
    """
    job, models, coupling = fitting.job, solved.models, fitting.coupling(alpha)

    def losses(weights: Array) -> Plan[Array]:
        """Return each site's objective; NaN if it did not answer."""
        each = {"weights": weights} | fitting.losses.smoothing(coupling)
        replies = yield from ask(job, Request(evaluate, {}, each, fitting.losses.options))
        return replies.over("loss", np.full(len(weights), np.nan))

    def bounds(groups: Array) -> Plan[list[Json]]:
        centres = group_means(models, groups)
        common = yield from losses(centres[groups])
        terms = theorem.terms(fitting.graph, alpha, models, groups, centres, common)
        return [*_rows(terms, _why_no_bound(fitting, alpha, solved))]

    plans: list[Plan[Any]] = [losses(models), bounds(groups)]
    if (named := named_cluster(job)).any():
        plans.append(bounds(np.where(named, 0, 1)))
    fitted, rows, *cluster = yield from together(job, "diagnose", plans)
    details: Json = {
        "objective": _nan_as_none(float(fitted.sum()) + coupling.value(models)),
        "theorem": [{"group": group} | row for group, row in enumerate(rows)],
    }
    if cluster:
        details["cluster"] = {"members": _names(fitting, named)} | cluster[0][0]
    return details


def _rows(terms: theorem.Terms, reason: str) -> Iterator[Json]:
    """Yield each group's terms, with a note on its bound. A `reason` rules every bound out."""
    for values in zip(*(column.tolist() for column in terms), strict=True):
        row: Json = dict(zip(terms._fields, values, strict=True))
        if why := reason or _why_no_bound_for_group(row):
            row |= {"bound": None, "note": f"The bound does not apply: {why}."}
        else:
            row["note"] = _looseness(row)
        yield row | {"epsilon": _nan_as_none(row["epsilon"])}


def _why_no_bound(fitting: Fitting, alpha: float, solved: Solved) -> str:
    """Say why the theorem does not apply to this fit, if it does not."""
    penalty = fitting.job.settings.gtv.penalty
    if penalty != "squared":
        return f"it is for gtv.penalty=squared, not {penalty}"
    if alpha in (0, np.inf):
        return "one model was fitted for all sites" if alpha else "with alpha 0 nothing is coupled"
    if not fitting.losses.exact:
        return "it needs a global minimum, which a network's training need not find"
    return "" if solved.state.converged else "it needs the minimum, which the solver did not reach"


def _why_no_bound_for_group(row: Json) -> str:
    if row["sites"] == 1:
        return "the group has one site"
    if not row["lambda_2"]:
        return "the group is not connected in the graph"
    return "a site of the group did not answer" if np.isnan(row["epsilon"]) else ""


def _looseness(row: Json) -> str:
    """Say how a group's bound compares with its actual error."""
    if row["error"] <= 1e-12 * row["bound"]:
        return "The group's models are equal, so the bound says nothing new."
    ratio = row["bound"] / row["error"]
    word = "fairly tight" if ratio < 10 else "loose" if ratio < 100 else "very loose"
    return f"The bound is {word}: {ratio:,.0f} times the actual error."


def _nan_as_none(value: float) -> float | None:
    return None if np.isnan(value) else value

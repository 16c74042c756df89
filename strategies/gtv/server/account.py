"""What a fit tells the user: its details for result.json, and its warnings."""

import math
from collections import defaultdict
from collections.abc import Iterator

import numpy as np

from base.arrays import Array, Json
from base.errors import count, listing
from strategies.engine import State
from strategies.gtv.maths import partitions
from strategies.gtv.maths.neighbourhood import reached
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.search import Path
from strategies.gtv.site.objectives import is_small
from strategies.shared.search import evidence

#: Above this gap, a validation loss may say more of the solver than of alpha. Rule of thumb.
_UNSOLVED = 0.5


def of_graph(fitting: Fitting) -> Json:
    """Return the entries of result.json that describe the graph."""
    sites, graph = fitting.job.sites, fitting.graph
    edges = zip(graph.edges.tolist(), graph.weights.tolist(), strict=True)
    return {
        "graph": fitting.job.settings.gtv.source(fitting.job.settings.data),
        "components": int(graph.components.max()) + 1,
        "parts": _parts(fitting),
        "isolated": _names(fitting, graph.degrees == 0),
        "edges": [[sites[source], sites[target], weight] for (source, target), weight in edges],
    }


def _parts(fitting: Fitting) -> list[list[str]]:
    """Name the sites of each part, the largest first; or none, if the graph is connected."""
    parts = defaultdict(list)
    for site, part in zip(fitting.job.sites, fitting.graph.components.tolist(), strict=True):
        parts[part].append(site)
    return sorted(parts.values(), key=len, reverse=True) if len(parts) > 1 else []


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
    ends = {0: "a model for each site alone (alpha 0)", math.inf: "one model for all sites"}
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
    return [*lines, f"Theorem, for group {largest['group']}: {largest['note']}"]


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
    if solver == "admm" and is_small(fitting.job) and settings.participation == 1:
        remedies.append("set gtv.solver=newton")
    if not fitting.job.model.ridge:
        remedies.append("set model.ridge above 0")
    advice = ", or ".join(remedies)
    return f"GTVMin did not reach gtv.tolerance in {state.round} rounds. To get there, {advice}."


def label(alpha: float) -> float | str:
    """Return alpha as result.json writes it."""
    return "global" if alpha == math.inf else alpha


def _names(fitting: Fitting, marked: Array) -> list[str]:
    return [fitting.job.sites[at] for at in np.flatnonzero(marked)]

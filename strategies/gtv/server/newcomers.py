"""A model for a site that took no part: find its neighbours, then fit it among their models."""

from typing import NamedTuple

import numpy as np

from base.arrays import Array, Json, squares
from strategies.engine import Fit, Job, Newcomers, Pick, Plan, Request, ask
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbourhood import interpolate
from strategies.gtv.maths.neighbours import nearest
from strategies.gtv.server.edges import given_graph
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.losses import FAINT, ask_all
from strategies.gtv.site.solving import fit_newcomer, rank_models
from strategies.gtv.site.summaries import locate


class Placing(NamedTuple):
    """A newcomer's neighbours, the weights of its edges, and what they were found by."""

    by: str | None
    neighbours: Array
    weights: Array


def welcome(fitting: Fitting, alpha: float, places: Array | None) -> Json:
    """Return what a run stores for its newcomers."""
    job, losses, weights = fitting.job, fitting.losses, fitting.graph.weights
    links: dict[str, list[tuple[int, float]]] = {}
    if job.held_out and job.settings.gtv.edge_file:
        whole, fitted = given_graph(job), len(job.sites)
        for (old, new), weight in zip(whole.edges.tolist(), whole.weights.tolist(), strict=True):
            if old < fitted <= new:
                links.setdefault(job.held_out[new - fitted], []).append((old, weight))
    return {
        "sites": list(job.sites),  # whose models are the first
        "places": None if places is None else places.tolist(),
        "links": links,  # a file's edges to held-out sites: a fitted site, and a weight
        "weight": float(np.median(weights)) if len(weights) else 1.0,  # of any other edge
        "alpha": None if alpha == np.inf else alpha or FAINT * fitting.balance,
        "scale": losses.rho,
        "rate": losses.lr,
    }


def receive(job: Job, host: Fit) -> Plan[Newcomers]:
    """Find the new sites' neighbours, and fit each with its neighbours' models held fixed."""
    assert host.welcome
    assert host.groups is not None
    terms, count = host.welcome, len(job.sites)
    models = host.weights.options[: len(terms["sites"])]
    placings = yield from _placings(job, terms, models)
    chosen, weights = _padded(placings)
    lost = np.array([placing.by is None for placing in placings])
    fitted = _among_neighbours(job, placings, models)
    if terms["alpha"] is not None:
        each = {"start": fitted, "anchors": models[chosen], "strengths": terms["alpha"] * weights}
        options = {"rows": "all", "lr": terms["rate"], "scale": terms["scale"]}
        request = Request(fit_newcomer, {}, each, options, attendance="all")
        fitted = (yield from ask(job, request)).own["weights"].astype(models.dtype)

    closest = chosen[np.arange(count), squares(models[chosen] - fitted[:, None]).argmin(axis=1)]
    groups = np.where(lost, np.bincount(host.groups[: len(models)]).argmax(), host.groups[closest])
    details = {
        site: {"placed_by": by, "neighbours": [terms["sites"][at] for at in neighbours if by]}
        for site, (by, neighbours, _) in zip(job.sites, placings, strict=True)
    }
    return Newcomers(len(host.weights.options) + np.arange(count), fitted, groups, details)


def unadapted(job: Job, host: Fit) -> Plan[Pick | None]:
    """Place the sites by their edges or coordinates alone. One with neither gets the mean model."""
    assert host.welcome
    models = host.weights.options[: len(host.welcome["sites"])]
    placings = yield from _placings(job, host.welcome, models, by_rows=False)
    return Pick(*np.unique(_among_neighbours(job, placings, models), return_inverse=True, axis=0))


def _among_neighbours(job: Job, placings: list[Placing], models: Array) -> Array:
    """Return the models that the sites' neighbours alone would give them."""
    chosen, weights = _padded(placings)
    owners = len(models) + np.arange(len(placings)).repeat(chosen.shape[1])
    edges = np.column_stack([owners, chosen.ravel()])
    both = np.concatenate([models, models[chosen].mean(axis=1)])
    stars, given = Graph(len(both), edges, weights.ravel()), np.arange(len(both)) < len(models)
    gtv = job.settings.gtv
    fitted = interpolate(stars, PENALTIES[gtv.penalty], both, given, gtv.radius)[len(models) :]
    fitted[[placing.by is None for placing in placings]] = models.mean(axis=0)
    return fitted


def _placings(job: Job, terms: Json, models: Array, by_rows: bool = True) -> Plan[list[Placing]]:
    """Find each site's neighbours: by its edges, or else its coordinates, or else its rows."""
    count = min(job.settings.gtv.neighbours, len(models))
    usual = np.full(count, terms["weight"])
    found = {
        site: Placing("edges", *map(np.array, zip(*terms["links"][site], strict=True)))
        for site in terms["links"].keys() & job.sites
    }
    if terms["places"]:
        points = (yield from ask_all(job, locate, {"needed": False}))["point"]
        chosen = nearest(np.array(terms["places"]), points, count).sites
        for at in np.flatnonzero(points.any(axis=1)):
            found[job.sites[at]] = Placing("coordinates", chosen[at], usual)
    if by_rows and len(found) < len(job.sites):
        own = yield from ask_all(job, rank_models, {"count": count}, models=models)
        for site, best, rows in zip(job.sites, own["best"], own["rows"], strict=True):
            found.setdefault(site, Placing("rows" if rows else None, best, usual))
    return [found.get(site, Placing(None, np.arange(count), usual)) for site in job.sites]


def _padded(placings: list[Placing]) -> tuple[Array, Array]:
    """Give every site as many edges, by cutting some into lighter ones."""
    width, chosen, weights = max(len(placing.neighbours) for placing in placings), [], []
    for placing in placings:
        picks = np.arange(width) % len(placing.neighbours)
        chosen.append(placing.neighbours[picks])
        weights.append((placing.weights / np.bincount(picks))[picks])
    return np.array(chosen), np.array(weights)

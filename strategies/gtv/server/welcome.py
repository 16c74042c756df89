"""A model for a site that took no part: find its neighbours, then fit it among their models."""

import math
from dataclasses import dataclass

import numpy as np

from data.arrays import Array, squares
from strategies.contract import Arrivals, Fit, Job, Plan, Request, ask
from strategies.gtv.maths.coupling import Coupling
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbourhood import interpolate
from strategies.gtv.maths.neighbours import nearest, union
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.site.newcomers import rank_models, settle_in
from strategies.gtv.site.portraits import locate


@dataclass(frozen=True)
class Terms:
    """What a run stores for its newcomers."""

    sites: list[str]
    """Those that were fitted, whose models are the first."""
    places: list[list[float]] | None
    """Theirs, as unit vectors, if the graph came from coordinates."""
    strength: float | None
    """Alpha times a typical edge's weight; None if there is one model for all."""
    pull: float
    rate: float | None


def terms(fitting: Fitting, alpha: float, places: Array | None) -> Terms:
    job, losses, weights = fitting.job, fitting.losses, fitting.graph.weights
    strength = alpha * float(np.median(weights)) if len(weights) and alpha < math.inf else 0.0
    lone = Coupling.of(Graph.stars(np.zeros(2)), fitting.penalty, strength)
    stiffness = job.settings.gtv.neighbours * lone.stiffness(losses.reach, job.model.size).sum()
    return Terms(
        list(job.sites),
        None if places is None else places.tolist(),
        strength if alpha < math.inf else None,
        float(losses.pull(stiffness)),
        losses.rate,
    )


def receive(job: Job, host: Fit) -> Plan[Arrivals]:
    assert host.welcome is not None
    assert host.groups is not None
    terms, count = Terms(**host.welcome), len(job.sites)
    models = host.weights.options[: len(terms.sites)]
    chosen, placed_by = yield from _neighbours(job, terms, models)

    # The newcomers start where their neighbours alone would put them.
    stars = union(len(models) + count, len(models) + np.arange(count), chosen)
    both = np.concatenate([models, models[chosen].mean(axis=1)])
    penalty, given = PENALTIES[job.settings.gtv.penalty], np.arange(len(both)) < len(models)
    weights = interpolate(stars, penalty, both, given)[len(models) :]
    weights[placed_by == ""] = models.mean(axis=0)
    if terms.strength is not None:
        request = Request(
            settle_in,
            each={"start": weights, "anchors": models[chosen]},
            options={"rows": "all", "rate": terms.rate, "pull": terms.pull}
            | {"strength": terms.strength},
            own={"weights": (job.model.size,)},
            attendance="all",
        )
        weights = (yield from ask(job, request)).own["weights"].astype(models.dtype)

    closest = chosen[np.arange(count), squares(models[chosen] - weights[:, None]).argmin(axis=1)]
    largest = np.bincount(host.groups[: len(models)]).argmax()
    details = {
        site: {"placed_by": way or None, "neighbours": [terms.sites[at] for at in own if way]}
        for site, way, own in zip(job.sites, placed_by.tolist(), chosen, strict=True)
    }
    index = len(host.weights.options) + np.arange(count)
    groups = np.where(placed_by == "", largest, host.groups[closest])
    return Arrivals(index, weights, groups, details)


def _neighbours(job: Job, terms: Terms, models: Array) -> Plan[tuple[Array, Array]]:
    """Return each newcomer's neighbours, and what chose them: nothing if it has neither."""
    count = min(job.settings.gtv.neighbours, len(models))
    chosen = np.tile(np.arange(count), (len(job.sites), 1))
    placed_by = np.full(len(job.sites), "", dtype=object)
    if terms.places:
        request = Request(locate, options={"needed": False}, own={"point": (3,)}, attendance="all")
        points = (yield from ask(job, request)).own["point"]
        chosen = nearest(np.array(terms.places), points, count).sites
        placed_by[points.any(axis=1)] = "coordinates"
    if (rest := placed_by == "").any():
        request = Request(
            rank_models,
            shared={"models": models},
            options={"count": count},
            own={"best": (count,), "loss": (), "rows": ()},
            attendance="all",
        )
        own = (yield from ask(job, request)).own
        rest &= own["rows"] > 0
        chosen[rest], placed_by[rest] = own["best"][rest], "rows"
    return chosen, placed_by

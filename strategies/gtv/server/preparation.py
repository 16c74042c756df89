"""The set-up that does not depend on alpha: the sites' objectives, a start, and the graph."""

import math
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from strategies.engine import Job, Plan, Request, ask, together
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbours import join_nearest
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.server.edges import read_edges
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.learning import learn_graph
from strategies.gtv.server.losses import Losses, survey
from strategies.gtv.server.solvers.base import Effort
from strategies.gtv.site.summaries import locate
from strategies.linear.summaries import Holdout
from strategies.shared.averaging.models import Models
from strategies.shared.averaging.server import Averaging, Regime, run

#: The global model can be rough.
_WARM_UP = Effort(rounds=3, tolerance=1e-2)


def prepare(job: Job, holdout: Holdout | None) -> Plan[tuple[Fitting, Fitting, Array | None]]:
    """Return the problems of the search and of the final fit, and any sites' coordinates.

    If there is a search, neither its problem nor the graph has seen a validation row.
    """
    gtv, data = job.settings.gtv, job.settings.data
    source, plans = gtv.source(data), dict[str, Plan[Any]](final=survey(job, "all"))
    if gtv.alpha == "auto" and not holdout:
        plans["search"] = survey(job, "training")
    if source == "coordinates":
        plans["places"] = _places(job)
    found = dict(zip(plans, (yield from together(job, "survey", [*plans.values()])), strict=True))
    losses: Losses = found.get("search", found["final"])
    if holdout:
        searched = holdout.training if gtv.alpha == "auto" else holdout.whole
        losses = replace(losses, rows="training").summarised(job, searched, holdout.validation)
    if not losses.labelled.any():
        raise FedkinError(
            "Every labelled row is held out for validation, which leaves none to try alphas on. "
            "Set gtv.alpha, or change the split."
        )

    no_edges = Graph.stars(np.arange(len(job.sites)))
    fitting = Fitting(job, losses, no_edges, PENALTIES[gtv.penalty], job.initial_weights())
    if source in ("models", "gradients") or not losses.exact:
        fitting = yield from _warmed_up(fitting)
    if gtv.is_learned(data):
        graph = yield from learn_graph(job, fitting.losses, fitting.start, source)
    elif gtv.edge_file:
        graph = given_graph(job).among(np.arange(len(job.sites)))
    else:
        graph = join_nearest(found["places"], gtv.neighbours)
    search, final = replace(fitting, graph=graph), replace(found["final"], lr=fitting.losses.lr)
    return search, replace(search, losses=final), found.get("places")


def given_graph(job: Job) -> Graph:
    """Read the user's edge file. It may also name the held-out sites, which come last."""
    return read_edges(Path(job.settings.gtv.edge_file), job.sites + job.held_out, job.settings.data)


def _warmed_up(fitting: Fitting) -> Plan[Fitting]:
    """Fit one rough model for all sites, as the start. A network also gets its learning rate."""
    job, losses = fitting.job, fitting.losses
    if losses.exact:  # an infinite alpha gives all sites one model
        solved = yield from fitting.roughly(fitting.coupling(math.inf), _WARM_UP)
        return replace(fitting, start=solved.models.mean(axis=0))
    averaging = Averaging(job, Models.single(job), _WARM_UP.rounds, Regime(rows=losses.rows))
    trained = yield from run(averaging)
    start = trained.models.weights(0)
    return replace(fitting, start=start, losses=replace(losses, lr=trained.lr))


def _places(job: Job) -> Plan[Array]:
    request = Request(locate, options={"needed": True}, attendance="all")
    return (yield from ask(job, request)).own["point"]

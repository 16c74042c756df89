"""The set-up that does not depend on alpha: the sites' objectives, a start, and the graph."""

from dataclasses import replace
from typing import Any

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from strategies.engine import Job, Plan, together
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbours import join_nearest
from strategies.gtv.server.edges import given_graph
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.learning import learn_graph
from strategies.gtv.server.losses import Losses, ask_all, survey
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
    gtv = job.settings.gtv
    source, plans = gtv.source(job.settings.data), dict[str, Plan[Any]](final=survey(job, "all"))
    if gtv.alpha == "auto" and not holdout:
        plans["search"] = survey(job, "training")
    if source == "coordinates":
        plans["places"] = ask_all(job, locate, {"needed": True})
    found = dict(zip(plans, (yield from together(job, "survey", [*plans.values()])), strict=True))
    places = found["places"]["point"] if "places" in found else None
    losses: Losses = found.get("search", found["final"])
    no_edges = Graph.stars(np.arange(len(job.sites)))
    fitting = Fitting(job, losses, no_edges, PENALTIES[gtv.penalty], job.initial_weights())
    if holdout:
        searched = holdout.training if gtv.alpha == "auto" else holdout.whole
        fitting = replace(fitting, losses=replace(losses, rows="training"))
        fitting = fitting.summarised(searched, holdout.validation)
    if not fitting.losses.labelled.any():
        raise FedkinError(
            "Every labelled row is held out for validation, which leaves none to try alphas on. "
            "Set gtv.alpha, or change the split."
        )

    if source in ("models", "gradients") or not losses.exact:
        fitting = yield from _warmed_up(fitting)
    if places is not None:
        graph = join_nearest(places, gtv.neighbours)
    elif gtv.edge_file:
        graph = given_graph(job).among(np.arange(len(job.sites)))
    else:
        graph = yield from learn_graph(fitting, source)
    search, final = replace(fitting, graph=graph), replace(found["final"], lr=fitting.losses.lr)
    return search, replace(search, losses=final), places


def _warmed_up(fitting: Fitting) -> Plan[Fitting]:
    """Fit one rough model for all sites, as the start. A network also gets its learning rate."""
    job, losses = fitting.job, fitting.losses
    if losses.exact:  # an infinite alpha gives all sites one model
        solved = yield from fitting.roughly(fitting.coupling(np.inf), _WARM_UP)
        return replace(fitting, start=solved.models.mean(axis=0))
    averaging = Averaging(job, Models.single(job), _WARM_UP.rounds, Regime(rows=losses.rows))
    trained = yield from run(averaging)
    start = trained.models.weights(0)
    return replace(fitting, start=start, losses=replace(losses, lr=trained.lr))

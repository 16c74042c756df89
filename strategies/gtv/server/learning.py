"""Learning the graph from the sites' rows, in each of five ways."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from base.arrays import Array, Json, solve_each
from strategies.engine import Plan, Request, ask
from strategies.gtv.maths import distributions, two_sample
from strategies.gtv.maths.coupling import PENALTIES
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbours import closest, join_alike, nearest, union
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.losses import ask_all
from strategies.gtv.site import summaries
from strategies.shared.sketch import sketch, sketch_length

#: The pull of a proximal step from the global model, as a share of the typical curvature. Tuned.
_SHRINKAGE = 0.1
#: The alpha of the solution that the graph is rebuilt from, as a share of the balanced one. Tuned.
_SMOOTHING = 1 / 3


def learn_graph(fitting: Fitting, way: str) -> Plan[Graph]:
    """Join each site to those that are most like it, as the learner `way` measures that.

    A site without labels finds its neighbours among the others, by its mean input.
    """
    graph = yield from LEARNERS[way](fitting)
    job, labelled = fitting.job, fitting.losses.labelled
    if labelled.all():
        return graph
    options = {"length": sketch_length(job.schema.width)}
    points = (yield from ask_all(job, summaries.average_inputs, options))["point"]
    points = np.pad(points, ((0, 0), (0, 1)))  # there may be no inputs
    chosen = nearest(points[labelled], points[~labelled], job.settings.gtv.neighbours).sites
    more = union(graph.sites, np.flatnonzero(~labelled), np.flatnonzero(labelled)[chosen])
    return Graph(
        graph.sites, np.vstack([graph.edges, more.edges]), np.append(graph.weights, more.weights)
    )


def _by_models(fitting: Fitting) -> Plan[Graph]:
    """Join sites by their shrunken local models, and again by a fit on that first graph."""
    first = yield from _by_updates(fitting, _SHRINKAGE * fitting.losses.curvature)
    fitting = replace(fitting, graph=first, penalty=PENALTIES["squared"])
    coupling = fitting.coupling(_SMOOTHING * fitting.balance)
    (solved,) = yield from fitting.explore("rebuild the graph", [coupling])
    return _joined(fitting, sketch((solved.models - fitting.start).T, fitting.job.settings.seed).T)


def _by_updates(fitting: Fitting, pull: float = 0) -> Plan[Graph]:
    """Join sites by their proximal steps from the start or, with no pull, by their gradients."""
    job, losses, start = fitting.job, fitting.losses, fitting.start
    if objectives := losses.quadratics:
        moves = objectives.gradients(start)
        if pull:
            moves = -solve_each(objectives.hessian + pull * np.eye(len(start)), moves)
        return _joined(fitting, sketch(moves.T, job.settings.seed).T)
    options = losses.options | {"pull": pull, "length": sketch_length(len(start))}
    own = yield from ask_all(job, summaries.sketch_update, options, weights=start)
    return _joined(fitting, own["point"])


def _by_mmd(fitting: Fitting) -> Plan[Graph]:
    """Join sites by the maximum mean discrepancy between their rows."""
    own = yield from ask_all(fitting.job, summaries.embed, (yield from _scales(fitting)))
    return _joined(fitting, own["point"])


def _by_mmd_test(fitting: Fitting) -> Plan[Graph]:
    """Join sites as `_by_mmd` does, unless the aggregated MMD test tells their rows apart."""
    options = (yield from _scales(fitting)) | {"test": True}
    own = yield from ask_all(fitting.job, summaries.embed, options)
    graph = _joined(fitting, own["point"])
    return graph.keeping(~two_sample.rejects(own["point"], own["null"], graph.edges))


def _by_kl(fitting: Fitting) -> Plan[Graph]:
    """Join sites by the symmetric KL divergence between Gaussians fitted to their rows."""
    job, losses = fitting.job, fitting.losses
    options = (yield from _scales(fitting)) | {"length": summaries.gaussian_size(job)}
    own = yield from ask_all(job, summaries.fit_gaussian, options)
    means, covariances, counts = (x[losses.labelled] for x in (*own.values(), losses.counts))
    distances = distributions.divergences(means, distributions.shrunk(means, covariances, counts))
    found = closest(distances, len(means), len(means), job.settings.gtv.neighbours + 1)
    return join_alike(found, losses.labelled)


#: Each joins only the sites that have labels.
LEARNERS: dict[str, Callable[[Fitting], Plan[Graph]]]
LEARNERS = {
    "models": _by_models,
    "gradients": _by_updates,
    "mmd": _by_mmd,
    "mmd-test": _by_mmd_test,
    "kl": _by_kl,
}


def _scales(fitting: Fitting) -> Plan[Json]:
    """Return the options that scale inputs and targets by their spread over all sites."""
    options, count = fitting.losses.options, fitting.losses.labelled.sum()
    request = Request(summaries.sum_moments, options=options, attendance="all")
    sums = (yield from ask(fitting.job, request)).sums
    variances = sums["squares"] / count - [sums[z] @ sums[z] / count**2 for z in "xy"]
    return options | {"spreads": [float(v**0.5) if v > 0 else 1.0 for v in variances]}


def _joined(fitting: Fitting, points: Array) -> Graph:
    """Join each labelled site to those with the nearest points."""
    labelled, count = fitting.losses.labelled, fitting.job.settings.gtv.neighbours + 1
    return join_alike(nearest(points[labelled], points[labelled], count), labelled)

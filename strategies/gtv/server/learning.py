"""Learning the graph from the sites' rows, in each of four ways."""

from collections.abc import Callable, Mapping

import numpy as np

from base.arrays import Array, Json
from strategies.engine import Job, Plan, Request, ask
from strategies.engine.steps import Step
from strategies.gtv.maths import distributions
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbours import Nearest, closest, join_alike, nearest, union
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.server.fitting import Fitting
from strategies.gtv.server.losses import Losses
from strategies.gtv.site import summaries
from strategies.shared.sketch import sketch, sketch_length

#: The pull of a proximal step from the global model, as a share of the typical curvature. Tuned.
_SHRINKAGE = 0.1
#: The alpha of the solution that the graph is rebuilt from, as a share of the balanced one. Tuned.
_SMOOTHING = 1 / 3


def learn_graph(job: Job, losses: Losses, start: Array, way: str) -> Plan[Graph]:
    """Join each site to those that are most like it, as the learner `way` measures that.

    A site without labels finds its neighbours among the others, by its mean input.
    """
    graph = yield from LEARNERS[way](job, losses, start)
    labelled, rest = np.flatnonzero(losses.labelled), np.flatnonzero(~losses.labelled)
    if not len(rest):
        return graph
    options = {"length": sketch_length(job.schema.width)}
    points = (yield from _ask(job, summaries.average_inputs, options))["point"]
    points = np.column_stack([points, np.zeros(len(points))])  # there may be no inputs
    chosen = nearest(points[labelled], points[rest], job.settings.gtv.neighbours).sites
    more = union(graph.sites, rest, labelled[chosen])
    edges = np.concatenate([graph.edges, more.edges])
    return Graph(graph.sites, edges, np.concatenate([graph.weights, more.weights]))


def _by_models(job: Job, losses: Losses, start: Array) -> Plan[Graph]:
    """Join sites by their shrunken local models, and again by a fit on that first graph."""
    first = yield from _by_updates(job, losses, start, _SHRINKAGE * losses.curvature)
    fitting = Fitting(job, losses, first, PENALTIES["squared"], start)
    coupling = fitting.coupling(_SMOOTHING * fitting.balance)
    (solved,) = yield from fitting.explore("rebuild the graph", [coupling])
    return _joined(job, losses, sketch((solved.models - start).T, job.settings.seed).T)


def _by_updates(job: Job, losses: Losses, start: Array, pull: float = 0) -> Plan[Graph]:
    """Join sites by their proximal steps from `start` or, with no pull, by their gradients."""
    if objectives := losses.quadratics:
        moves = objectives.gradients(start)
        if pull:
            metric = objectives.hessian + pull * np.eye(len(start))
            moves = -np.linalg.solve(metric, moves[..., None])[..., 0]
        return _joined(job, losses, sketch(moves.T, job.settings.seed).T)
    options = losses.options | {"pull": pull, "length": sketch_length(len(start))}
    own = yield from _ask(job, summaries.sketch_update, options, weights=start)
    return _joined(job, losses, own["point"])


def _by_mmd(job: Job, losses: Losses, start: Array) -> Plan[Graph]:
    """Join sites by the maximum mean discrepancy between their rows."""
    own = yield from _ask(job, summaries.embed, (yield from _scales(job, losses)))
    return _joined(job, losses, own["point"])


def _by_kl(job: Job, losses: Losses, start: Array) -> Plan[Graph]:
    """Join sites by the symmetric KL divergence between Gaussians fitted to their rows."""
    options = (yield from _scales(job, losses)) | {"length": summaries.gaussian_size(job)}
    own = yield from _ask(job, summaries.fit_gaussian, options)
    means, spreads, counts = (x[losses.labelled] for x in (*own.values(), losses.counts))
    distances = distributions.divergences(means, distributions.shrunk(means, spreads, counts))
    found = closest(distances, len(means), len(means), job.settings.gtv.neighbours + 1)
    return _graph(losses, found)


#: Each joins only the sites that have labels.
LEARNERS: dict[str, Callable[[Job, Losses, Array], Plan[Graph]]]
LEARNERS = {"models": _by_models, "gradients": _by_updates, "mmd": _by_mmd, "kl": _by_kl}


def _scales(job: Job, losses: Losses) -> Plan[Json]:
    """Return the options that scale inputs and targets by their spread over all sites."""
    request = Request(summaries.sum_moments, options=losses.options, attendance="all")
    sums, count = (yield from ask(job, request)).sums, losses.labelled.sum()
    variances = sums["squares"] / count - [sums[z] @ sums[z] / count**2 for z in "xy"]
    return losses.options | {"spreads": [float(v**0.5) if v > 0 else 1.0 for v in variances]}


def _joined(job: Job, losses: Losses, points: Array) -> Graph:
    """Join each labelled site to those with the nearest points."""
    points = points[losses.labelled]
    return _graph(losses, nearest(points, points, job.settings.gtv.neighbours + 1))


def _graph(losses: Losses, found: Nearest) -> Graph:
    inner = join_alike(found)
    return Graph(len(losses.counts), np.flatnonzero(losses.labelled)[inner.edges], inner.weights)


def _ask(job: Job, step: Step, options: Json, **shared: Array) -> Plan[Mapping[str, Array]]:
    request = Request(step, shared=shared, options=options, attendance="all")
    return (yield from ask(job, request)).own

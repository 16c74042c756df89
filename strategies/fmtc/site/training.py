"""A site's part in a round of ADMM."""

import numpy as np
from scipy import sparse

from base.arrays import Array, Matrix
from base.errors import FedkinError
from data.sites import Site
from models.clustering.feature_maps import Landmarks
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.engine.inputs import Count, Flag
from strategies.fmtc.maths.embedding import LocalProblem
from strategies.fmtc.maths.graph import affinity, neighbours_for
from strategies.fmtc.maths.network import train_hidden
from strategies.fmtc.maths.transfer import advantage
from strategies.fmtc.settings import FMTCSettings
from strategies.fmtc.space import SPACE, Space

_HIDDEN_LR = 0.05  # Adam's learning rate; rule of thumb
#: Gradient steps have diverged if they raise the objective by this factor. Rule of thumb.
_DIVERGED = 1.05


@declare(
    "fmtc.update_map",
    SPACE
    | Inputs(
        each="scale, weight?, start?[features, clusters], target?[features, clusters]",
        options={"clusters": Count, "train_layer": Flag, "rough": Flag},
    ),
    own="map[features, clusters], objective, misfit",
    sums="hidden.weight[features, centred] if train_layer, hidden.bias[features] if train_layer",
)
def update_map(job: Job, site: Site, given: Given) -> Part:
    """Update the embedding F, and then the map W.

    Reveals, in every round, the map W and how well it fits. Its columns are weighted sums of the
    rows, and a tiny cluster's can be close to its rows. With `fmtc.map=network`, also the layer
    after training on the site's rows.
    """
    fmtc, space = job.settings.fmtc, Space.of(given)
    clusters, scale = given["clusters"], given["scale"]
    features, neighbours = space.features(site) / scale, graph(site, space, clusters)
    problem = LocalProblem(features, neighbours, fmtc.alpha, fmtc.rho)
    rng = job.rng("embedding", site.name)
    if "start" in given and given["start"].any():
        target = given["target"]
        start = problem.embedding_near(given["start"], rng)
        embedding = _improve(problem, start, target, fmtc, given["round"])
    else:
        target = np.zeros((space.feature_map.width, clusters))
        embedding = problem.first_embedding(clusters, rng, given["rough"])
    mapping = problem.mapping(embedding, target)

    layer = {}
    if given["train_layer"]:
        train = job.settings.train
        lr = _HIDDEN_LR if train.lr == "auto" else train.lr
        rows = space.directions(site)
        layer = train_hidden(space.parameters, rows, mapping / scale, embedding, lr, train.steps)
        layer = {name: given.get("weight", 1) * values for name, values in layer.items()}
    objective, misfit = problem.objective(embedding, mapping), problem.misfit(embedding, mapping)
    return Part({"map": mapping, "objective": objective, "misfit": misfit}, sums=layer)


@declare(
    "fmtc.compare_maps", SPACE | Inputs(each="scale, others[features, clusters]"), own="transfer"
)
def compare_maps(job: Job, site: Site, given: Given) -> Part:
    """Compare the other sites' map with the site's own, on rows that neither has seen.

    Reveals one score: how much better the other sites' mean map suits the rows than a map that is
    fitted to half of them.
    """
    fmtc, space, others = job.settings.fmtc, Space.of(given), given["others"]
    features, compared = space.features(site) / given["scale"], _compared(site, space)

    def problem_of(rows: Array) -> LocalProblem:
        neighbours = affinity(compared[rows], neighbours_for(len(rows), others.shape[1]))
        return LocalProblem(features[rows], neighbours, fmtc.alpha, fmtc.rho)

    rng = job.rng("halves", site.name)
    transfer = advantage(others, site.fitting.people, problem_of, rng) if others.any() else 0.0
    return Part({"transfer": transfer})


def graph(site: Site, space: Space, clusters: int) -> sparse.csr_array:
    """Return the affinities of the site's rows. They are kept between rounds."""
    neighbours = neighbours_for(len(site.fitting), clusters)
    key = "graph", neighbours, space.key
    return site.remember(key, lambda: affinity(_compared(site, space), neighbours))


def _compared(site: Site, space: Space) -> Matrix:
    """Return the points by which the graph joins rows.

    They are the diffusion coordinates if there are landmarks, and otherwise the directions.
    """
    diffused = isinstance(space.feature_map, Landmarks)
    return space.features(site) if diffused else space.directions(site)


def _improve(
    problem: LocalProblem, start: Array, target: Array, fmtc: FMTCSettings, round: int
) -> Array:
    """Improve F by the steps that `fmtc.solver` names."""
    if fmtc.solver == "polar":
        return problem.polar_steps(start, target)
    size = 1 / (4 + 2 * fmtc.alpha) if fmtc.step == "auto" else fmtc.step
    mapping = problem.mapping(start, target)
    embedding = problem.gradient_steps(start, mapping, size)
    before, after = (problem.objective(f, mapping) for f in (start, embedding))
    if after > _DIVERGED * before + 1e-9:
        raise FedkinError(
            f"FMTC diverged in round {round}: steps of fmtc.step={size:g} raised its objective "
            f"from {before:.3g} to {after:.3g}. Lower fmtc.step, or set it to auto."
        )
    return embedding

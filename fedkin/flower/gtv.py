"""GTVMin as a Flower strategy.

A ClientApp adds no proximal term to its loss, so the rounds are proximal gradient steps: the nodes
train, and the server takes the proximal step of the graph's term.
"""

from collections.abc import Iterable, Sequence
from logging import INFO
from numbers import Real
from typing import Any, Literal

import numpy as np
import scipy
from flwr.common import log

from base.arrays import Array, dots, lengths, unit_rows
from base.errors import FedkinError
from fedkin.flower.strategy import Personalised, Trained
from strategies.gtv.maths.coupling import PENALTIES, Coupling, Penalty
from strategies.gtv.maths.graph import Graph, group_means
from strategies.gtv.maths.neighbours import join_alike, nearest
from strategies.gtv.maths.partitions import separated
from strategies.gtv.maths.smoothing import Quadratics, smooth
from strategies.shared.search import rank
from strategies.shared.sketch import LONG, sketch

#: The alphas to try. Each costs the nodes an evaluation. A budget.
_ALPHAS = np.inf, 10.0, 1.0, 0.1
#: A node that has not trained in a round counts this much, times the share of those that have.
_ABSENT = 0.1
#: The accuracy of the proximal step, relative to an update, and its most iterations. Budgets.
_ACCURACY, _ITERATIONS = 1e-3, 300
#: Models are equal within this share of an update's length. Rule of thumb.
_EQUAL = 0.01


class GTVMin(Personalised):
    """Flower's `FedAvg`, with a model for each node that is drawn towards its neighbours' models.

        result = fedkin.flower.GTVMin().start(grid, initial_arrays, num_rounds=10)
        result.models[node_id], result.groups[node_id]

    It takes `FedAvg`'s arguments, and these:

    - `graph`: edges `(node id, node id)` or `(node id, node id, weight)`. By default, each node is
      joined to those whose models are nearest.
    - `neighbours`: how many of those.
    - `alpha`: the coupling in each round, with the median update's length as the unit. 0 gives
      local models and `inf` one model. By default, the losses decide.
    - `penalty`: `l2`, the network Lasso, or `squared`.
    - `loss_key`: the evaluation metric that is the loss. By default, the one that ends in `loss`.
    """

    def __init__(
        self,
        *args: Any,
        graph: Iterable[Sequence[Any]] | None = None,
        neighbours: int = 5,
        alpha: float | None = None,
        penalty: Literal["l2", "squared"] = "l2",
        **kwargs: Any,
    ) -> None:
        super().__init__(*args, **kwargs)
        if neighbours < 1 or not (alpha or 0) >= 0 or penalty not in ("l2", "squared"):
            raise FedkinError("Give `neighbours` >= 1, `alpha` >= 0, and `penalty` l2 or squared.")
        self.graph = None if graph is None else _edges(graph)
        self.neighbours, self.alpha, self.penalty = neighbours, alpha, penalty

    def _begin(self) -> None:
        self._alpha = np.inf if self.alpha is None else self.alpha
        self._examples: dict[int, float] = {}
        self._directions: dict[int, Array] = {}  # a sketch of each node's last update

    def _update(self, round: int, trained: Trained) -> None:
        fresh = trained.nodes.tolist()
        self._examples |= zip(fresh, trained.examples, strict=True)
        self._directions |= zip(fresh, trained.directions, strict=True)
        nodes = sorted(self._examples)
        models = np.array([self._model(node) for node in nodes])
        length = float(np.median(lengths(trained.updates))) or 1.0
        graph = self._learned(nodes, models / length) if self.graph is None else self._given(nodes)
        present = np.array([node in fresh for node in nodes])
        models[present] = trained.models
        weights = np.array([self._examples[node] for node in nodes], float)
        weights *= np.where(present, 1, _ABSENT * present.mean()) / weights.mean()
        step = _ProximalStep(graph, PENALTIES[self.penalty], models, weights, length)
        if self.alpha is None and round >= self._search_at and len(fresh) > 1:
            self._choose_alpha(round, fresh, [step(alpha)[0][present] for alpha in _ALPHAS])
        models, groups = step(self._alpha)
        self._own = dict(zip(nodes, models, strict=True))
        self.groups, self._placed = dict(zip(nodes, groups.tolist(), strict=True)), set(nodes)
        self._centres = [*group_means(models, groups)]

    def _choose_alpha(self, round: int, nodes: list[int], candidates: list[Array]) -> None:
        """Take the strongest coupling within one paired standard error of the lowest loss."""
        offers = dict(zip(nodes, zip(*candidates, strict=True), strict=True))
        before, losses = self._alpha, np.array([*self._relative_losses(offers).values()])
        if len(losses):
            excess = losses - losses[:, [losses.mean(axis=0).argmin()]]
            # A single node's large gain is no noise, and must not widen its own margin.
            errors = scipy.stats.median_abs_deviation(excess, scale="normal") / len(losses) ** 0.5
            self._alpha = _ALPHAS[rank(excess.mean(axis=0), margins=errors)[0]]
            log(INFO, "aggregate_train: The losses favour alpha=%g", self._alpha)
        self._searched(round, changed=self._alpha != before)

    def _learned(self, nodes: list[int], models: Array) -> Graph:
        """Join the nodes whose models, after their last updates, depart alike from the mean."""
        if len(nodes) == 1:
            return Graph.stars(np.zeros(1))
        points = sketch(models.T, 0, LONG).T + [self._directions[node] for node in nodes]
        points = unit_rows(points - points.mean(axis=0))
        graph = join_alike(nearest(points, points, self.neighbours + 1), np.ones(len(nodes), bool))
        # In so many dimensions all distances are alike, and only the angle shows a wrong edge.
        cosines = dots(*points[graph.edges.T])
        return Graph(len(nodes), graph.edges, graph.weights * cosines**2).keeping(cosines > 0)

    def _given(self, nodes: list[int]) -> Graph:
        """Return the user's graph among these nodes."""
        assert self.graph is not None
        numbers = {node: at for at, node in enumerate(nodes)}
        edges = {ends: weight for ends, weight in self.graph.items() if ends <= numbers.keys()}
        if self.graph and not set(self._grid.get_node_ids()) & set[int]().union(*self.graph):
            raise FedkinError(
                "`graph` names no connected node. Use the ids of grid.get_node_ids()."
            )
        ends = np.array([[numbers[node] for node in edge] for edge in edges], int).reshape(-1, 2)
        return Graph(len(nodes), ends, np.array([*edges.values()], float))


class _ProximalStep:
    """Minimises sum_i weights_i / 2 * |z_i - models_i|^2 + the graph's term, in units of `length`.

    The solution lies in the span of the models, and the penalties ignore rotations. So it is found
    in a basis of that span, which has no more dimensions than there are nodes.
    """

    def __init__(
        self, graph: Graph, penalty: Penalty, models: Array, weights: Array, length: float
    ) -> None:
        self._graph, self._penalty = graph, penalty
        self._mean = (weights / weights.sum()).astype(models.dtype) @ models
        left, sizes, basis = np.linalg.svd(models - self._mean, full_matrices=False)
        points, self._basis = (left * sizes / length).astype(float), length * basis
        self._sites = Quadratics(points, np.zeros_like(points), weights, 1.0)

    def __call__(self, alpha: float) -> tuple[Array, Array]:
        """Return each node's model and group."""
        graph, z = self._graph, self._sites.points
        if alpha == np.inf:
            return np.tile(self._mean, (graph.sites, 1)), np.zeros(graph.sites, int)
        if alpha and len(graph.edges):
            coupling = Coupling(graph, self._penalty, alpha)
            z = smooth(coupling, self._sites, coupling.at_rest(z), _ACCURACY**2, _ITERATIONS).models
        return self._mean + z.astype(self._mean.dtype) @ self._basis, separated(graph, z, _EQUAL)


def _edges(graph: Iterable[Sequence[Any]]) -> dict[frozenset[int], float]:
    """Return each edge's weight. Loops and edges of weight 0 have no effect, and are dropped."""
    edges = {}
    for edge in graph:
        weight = edge[2] if len(edge) == 3 else 1.0
        if len(edge) not in (2, 3) or not (
            isinstance(weight, Real) and 0 <= float(weight) < np.inf
        ):
            raise FedkinError(f"The edge {edge!r} is not two node ids, and any weight >= 0.")
        if weight and len(ends := frozenset(map(int, edge[:2]))) == 2:
            edges[ends] = float(weight)
    return edges

"""IFCA as a Flower strategy."""

from logging import WARNING
from typing import Any

import numpy as np
from flwr.common import log

from base.arrays import Array, squares, unit_rows
from base.errors import FedkinError
from fedkin.flower.strategy import Personalised, Trained
from strategies.gtv.maths.graph import group_means
from strategies.ifca.maths.grouping import first_groups
from strategies.ifca.maths.pruning import Centred, prune

#: A search cuts a group into at most so many parts, each of which costs its nodes an evaluation.
_PARTS = 6  # a budget
#: The smallest group that may be split. Fewer nodes cannot show how losses vary by chance.
_FEWEST = 4
#: In pruning's t-test, a node's mean loss counts as so many rows. Tuned.
_ROWS = 10


class IFCA(Personalised):
    """Flower's `FedAvg`, with a model for each cluster of nodes.

        result = fedkin.flower.IFCA().start(grid, initial_arrays, num_rounds=10)
        result.models[node_id], result.groups[node_id]

    All nodes start in one group. A group is split if the nodes whose updates are alike also have
    lower losses on each other's models. Now and then, each node chooses the model with its lowest
    loss. It takes `FedAvg`'s arguments, and these:

    - `clusters`: the most groups. It keeps only as many as the losses show a need for.
    - `recheck`: nodes choose anew once in so many rounds. 1 is the paper's.
    - `loss_key`: the evaluation metric that is the loss. By default, the one that ends in `loss`.
    """

    def __init__(self, *args: Any, clusters: int = 128, recheck: int = 5, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        if min(clusters, recheck) < 1:
            raise FedkinError("`clusters` and `recheck` must be at least 1.")
        self.clusters, self.recheck = clusters, recheck

    def _update(self, round: int, trained: Trained) -> None:
        self._drop_unused()
        before = len(self._centres)
        large = [x for x in self._by_group(trained).values() if len(x.nodes) >= _FEWEST]
        if round == 1 and not large and self.clusters > 1:
            log(
                WARNING,
                "IFCA finds groups only in a round in which at least %s nodes train, and %s did. "
                "Raise `fraction_train` or `min_train_nodes`.",
                _FEWEST,
                len(trained.nodes),
            )
        if round >= self._search_at and large and before < self.clusters:
            self._split(large)
            self._searched(round, changed=len(self._centres) > before)
        for group, members in self._by_group(trained).items():
            self._centres[group] = members.mean
        if round % self.recheck == 0:
            self._placed = set()
            if 1 < len(self._centres) < self.clusters:  # needless groups merge by choosing this
                self._centres.append(trained.mean)
        elif len(self._centres) > before:  # the nodes that did not train have a new choice
            self._placed = set(trained.nodes.tolist())

    def _drop_unused(self) -> None:
        used = sorted(set(self.groups.values()))
        self._centres = [self._centres[group] for group in used]
        self.groups = {node: used.index(group) for node, group in self.groups.items()}

    def _by_group(self, trained: Trained) -> dict[int, Trained]:
        groups = np.array([self.groups[node] for node in trained.nodes.tolist()])
        return {group: trained.take(groups == group) for group in np.unique(groups).tolist()}

    def _split(self, groups: list[Trained]) -> None:
        """Cut each group into parts by its updates, and keep the parts that its nodes need."""
        proposals = [(members.nodes.tolist(), *_proposal(members)) for members in groups]
        offers = {node: models for nodes, _, models in proposals for node in nodes}
        losses = self._relative_losses(offers)
        for nodes, distances, models in proposals:
            answered = [at for at, node in enumerate(nodes) if node in losses]
            if len(answered) <= len(models):
                continue
            evidence = _evidence(
                distances[answered], np.array([losses[nodes[x]] for x in answered])
            )
            kept, _ = prune(evidence, self.clusters - len(self._centres) + 1, 1)
            numbers = [self.groups[nodes[0]]]
            for part in kept[1:]:
                numbers.append(len(self._centres))
                self._centres.append(models[part])
            for node, choice in zip(nodes, distances[:, kept].argmin(axis=1), strict=True):
                self.groups[node] = numbers[choice]


def _proposal(members: Trained) -> tuple[Array, list[Array]]:
    """Cut nodes into parts. Return each update's distance from each part's, and their models."""
    points, nodes = members.directions, len(members.nodes)
    parts = first_groups(points[:, None], np.ones((nodes, 1)), min(_PARTS, (nodes + 1) // 2))
    points = unit_rows(points - points.mean(axis=0))
    means = group_means(points, parts)
    models = [members.take(parts == part).mean for part in range(len(means))]
    return squares(points[:, None] - means), models


def _evidence(distances: Array, losses: Array) -> Centred:
    """Return what pruning needs, from each node's loss on each part's model.

    A node chooses by its update, and so not by the losses on which its choice is tested. It sends
    no variance, so the nodes of all parts estimate one together, as in an analysis of variance.
    """
    (nodes, models), parts = losses.shape, np.unique(distances.argmin(1), return_inverse=True)[1]
    freedom = (nodes - parts.max() - 1) * max(models - 1, 1)
    variance = np.square(losses - group_means(losses, parts)[parts]).sum() / freedom
    covariances = np.tile(_ROWS**2 * variance * np.eye(models), (nodes, 1, 1))
    return Centred(distances, np.full((nodes, 1), _ROWS), _ROWS * losses[:, None], covariances)

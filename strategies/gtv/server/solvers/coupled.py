"""The neighbour-coupled solvers: a site's next model depends only on its neighbours' last ones."""

from functools import cached_property

import numpy as np

from base.arrays import Array, times
from strategies.engine import Replies, Request, State
from strategies.gtv.maths.coupling import projected
from strategies.gtv.maths.smoothing import equalised
from strategies.gtv.server.losses import FAINT
from strategies.gtv.server.solvers.base import Solver
from strategies.shared.training import learning_rates


class _Averaging(Solver):
    """The solvers that draw a site to the weighted mean of its neighbours' models.

    The squared penalty does just that when the neighbours are held fixed. With any other penalty,
    such steps stall away from the optimum. With strongly convex objectives, a step shrinks the
    largest distance of any site from its optimum, so these solvers converge under any delay.
    """

    squared_only, delayed = True, "models"

    @cached_property
    def pulls(self) -> Array:
        pulls = 2 * self.coupling.alpha * self.coupling.graph.degrees
        return np.asarray(np.maximum(pulls, FAINT * self.losses.rho), self.job.model.dtype)

    def centres(self, state: State) -> Array:
        graph, models = self.coupling.graph, state["models"]
        means = graph.neighbour_means(models)
        if self.delay:  # each direction of an edge has a delay of its own
            sites, others = graph.edges.ravel(), graph.edges[:, ::-1].ravel()
            shares = graph.weights.repeat(2) / graph.degrees[sites]
            np.add.at(means, sites, times(shares, self.stale(state, others) - models[others]))
        return means.astype(self.job.model.dtype)

    def moved(self, state: State, replies: Replies, weights: Array) -> dict[str, Array]:
        """Return the solution in which the sites that answered have these `weights`."""
        models = state["models"].copy()
        models[replies.index] = weights[replies.index]
        duals = 2 * self.coupling.strengths[:, None] * (self.coupling.graph.incidence @ models)
        return {"models": models, "duals": duals.astype(models.dtype)}


class FedRelax(_Averaging):
    """Each site minimises the objective over its own model."""

    name = "fedrelax"

    def request(self, state: State) -> Request:
        return self.solving(self.centres(state), self.pulls, state["models"])

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        tangents = self.solved(state, replies, self.centres(state), self.pulls)
        return tangents._asdict() | self.moved(state, replies, tangents.points)


class FedGD(_Averaging):
    """Each site takes a gradient step on the objective, of the size that its curvature allows."""

    name = "fedgd"

    def request(self, state: State) -> Request:
        return self.evaluating(state["models"])

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        models, pulls, bounds = state["models"], self.pulls[:, None], self.losses.bounds
        tangents = self.evaluated(state, replies, models)
        gradients = tangents.gradients + pulls * (models - self.centres(state))
        lr = self.losses.lr or learning_rates(self.job)[0]
        smoothness = bounds.smoothness[:, None] if bounds else 1 / lr
        stepped = models - gradients / (smoothness + pulls)
        inside = projected(stepped, self.coupling.radius)
        moved = self.moved(state, replies, inside)
        if self.coupling.radius:  # the bound's dual variables are the forces that it resisted
            forces = (smoothness + pulls) * (stepped - inside)
            moved["duals"] = np.vstack([moved["duals"], forces], dtype=models.dtype)
        return tangents._asdict() | moved


class PrimalDual(Solver):
    """Chambolle and Pock's method: a proximal step at the sites, then one on the dual variables."""

    name = "primal-dual"

    def request(self, state: State) -> Request:
        return self.solving(self._centres(state), self._pulls, state["points"])

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        coupling, before = self.coupling, state["points"]
        tangents = self.solved(state, replies, self._centres(state), self._pulls)
        # Those who answer must stand in for the rest, which is stable only with a shorter step.
        share = len(replies.index) / len(before)
        ahead = tangents.points + (tangents.points - before) / share
        steps = self._steps * 2 * share / (1 + share)
        wanted = state["duals"] / steps[:, None] + coupling.incidence @ ahead
        kept = coupling.prox(wanted, coupling.split(steps)[0])
        duals = (steps[:, None] * (wanted - kept)).astype(before.dtype)
        models = equalised(coupling.graph, tangents.points, coupling.split(kept)[0])
        return tangents._asdict() | {"models": projected(models, coupling.radius), "duals": duals}

    def _centres(self, state: State) -> Array:
        divergence = self.coupling.divergence @ state["duals"]
        return np.asarray(state["points"] - divergence / self._pulls[:, None])

    @cached_property
    def _steps(self) -> Array:
        """Each edge's dual step size.

        A weak edge's follows its stiffness. A strong one's is bounded, or it would freeze its
        sites. The bound on the norm counts as an infinitely strong edge.
        """
        stiffness = self.coupling.stiffness(self.losses.distance, self.job.model.size)
        stiffness = np.append(stiffness, np.full(len(self.start.duals) - len(stiffness), np.inf))
        return np.asarray(1 / (1 / (2 * stiffness) + 2 / self.losses.rho))

    @cached_property
    def _pulls(self) -> Array:
        pulls = 2 * abs(self.coupling.divergence) @ self._steps
        return np.asarray(np.maximum(pulls, FAINT * self.losses.rho), self.job.model.dtype)

"""What all solvers share: their state, their two kinds of request, and when to stop."""

from abc import abstractmethod
from typing import ClassVar, NamedTuple

import numpy as np

from base.arrays import Array, times
from strategies.engine import Job, Phase, Replies, Request, State
from strategies.gtv.maths import certificate
from strategies.gtv.maths.certificate import Tangents
from strategies.gtv.maths.coupling import Coupling, Solution
from strategies.gtv.server.losses import Losses
from strategies.gtv.site import solving
from strategies.gtv.site.objectives import is_small


class Effort(NamedTuple):
    """How a solver runs: for so many rounds, or until this gap or residual."""

    rounds: int
    tolerance: float
    delay: int = 0
    """The bound on asynchrony, in rounds."""


class Solver(Phase):
    """The rounds of one solver of GTVMin.

    The state holds a `Solution` and the sites' last `Tangents`. The last state holds only the
    `Solution`.

    A `delay` simulates the partially asynchronous model of Bertsekas and Tsitsiklis. A site updates
    in random rounds, at least once in any `delay + 1`, from values that are up to `delay` rounds
    old. The state then also holds those `earlier` values. The certificate holds at any age.
    """

    squared_only: ClassVar[bool] = False
    delayed: ClassVar[str] = ""
    """The array of the state that reaches the sites late. Without one, a delay is refused."""
    delay = 0

    def __init__(
        self, job: Job, losses: Losses, coupling: Coupling, start: Solution, effort: Effort
    ) -> None:
        super().__init__(job, effort.rounds)
        self.losses, self.coupling, self.start = losses, coupling, start
        self.tolerance = effort.tolerance
        if effort.delay:  # a further attribute would change the fingerprints in old checkpoints
            self.delay = effort.delay
        self._smoothing, self._options = losses.smoothing(coupling), losses.options
        if losses.bounds and losses.bounds.certifiable and losses.bounds.intercepts:
            self._options["curvature"] = True  # a classifier's certificate needs it

    @abstractmethod
    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        """Return the arrays that this round changes."""

    def begin(self) -> State:
        # Until a site answers, it is taken to balance the duals on it, with an unbounded error.
        models, duals = self.start
        zeros, divergence = np.zeros(len(models)), self.coupling.divergence @ duals
        tangents = Tangents(models, zeros, -divergence, zeros + np.inf, zeros)
        return State(self.start._asdict() | tangents._asdict())

    def update(self, state: State, replies: Replies) -> State:
        arrays = state.arrays | self.advance(state, self._awake(state, replies))
        if self.delay:
            arrays["earlier"] = self._versions(state)[: self.delay]
        metrics = self._progress(solution_of(arrays), tangents_of(arrays))
        converged = metrics.get("gap", metrics.get("residual", np.inf)) <= self.tolerance
        if converged or state.round + 1 >= self.rounds:
            arrays = solution_of(arrays)._asdict()
        info = {}
        if not self.losses.exact and "objective" in metrics:  # a network never meets the tolerance
            loss = metrics["objective"] / max(int(self.losses.labelled.sum()), 1)
            info["losses"] = [*state.info.get("losses", []), loss]
        return State(arrays, info, metrics, converged)

    def stale(self, state: State, sites: Array) -> Array:
        """Return these sites' rows of the `delayed` array, each as it was a random time ago."""
        versions = self._versions(state)
        ages = self.job.rng("ages", round=state.round).integers(len(versions), size=len(sites))
        return np.asarray(versions[ages, sites])

    def _versions(self, state: State) -> Array:
        """Return the `delayed` array of this round and of the last few, the newest first."""
        now = state[self.delayed][None]
        return np.concatenate([now, state.arrays.get("earlier", now[:0])])

    def _awake(self, state: State, replies: Replies) -> Replies:
        """Keep the replies of the sites that update in this round: by a coin, or as it is due."""
        if not self.delay:
            return replies
        coins = self.job.rng("awake", round=state.round).random(len(self.job.sites)) < 0.5
        kept = coins[replies.index] | ((replies.index + state.round) % (self.delay + 1) == 0)
        own = {name: rows[kept] for name, rows in replies.own.items()}
        return Replies(replies.index[kept], own, {}, [])

    def solving(self, centres: Array, pulls: Array, starts: Array) -> Request:
        """Ask each site for its proximal step."""
        each = {"centre": centres, "pull": pulls} | self._smoothing
        if not (self.job.model.family.quadratic and is_small(self.job)):  # the solve is iterative
            each["start"] = starts
        return Request(solving.solve, {}, each, self._options, attendance="sample")

    def solved(self, state: State, replies: Replies, centres: Array, pulls: Array) -> Tangents:
        """Return all sites' tangents, after the replies to `solving`."""
        weights, at = replies.own["weights"], replies.index
        return _updated(state, replies, weights, times(pulls[at], centres[at] - weights))

    def evaluating(self, weights: Array, hessian: bool = False) -> Request:
        """Ask each site for its loss and derivatives at its row of `weights`."""
        options = self._options | {"gradient": True, "hessian": hessian}
        each = {"weights": weights} | self._smoothing
        return Request(solving.evaluate, {}, each, options, attendance="sample")

    def evaluated(self, state: State, replies: Replies, weights: Array) -> Tangents:
        """Return all sites' tangents, after the replies to `evaluating`."""
        return _updated(state, replies, weights[replies.index], replies.own["gradient"])

    def _progress(self, solution: Solution, tangents: Tangents) -> dict[str, float]:
        """Return the objective, and the gap or residual; nothing until every site has answered."""
        coupling, bounds = self.coupling, self.losses.bounds
        if np.isinf(tangents.errors).any():
            return {}
        if bounds is None:
            objective = float(tangents.values.sum()) + coupling.value(solution.models)
        else:
            objective = certificate.objective(
                coupling, solution.models, tangents, bounds.smoothness
            )
            if bounds.certifiable:
                gap = certificate.gap(coupling, solution, tangents, bounds)
                return {"objective": objective, "gap": gap}
        curvature, shape = self.losses.curvature, self.losses.shape
        residual = certificate.residual(coupling, solution, tangents, curvature, shape)
        return {"objective": objective, "residual": residual}


def _updated(state: State, replies: Replies, points: Array, gradients: Array) -> Tangents:
    """Return the state's tangents, with new ones for the sites that have answered."""
    own = replies.own
    new = points, own["loss"], gradients, own.get("error", 0), own.get("curvature", 0)
    tangents = Tangents(*map(np.copy, tangents_of(state.arrays)))
    for array, rows in zip(tangents, new, strict=True):
        array[replies.index] = rows
    return tangents


def solution_of(arrays: dict[str, Array]) -> Solution:
    return Solution(arrays["models"], arrays["duals"])


def tangents_of(arrays: dict[str, Array]) -> Tangents:
    # A network's checkpoint may be from before there were curvatures.
    known = {"curvatures": np.zeros(len(arrays["values"])), **arrays}
    return Tangents(*(known[name] for name in Tangents._fields))

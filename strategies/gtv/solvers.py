"""The two solvers. They differ in the centres that they send, and what they do with replies."""

from abc import abstractmethod
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from data.arrays import Array
from strategies.contract import Job, Phase, Replies, Request, State
from strategies.gtv import site
from strategies.gtv.maths.anderson import accelerate
from strategies.gtv.maths.coupling import Coupling, Smoothed, Smoother
from strategies.gtv.maths.penalties import Squared
from strategies.training import ROUNDS, relative_change

#: Exact solvers stop by their tolerance, so their cap can be generous.
_EXACT_ROUNDS = 300
_OVER_RELAXATION = 1.6


@dataclass(frozen=True)
class Losses:
    """What the server knows of the sites' objectives."""

    exact: bool
    """Whether sites solve their problems exactly."""
    rho: float
    """A pull that balances them."""
    bend: float
    """Their typical curvature."""
    floors: Array | None = None
    """Their constants of strong convexity, if all are positive. Then a gap can be certified."""


class Solver(Phase):
    """The state's `answer` holds the models so far, and `forces` the edges' dual variables."""

    def __init__(self, job: Job, coupling: Coupling, losses: Losses, start: Array) -> None:
        super().__init__(job, job.settings.rounds_or(_EXACT_ROUNDS if losses.exact else ROUNDS))
        self.coupling = coupling
        self.losses = losses
        self.start = start

    @abstractmethod
    def problems(self, state: State) -> tuple[Array, Array]:
        """Return each site's centre and pull."""

    @abstractmethod
    def advance(self, state: State, replies: Replies) -> tuple[dict[str, Array], float]:
        """Return the next arrays, and a relative residual that is 0 only at a solution."""

    def begin(self) -> State:
        answer = np.tile(self.start.astype(np.float64), (len(self.job.sites), 1))
        forces = np.zeros((len(self.coupling.graph.edges), len(self.start)))
        return State({"answer": answer, "forces": forces})

    def request(self, state: State) -> Request:
        centres, pulls = self.problems(state)
        certify, shape, dtype = self.losses.floors is not None, self.start.shape, self.start.dtype
        return Request(
            site.solve,
            each={
                "centre": centres.astype(dtype),
                "pull": pulls,
                "answer": state["answer"].astype(dtype),
            },
            options={"certify": certify},
            own={"weights": shape, "loss": ()} | ({"gradient": shape} if certify else {}),
            attendance="sample",
        )

    def update(self, state: State, replies: Replies) -> State:
        arrays, residual = self.advance(state, replies)
        metrics = {"loss": float(replies.own["loss"].mean()), "residual": residual}
        if not self.everyone(replies):
            return State(arrays, metrics=metrics)
        tolerance = self.job.settings.gtv.tolerance
        objective = float(replies.own["loss"].sum()) + self.coupling.value(state["answer"])
        metrics["objective"] = objective
        if self.losses.floors is None:
            return State(arrays, metrics=metrics, converged=residual <= tolerance)
        gradients = replies.own["gradient"]
        gap = self.coupling.gap(state["answer"], state["forces"], gradients, self.losses.floors)
        metrics["gap"] = gap / max(objective, 1e-12)
        # The certificate is for the answer that the sites have just seen, so that one stands.
        converged = metrics["gap"] <= tolerance
        return State(state.arrays if converged else arrays, metrics=metrics, converged=converged)

    def everyone(self, replies: Replies) -> bool:
        return len(replies.index) == len(self.job.sites)


class FedRelax(Solver):
    """Each site minimises the objective with its neighbours' models held fixed.

    With any other penalty than the squared one, that stalls away from the optimum.
    """

    name = "fedrelax"

    def problems(self, state: State) -> tuple[Array, Array]:
        return self.coupling.graph.neighbour_means(state["answer"]), self._pulls

    def advance(self, state: State, replies: Replies) -> tuple[dict[str, Array], float]:
        answer = replies.over("weights", state["answer"])
        forces = Squared().gradient(self.coupling.graph.incidence @ answer, self.coupling.strengths)
        # A strong pull makes the steps small long before the answer is right.
        stiffness = max(float(self._pulls.max()) / self.losses.rho, 1)
        residual = stiffness * relative_change(answer, state["answer"])
        return {"answer": answer, "forces": forces}, residual

    @cached_property
    def _pulls(self) -> Array:
        return 2 * self.coupling.alpha * self.coupling.graph.degrees


class ADMM(Solver):
    """Sites return w = prox(v); the server smooths 2w - v into z, and moves v by z - w."""

    name = "admm"

    def begin(self) -> State:
        state = super().begin()
        answer, forces = state["answer"], state["forces"]
        memory = np.empty((0, *answer.shape))
        mine = {"centres": answer, "replies": answer, "differences": forces}
        return State(state.arrays | mine | {"points": memory, "steps": memory})

    def problems(self, state: State) -> tuple[Array, Array]:
        return state["centres"], np.full(len(self.job.sites), self.losses.rho)

    def advance(self, state: State, replies: Replies) -> tuple[dict[str, Array], float]:
        centres, solved = state["centres"], replies.over("weights", state["replies"])
        # The inner solve need only be accurate beside what the outer one has yet to do.
        accuracy = 1e-4 * float(np.linalg.norm(solved - state["answer"]))
        start = Smoothed(state["answer"], state["differences"], state["forces"])
        smoothed = self._smoother(2 * solved - centres, start, accuracy)
        step = smoothed.models - solved
        points, steps = state["points"], state["steps"]
        if self.losses.exact and self.everyone(replies):
            centres, points, steps = accelerate(points, steps, centres, _OVER_RELAXATION * step)
        else:  # both accelerations rely on every reply being exact and fresh
            centres, points, steps = centres.copy(), points[:0], steps[:0]
            centres[replies.index] += step[replies.index]
        arrays = {
            "answer": self._smoother.fused(smoothed),
            "forces": smoothed.forces,
            "differences": smoothed.differences,
            "centres": centres,
            "replies": solved,
            "points": points,
            "steps": steps,
        }
        return arrays, relative_change(arrays["answer"], solved)

    @cached_property
    def _smoother(self) -> Smoother:
        return Smoother(self.coupling, self.losses.rho)


SOLVERS: dict[str, type[Solver]] = {solver.name: solver for solver in (ADMM, FedRelax)}

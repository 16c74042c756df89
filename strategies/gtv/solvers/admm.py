"""ADMM with Anderson acceleration. The sites solve their part, and the server the graph's."""

from functools import cached_property

import numpy as np

from data.arrays import Array, squares
from strategies.contract import Replies, Request, State
from strategies.gtv.maths.anderson import accelerate
from strategies.gtv.maths.smoothing import Quadratics, smooth
from strategies.gtv.server.losses import FAINT
from strategies.gtv.solvers.base import Solver, solution_of

_RELAXATION = 1.6
#: The server's solve need only be accurate beside what the rounds have yet to do.
_ACCURACY = 1e-3
_EXACT_ITERATIONS = 300
#: A network's replies are rough anyway, and the next round's solve goes on from this one.
_ROUGH_ITERATIONS = 5


class ADMM(Solver):
    """Sites return w = prox(v). The server smooths 2w - v into z, and moves v by z - w."""

    name = "admm"

    def begin(self) -> State:
        arrays = super().begin().arrays
        centres = arrays["points"] + arrays["slopes"] / self._pulls[:, None]
        memory = np.empty((0, *centres.shape))
        return State(arrays | {"centres": centres, "past": memory, "steps": memory})

    def request(self, state: State) -> Request:
        return self.solving(state["centres"], self._pulls, state["points"])

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        pulls, exact = self._pulls, self.losses.exact
        tangents = self.solved(state, replies, state["centres"], pulls)
        points, slopes = tangents.points, tangents.slopes
        solution = smooth(
            self.coupling,
            Quadratics(points, slopes, pulls, float(pulls.max())),
            solution_of(state.arrays),
            accuracy=_ACCURACY * float(pulls @ squares(points - state["models"])),
            iterations=_EXACT_ITERATIONS if exact else _ROUGH_ITERATIONS,
        )
        # An absent site's v is still the one that it last answered.
        centres, step = points + slopes / pulls[:, None], solution.models - points
        past, steps = state["past"][:0], state["steps"][:0]
        if exact and len(replies.index) == len(points):
            units = np.sqrt(pulls)[:, None]
            centres, past, steps = accelerate(
                state["past"], state["steps"], units * centres, units * self._relaxations * step
            )
            centres = centres / units
        else:  # both accelerations rely on every reply being exact and fresh
            centres = centres + step
        mine = {"centres": centres, "past": past, "steps": steps}
        return solution._asdict() | tangents._asdict() | mine

    @cached_property
    def _pulls(self) -> Array:
        """A site without rows has nothing to say, so the server alone finds its model."""
        losses, coupling = self.losses, self.coupling
        stiffness = coupling.graph.at_sites(coupling.stiffness(losses.reach, self.job.model.size))
        pulls = losses.pull(stiffness)
        return np.where(losses.labelled, pulls, FAINT * pulls).astype(self.job.model.dtype)

    @cached_property
    def _relaxations(self) -> Array:
        """Under a faint pull, the plain step is already exact."""
        return 1 + (_RELAXATION - 1) * self._pulls[:, None] / self.losses.rho

"""ADMM with Anderson acceleration. The sites solve their part, and the server the graph's."""

import numpy as np

from base.arrays import Array, squares, times
from strategies.engine import Job, Replies, Request, State
from strategies.gtv.maths.anderson import accelerate
from strategies.gtv.maths.coupling import Coupling, Solution
from strategies.gtv.maths.smoothing import Quadratics, smooth
from strategies.gtv.server.losses import Losses
from strategies.gtv.server.solvers.base import Effort, Solver, solution_of

_RELAXATION = 1.6  # over-relaxation, at OSQP's default
#: The server's solve need only be accurate beside what the rounds have yet to do. Tuned.
_ACCURACY = 1e-3
_EXACT_ITERATIONS = 300
#: A network's replies are rough anyway, and the next round's solve goes on from this one.
_ROUGH_ITERATIONS = 5


class ADMM(Solver):
    """Rounds of ADMM, in its Douglas-Rachford form.

    Sites return w = prox(v). The server smooths 2w - v into z, and moves v by z - w. In the state,
    `centres` is the next v, and `answered` the one that each site last answered.
    """

    name, delayed = "admm", "centres"

    def __init__(
        self, job: Job, losses: Losses, coupling: Coupling, start: Solution, effort: Effort
    ) -> None:
        super().__init__(job, losses, coupling, start, effort)
        metric = losses.pulls(coupling, job.model.size)
        self._pulls, self._root, self._inverse_root = (
            metric.power(exponent).astype(job.model.dtype) for exponent in (1, 0.5, -0.5)
        )
        self._scale = float(metric.typical.max()) * losses.unevenness**0.25
        self._accuracy = _ACCURACY / losses.unevenness**0.5
        # Under a faint pull, the plain step is already exact.
        self._relaxations = 1 + (_RELAXATION - 1) * metric.typical[:, None] / losses.rho

    def begin(self) -> State:
        arrays, inverse = super().begin().arrays, self._inverse_root
        # A start's duals may come from other rows, and a site without any would magnify them.
        gradients = arrays["gradients"] * self.losses.labelled[:, None]
        offsets = times(inverse, times(inverse, gradients))
        centres, memory = arrays["points"] + offsets, np.empty((0, *offsets.shape))
        mine = {"centres": centres, "answered": centres, "past": memory, "steps": memory}
        return State(arrays | mine)

    def request(self, state: State) -> Request:
        return self.solving(self._centres(state), self._pulls, state["points"])

    def _centres(self, state: State) -> Array:
        return self.stale(state, np.arange(len(self.job.sites))) if self.delay else state["centres"]

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        root, exact, sent = self._root, self.losses.exact, self._centres(state)
        tangents = self.solved(state, replies, sent, self._pulls)
        solution = smooth(
            self.coupling,
            Quadratics(tangents.points, tangents.gradients, self._pulls, self._scale),
            solution_of(state.arrays),
            accuracy=self._accuracy * squares(times(root, tangents.points - state["models"])).sum(),
            iterations=_EXACT_ITERATIONS if exact else _ROUGH_ITERATIONS,
        )
        answered, step = state["answered"].copy(), solution.models - tangents.points
        answered[replies.index] = sent[replies.index]
        if exact and not self.delay and len(replies.index) == len(answered):
            point, step = times(root, answered), times(root, self._relaxations * step)
            mixed, past, steps = accelerate(state["past"], state["steps"], point, step)
            centres = times(self._inverse_root, mixed)
        else:  # both accelerations rely on every reply being exact and fresh
            centres, past, steps = answered + step, state["past"][:0], state["steps"][:0]
        mine = {"centres": centres, "answered": answered, "past": past, "steps": steps}
        return solution._asdict() | tangents._asdict() | mine

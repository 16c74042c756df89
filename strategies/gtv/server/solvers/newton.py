"""Newton's method: sites send their Hessians, and the server solves GTVMin on those quadratics."""

import numpy as np

from base.arrays import Array, dots
from strategies.engine import Replies, Request, State
from strategies.gtv.maths.certificate import Tangents
from strategies.gtv.maths.coupling import Solution
from strategies.gtv.maths.smoothing import Quadratics, smooth
from strategies.gtv.server.solvers.base import Solver, solution_of

#: Added to the Hessians, as a share of the balanced pull, so that flat directions stay put.
_DAMPING = 1e-11
#: The same, along a shift of all intercepts. Rule of thumb.
_SHIFT = 1e-3
#: The server's solve aims this far below the tolerance.
_MARGIN = 1e-6
_ITERATIONS = 3000
#: Armijo's condition, with its customary constant.
_SUFFICIENT = 1e-4


class Newton(Solver):
    """`base` is the last accepted point, `height` its objective, and `descent` its derivative."""

    name = "newton"

    def begin(self) -> State:
        arrays, size = super().begin().arrays, self.job.model.size
        # Until a site answers, its neighbours must not drag it far.
        hessians = np.tile(self.losses.curvature * np.eye(size), (len(self.job.sites), 1, 1))
        line = {"base": arrays["models"], "height": np.array(np.inf), "descent": np.array(0.0)}
        return State(arrays | line | {"hessians": hessians})

    def request(self, state: State) -> Request:
        return self.evaluating(state["models"], hessian=True)

    def advance(self, state: State, replies: Replies) -> dict[str, Array]:
        coupling, models = self.coupling, state["models"]
        tangents = self.evaluated(state, replies, models)
        hessians = replies.over("hessian", state["hessians"])
        arrays = tangents._asdict() | {"hessians": hessians}
        height = float(tangents.values.sum()) + coupling.value(models)
        everyone = len(replies.index) == len(models)
        allowed = state["height"] * (1 + 1e-12) + _SUFFICIENT * state["descent"]
        if everyone and not self.job.model.family.quadratic and height > allowed:
            halved = {"models": (state["base"] + models) / 2, "descent": state["descent"] / 2}
            return arrays | halved

        solution = self._minimum(state, tangents, hessians, height)
        offsets = solution.models - tangents.points
        rises = dots(tangents.gradients, offsets)
        descent = rises.sum() + coupling.value(solution.models) - coupling.value(models)
        line = {"height": height if everyone else np.inf, "descent": min(descent, 0)}
        if self.job.model.family.quadratic:  # the sites need not be asked
            turns = np.matvec(hessians, offsets)
            values = tangents.values + rises + dots(offsets, turns) / 2
            gradients = tangents.gradients + turns
            arrays |= {"points": solution.models, "values": values, "gradients": gradients}
        return arrays | solution._asdict() | {"base": models} | line

    def _minimum(
        self, state: State, tangents: Tangents, hessians: Array, height: float
    ) -> Solution:
        losses = self.losses
        shape = losses.shape.power(1) if losses.shape else np.eye(hessians.shape[1])
        metric = hessians + _DAMPING * losses.rho * shape
        if (classes := self.job.model.columns) > 1:
            # Softmax ignores a shift of all intercepts, along which rounding would carry them off.
            metric[:, -classes:, -classes:] += _SHIFT * losses.rho / classes
        # Unless every objective is strongly convex, the test grows like the root of the error.
        tolerance = self.tolerance ** (1 if losses.bounds and losses.bounds.least.all() else 2)
        return smooth(
            self.coupling,
            Quadratics(tangents.points, tangents.gradients, metric, losses.rho),
            solution_of(state.arrays),
            accuracy=max(_MARGIN * tolerance, 1e-26) * height,
            iterations=_ITERATIONS,
        )

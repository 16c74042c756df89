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
    """Rounds of Newton's method, with a backtracking line search.

    In the state, `base` is the last accepted point, `height` its objective, and `descent` the
    objective's derivative along the step from it.
    """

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
        objective = float(tangents.values.sum()) + coupling.value(models)
        everyone = len(replies.index) == len(models)
        allowed = state["height"] * (1 + 1e-12) + _SUFFICIENT * state["descent"]
        if everyone and not self.job.model.family.quadratic and objective > allowed:
            half_step = {"models": (state["base"] + models) / 2, "descent": state["descent"] / 2}
            return arrays | half_step

        solution = self._minimum(state, tangents, hessians, objective)
        offsets = solution.models - tangents.points
        linear_terms = dots(tangents.gradients, offsets)
        descent = linear_terms.sum() + coupling.value(solution.models) - coupling.value(models)
        line = {"height": objective if everyone else np.inf, "descent": min(descent, 0)}
        if self.job.model.family.quadratic:  # the sites need not be asked
            hessian_products = np.matvec(hessians, offsets)
            values = tangents.values + linear_terms + dots(offsets, hessian_products) / 2
            gradients = tangents.gradients + hessian_products
            arrays |= {"points": solution.models, "values": values, "gradients": gradients}
        return arrays | solution._asdict() | {"base": models} | line

    def _minimum(
        self, state: State, tangents: Tangents, hessians: Array, objective: float
    ) -> Solution:
        """Solve GTVMin with each site's objective replaced by its quadratic."""
        losses = self.losses
        metric = losses.damped(hessians, _DAMPING)
        if (classes := self.job.model.columns) > 1:
            # Softmax ignores a shift of all intercepts, along which rounding would carry them off.
            metric[:, -classes:, -classes:] += _SHIFT * losses.rho / classes
        # Unless every objective is strongly convex, the test grows like the root of the error.
        tolerance = self.tolerance ** (1 if losses.bounds and losses.bounds.convexity.all() else 2)
        return smooth(
            self.coupling,
            Quadratics(tangents.points, tangents.gradients, metric, losses.rho),
            solution_of(state.arrays),
            accuracy=max(_MARGIN * tolerance, 1e-26) * objective,
            iterations=_ITERATIONS,
        )

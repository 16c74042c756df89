"""One GTVMin problem, or several side by side, from a coupling to every site's model."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple

import numpy as np

from base.arrays import Array, lengths, solve_each
from strategies.engine import Job, Plan, State, together
from strategies.gtv.maths.coupling import PENALTIES, Coupling, Penalty, Solution
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.neighbourhood import interpolate
from strategies.gtv.maths.smoothing import Quadratics, smooth
from strategies.gtv.server.losses import Losses
from strategies.gtv.server.solvers import SOLVERS
from strategies.gtv.server.solvers.base import Effort
from strategies.linear.quadratics import Quadratic

#: Under the l2 penalty, so many times a typical gradient makes any two models equal.
_TIGHT = 1e6
#: Models are equal within this share of their length, or of the `distance` if less. Tuned.
_EQUAL = 1e-3
#: Added to the Hessians, as a share of the balanced pull, so that flat directions stay put.
_DAMPING = 1e-9
#: A solve on summaries aims this far below the tolerance, with so many iterations for a round.
_MARGIN, _ITERATIONS = 1e-3, 4
#: The effort for a candidate of a search, which need only be ranked.
_ROUGH = Effort(rounds=25, tolerance=1e-3)  # a budget
_ROUGH_NETWORK = Effort(rounds=8, tolerance=1e-3)  # a budget


class Solved(NamedTuple):
    """Every site's model, and the solver's last state."""

    models: Array
    state: State


@dataclass(frozen=True)
class Fitting:
    """A GTVMin problem, which can be solved for any alpha."""

    job: Job
    losses: Losses
    graph: Graph
    penalty: Penalty
    start: Array
    """The model that every site starts from."""

    def coupling(self, alpha: float) -> Coupling:
        """Return the graph's term for this alpha.

        An infinite alpha stands for one model, even on a graph that is not connected.
        """
        if alpha == math.inf:
            return self.tying(np.zeros(self.graph.sites, int))
        graph = self.graph.keeping(alpha * self.graph.weights > 0)
        return Coupling(graph, self.penalty, alpha or 1.0, self.job.settings.gtv.radius)

    def tying(self, groups: Array) -> Coupling:
        """Return a coupling that allows one model for each group."""
        strength = _TIGHT * self.losses.curvature * self.losses.distance
        return Coupling(
            Graph.stars(groups), PENALTIES["l2"], strength, self.job.settings.gtv.radius
        )

    @cached_property
    def balance(self) -> float:
        """The alpha at which a typical site's edges are about as stiff as its own objective."""
        stiffness = self.coupling(1).site_stiffness(self.losses.distance, len(self.start))
        typical = float(np.median(stiffness[stiffness > 0])) if stiffness.any() else 1
        return self.losses.curvature / typical

    def summarised(self, sites: Quadratic, validation: Quadratic | None = None) -> "Fitting":
        """Return this problem on the sites' summaries, which the server can solve by itself."""
        model = self.job.model
        objectives = sites.ridged(model.ridge * model.penalised).per_row()
        known = replace(
            self.losses, counts=sites.rows, quadratics=objectives, validation=validation
        )
        return replace(self, losses=known)

    def resolution(self, models: Array) -> float:
        """Return the distance below which two of these models count as equal."""
        length = float(lengths(models).mean()) or 1.0
        return _EQUAL * (min(length, self.losses.distance) if self.losses.exact else length)

    @property
    def quick_solver(self) -> str:
        """The solver for a search, or for one model, which would take the coupled ones too long."""
        return "newton" if self.job.settings.gtv.solver == "newton" else "admm"

    def solve(
        self, coupling: Coupling, solver: str, effort: Effort, start: Solution | None = None
    ) -> Plan[Solved]:
        start = start or coupling.at_rest(np.tile(self.start, (self.graph.sites, 1)))
        if self.losses.quadratics:
            state = State(self._on_summaries(coupling, effort, start)._asdict(), converged=True)
        else:
            state = yield SOLVERS[solver](self.job, self.losses, coupling, start, effort)
        # Sites without rows hardly show in a weak coupling's objective, so solvers neglect them.
        links = coupling if len(coupling.strengths) else self.coupling(1)
        models = interpolate(
            links.graph, links.penalty, state["models"], self.losses.labelled, links.radius
        )
        return Solved(models, state)

    def _on_summaries(self, coupling: Coupling, effort: Effort, start: Solution) -> Solution:
        objectives, points = self.losses.quadratics, start.models
        assert objectives is not None
        metric = self.losses.damped(objectives.hessian, _DAMPING)
        sites = Quadratics(points, objectives.gradients(points), metric, self.losses.rho)
        # No solution has a lower objective than that of every site alone.
        steps = solve_each(metric, sites.gradients)
        floor, ceiling = (abs(objectives.at(x)).sum() for x in (points - steps, points))
        accuracy = _MARGIN * effort.tolerance * max(floor, 1e-3 * ceiling)
        return smooth(coupling, sites, start, accuracy, _ITERATIONS * effort.rounds)

    def roughly(
        self, coupling: Coupling, effort: Effort, start: Array | None = None
    ) -> Plan[Solved]:
        """Solve approximately, in enough rounds for each site to answer `effort.rounds` times."""
        settings = self.job.settings
        rounds = math.ceil(effort.rounds / settings.answering)
        effort = effort._replace(rounds=min(rounds, settings.rounds_or(rounds)))
        begun = None if start is None else coupling.at_rest(start)
        return self.solve(coupling, self.quick_solver, effort, begun)

    def explore(
        self, name: str, couplings: Sequence[Coupling], starts: Sequence[Array | None] = ()
    ) -> Plan[list[Solved]]:
        """Solve several problems side by side, just well enough to rank them."""
        effort = _ROUGH if self.losses.exact else _ROUGH_NETWORK
        plans = [self.roughly(one, effort, start) for one, start in zip_longest(couplings, starts)]
        return together(self.job, name, plans)

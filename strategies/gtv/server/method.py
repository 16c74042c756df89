"""GTVMin from start to end: the graph, alpha, the fit, the groups and the diagnosis."""

import math
from typing import Any

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError
from data.schema.targets import SUPERVISED
from models.linear.stack import SMALL
from strategies.engine import Fit, Pick, Plan, together
from strategies.gtv.maths.coupling import Solution
from strategies.gtv.server import account, newcomers
from strategies.gtv.server.edges import given_graph
from strategies.gtv.server.fitting import Fitting, Solved
from strategies.gtv.server.preparation import prepare
from strategies.gtv.server.search import choose_groups, of_solution, walk
from strategies.gtv.server.solvers import SOLVERS
from strategies.gtv.server.solvers.base import Effort, solution_of
from strategies.gtv.site.objectives import is_small
from strategies.linear.summaries import WARM_ROUNDS, Holdout
from strategies.shared.convergence import levelled
from strategies.shared.method import Method
from strategies.shared.training import ROUNDS

#: A linear model stops by its tolerance, so its cap can be generous.
_EXACT_ROUNDS = 1000
#: Under `auto` it has few rounds, and this is far below any real difference between methods.
_WARM_TOLERANCE = 1e-3
#: The effort for the solution on summaries, and its share of the tolerance. Budgets.
_ON_SUMMARIES, _ON_SUMMARIES_MARGIN = 250, 1e-3
#: Well below this, the squares of a network's weights underflow.
_LEAST_RADIUS = 1e-12


class GTVMin(Method):
    """A model per site, each drawn towards those of its neighbours in a graph."""

    name, tasks = "gtv", SUPERVISED

    def check(self) -> None:
        settings, gtv = self.job.settings, self.job.settings.gtv
        if SOLVERS[gtv.solver].squared_only and gtv.penalty != "squared":
            raise FedkinError(
                f"gtv.solver={gtv.solver} stalls short of the optimum with "
                f"gtv.penalty={gtv.penalty}. Set gtv.penalty=squared, or gtv.solver=admm."
            )
        if gtv.solver == "newton" and not is_small(self.job):
            raise FedkinError(
                f"gtv.solver=newton is for linear models of at most {SMALL} parameters, and this "
                f"is {self.job.model.model_dump()['name']!r} with {self.job.model.size}. "
                "Set gtv.solver=admm."
            )
        if gtv.solver == "newton" and settings.answering < 1:
            raise FedkinError(
                "gtv.solver=newton checks each step against all sites' losses. "
                "Set participation=1 without dropouts, or gtv.solver=admm."
            )
        if gtv.solver == "fedgd" and self.job.schema.events:
            raise FedkinError(
                f"gtv.solver=fedgd needs a bound on the curvature, and the loss of "
                f"task={self.job.schema.target.task} has none. Set gtv.solver=admm."
            )
        if gtv.delay and not SOLVERS[gtv.solver].delayed:
            raise FedkinError(
                f"gtv.solver={gtv.solver} needs current values from the sites, and gtv.delay makes "
                "them stale. Set gtv.delay=0, or gtv.solver=admm."
            )
        if 0 < gtv.radius < _LEAST_RADIUS:
            raise FedkinError(
                f"gtv.radius={gtv.radius:g} is too small to compute with. "
                f"Give at least {_LEAST_RADIUS:g}, or 0 for no bound."
            )
        if gtv.radius and gtv.solver == "fedrelax":
            raise FedkinError(
                "gtv.solver=fedrelax leaves each step to a site, which does not bound its model's "
                "norm. Set gtv.radius=0, or gtv.solver=admm."
            )
        if gtv.graph == "coordinates" and not settings.data.coordinates:
            raise FedkinError(
                "gtv.graph=coordinates needs the sites' places. "
                "Set data.coordinates to the latitude and longitude columns."
            )
        if gtv.edge_file:
            given_graph(self.job)
        account.named_cluster(self.job)

    def fit(self) -> Plan[Fit]:
        job, alpha = self.job, self.job.settings.gtv.alpha
        # These graphs are learned at the sites, from rows that no summary's fold matches.
        searching = alpha == "auto" and job.settings.gtv.graph not in ("mmd", "mmd-test", "kl")
        holdout = (yield from self.summarised()) if searching or self.warm_start else None
        holdout = holdout if holdout and holdout.training.rows.any() else None
        search, final, places = yield from prepare(job, holdout)
        self.warn(*account.graph_warnings(final))
        details: Json = {}
        sites = {}
        if alpha == "auto":
            path = yield from walk(search)
            self.warn(*account.path_warnings(path))
            alpha, start = path.alphas[path.best], solution_of(path.solved[path.best].state.arrays)
            plans: list[Plan[Any]] = [
                self._solve(final, alpha, start, holdout),
                choose_groups(search, path),
            ]
            solved, (members, evidence) = yield from together(job, "fit", plans, lead=True)
            details, fused = account.of_path(search, path)
            details["group_evidence"] = evidence
            rows = zip(job.sites, np.column_stack(fused).tolist(), strict=True)
            sites = {site: {"path": numbers} for site, numbers in rows}
        else:
            solved = yield from self._solve(final, alpha, None, holdout)
            members = of_solution(final, solved.models)

        state = solved.state
        proof = {name: state.metrics.get(name) for name in ("gap", "residual")}
        details = {"alpha": account.label(alpha), **proof} | details
        details |= (yield from account.diagnose(final, alpha, solved, members)) | account.of_graph(
            final
        )
        return Fit(
            job.model,
            Pick(solved.models, np.arange(len(job.sites))),
            state.round,
            state.converged or levelled(job, state.info.get("losses", [])),
            groups=members,
            details={"notes": account.notes(details)} | details,
            site_details=sites,
            welcome=newcomers.welcome(final, alpha, places),
        )

    receive = staticmethod(newcomers.receive)
    unadapted = staticmethod(newcomers.unadapted)

    def on_summaries(self, holdout: Holdout) -> Plan[Array]:
        search, final, _ = yield from prepare(self.job, holdout)
        alpha, start = self.job.settings.gtv.alpha, None
        if alpha == "auto":
            path = yield from walk(search)
            alpha, start = path.alphas[path.best], path.solved[path.best].models
        final = final.summarised(holdout.whole)
        (solved,) = yield from final.explore("fit", [final.coupling(alpha)], [start])
        return solved.models

    def _solve(
        self, fitting: Fitting, alpha: float, start: Solution | None, holdout: Holdout | None
    ) -> Plan[Solved]:
        settings, exact, coupling = self.job.settings, fitting.losses.exact, fitting.coupling(alpha)
        if holdout:  # the sites go on from the solution on their summaries
            effort = Effort(_ON_SUMMARIES, settings.gtv.tolerance * _ON_SUMMARIES_MARGIN)
            ahead = yield from fitting.summarised(holdout.whole).solve(coupling, "", effort, start)
            start = solution_of(ahead.state.arrays)
        usual = WARM_ROUNDS if self.warm_start else _EXACT_ROUNDS
        usual = math.ceil(usual / settings.answering) if exact else ROUNDS
        delay = settings.gtv.delay
        effort = Effort(settings.rounds_or(usual * (delay + 1)), settings.gtv.tolerance, delay)
        if self.warm_start and "gtv.tolerance" not in settings.changed():
            effort = effort._replace(tolerance=_WARM_TOLERANCE)
        solver = settings.gtv.solver if alpha < math.inf else fitting.quick_solver
        solved = yield from fitting.solve(coupling, solver, effort, start)
        if exact and not solved.state.converged:
            self.warn(account.unconverged(fitting, solver, solved.state))
        return solved

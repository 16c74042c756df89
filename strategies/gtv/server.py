"""GTVMin on the server: find the graph, then run a solver on it."""

from pathlib import Path

import numpy as np

from data.arrays import Array
from data.errors import FedkinError, listing
from models.linear import Curvature, Linear
from strategies.averaging.server import federated_average
from strategies.contract import Fit, Pick, Plan, Request, State, ask
from strategies.gtv import site
from strategies.gtv.edges import read_edges
from strategies.gtv.maths.coupling import Coupling
from strategies.gtv.maths.graph import Graph
from strategies.gtv.maths.penalties import PENALTIES
from strategies.gtv.solvers import SOLVERS, Losses
from strategies.method import Method
from strategies.sketch import sketch_length

#: Rounds of FedAvg for the global model that a learned graph starts from. It can be rough.
_WARM_UP = 3
#: A site leans from the global model against a pull of this share of the typical curvature.
_SHRINKAGE = 0.1
#: A network has no fixed curvature. This pull lets a round's steps go about as far as FedAvg's.
_NETWORK = Losses(exact=False, rho=0.2, bend=1.0)


class GTVMin(Method):
    """A model per site, each drawn towards those of its neighbours in a graph."""

    name = "gtv"

    def check(self) -> None:
        gtv = self.job.settings.gtv
        if gtv.solver == "fedrelax" and gtv.penalty != "squared":
            raise FedkinError(
                f"gtv.solver=fedrelax stalls short of the optimum with gtv.penalty={gtv.penalty}. "
                "Set gtv.penalty=squared, or gtv.solver=admm."
            )
        if gtv.graph == "coordinates" and not self.job.settings.data.coordinates:
            raise FedkinError(
                "gtv.graph=coordinates needs the sites' places. "
                "Set data.coordinates to the latitude and longitude columns."
            )
        if gtv.edge_file:
            read_edges(Path(gtv.edge_file), self.job.sites)

    def fit(self) -> Plan[Fit]:
        job, gtv = self.job, self.job.settings.gtv
        losses = yield from self._losses()
        graph, start = yield from self._graph(losses)
        if alone := [job.sites[position] for position in np.flatnonzero(graph.degrees == 0)]:
            self.federation.warn(f"The graph gives no neighbour to {listing(alone)}.")
        coupling = Coupling(graph, PENALTIES[gtv.penalty], gtv.alpha)

        state = yield SOLVERS[gtv.solver](job, coupling, losses, start)

        if losses.exact and not state.converged:
            self.federation.warn(
                f"GTVMin did not reach gtv.tolerance in {state.round} rounds. Raise `rounds`"
                + (", or set gtv.solver=admm." if gtv.solver != "admm" else ".")
            )
        weights = Pick(state["answer"].astype(start.dtype), np.arange(len(job.sites)))
        details = self._details(graph, state)
        return Fit(job.model, weights, state.round, state.converged, details=details)

    def _losses(self) -> Plan[Losses]:
        if not isinstance(self.job.model, Linear):
            return _NETWORK
        own = dict.fromkeys(Curvature._fields, ())
        replies = yield from ask(
            self.job, Request(site.measure_curvature, own=own, attendance="all")
        )
        least, mean, most = (float(replies.own[name].mean()) for name in ("least", "mean", "most"))
        floors = replies.own["floor"]
        # Sites with few rows have flat directions, which their neighbours fill in.
        rho = (max(least, mean / 100) * most) ** 0.5 / 2
        return Losses(True, rho, mean, floors if floors.all() else None)

    def _graph(self, losses: Losses) -> Plan[tuple[Graph, Array]]:
        """Return the graph, and the weights that every site starts from."""
        job, gtv = self.job, self.job.settings.gtv
        start = job.initial_weights()
        if gtv.edge_file:
            return read_edges(Path(gtv.edge_file), job.sites), start
        if gtv.graph != "models" and job.settings.data.coordinates:
            request = Request(site.locate, own={"point": (3,)}, attendance="all")
        else:
            start = (yield from federated_average(job, _WARM_UP)).models.weights(0)
            request = Request(
                site.lean,
                shared={"weights": start},
                options={"pull": _SHRINKAGE * losses.bend},
                own={"point": (sketch_length(len(start)),)},
                attendance="all",
            )
        replies = yield from ask(job, request)
        return Graph.nearest(replies.own["point"], gtv.neighbours), start

    def _details(self, graph: Graph, state: State) -> dict[str, object]:
        sites = self.job.sites
        edges = zip(graph.edges.tolist(), graph.weights.tolist(), strict=True)
        return {
            **{name: state.metrics.get(name) for name in ("objective", "gap", "residual")},
            "components": int(graph.components().max()) + 1,
            "edges": [[sites[source], sites[target], weight] for (source, target), weight in edges],
        }

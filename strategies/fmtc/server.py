"""FMTC on the server."""

from typing import ClassVar

import numpy as np

from data.arrays import Array
from data.errors import FedkinError
from data.features import Text
from data.targets import Task
from models.cluster_map import ClusterMap
from strategies.contract import Fit, Job, Phase, Plan, Replies, Request, State, ask, personal
from strategies.fmtc import site
from strategies.fmtc.maths.tensor import align, tsvt
from strategies.method import Method

#: Labels settle in about five rounds, long before the residuals are small.
_ROUNDS = 10
_TOLERANCE = 1e-3


class Consensus(Phase):
    """ADMM: the sites update F and W, the server Z and U."""

    def __init__(self, job: Job, beta: float, centre: Array, scale: float) -> None:
        super().__init__(job, job.settings.rounds_or(_ROUNDS))
        self._beta = beta
        self._centre = centre
        self._scale = scale

    def request(self, state: State) -> Request:
        each = {}
        if state.round:
            # F starts from X Z; from X V, all that sharing gains would be lost. A trace of the
            # site's own map fills the directions that Z has shrunk away.
            each["start"] = state["consensus"] + 1e-3 * state["maps"]
            each["target"] = state["consensus"] - state["dual"]
        return Request(
            site.update_map,
            shared={"centre": self._centre},
            each=each,
            options={"scale": self._scale},
            own={"map": (len(self._centre), self.job.settings.fmtc.clusters), "objective": ()},
            attendance="sample" if state.round else "all",
        )

    def update(self, state: State, replies: Replies) -> State:
        fmtc = self.job.settings.fmtc
        if state.round:
            maps, before, dual = (
                replies.over("map", state["maps"]),
                state["consensus"],
                state["dual"],
            )
        else:
            maps = align(replies.own["map"])
            before = dual = np.zeros_like(maps)
        consensus = tsvt(maps + dual, self._beta / fmtc.rho, fmtc.p)
        size = np.linalg.norm(maps)
        residuals = {
            "primal": float(np.linalg.norm(maps - consensus) / size),
            "dual": float(np.linalg.norm(consensus - before) / size),
        }
        return State(
            {"maps": maps, "consensus": consensus, "dual": dual + maps - consensus},
            metrics={"loss": float(replies.own["objective"].mean()), **residuals},
            converged=max(residuals.values()) < _TOLERANCE and len(replies.index) == len(maps),
        )


class FMTC(Method):
    """Clusters each site's rows, with maps that the sites learn together."""

    name = "fmtc"
    tasks: ClassVar[tuple[Task, ...]] = ("clustering",)

    @property
    def beta(self) -> float:
        return self.job.settings.fmtc.beta

    def check(self) -> None:
        if not self.job.schema.width:
            raise FedkinError("No column is left to cluster by. Set data.features or data.text.")

    def fit(self) -> Plan[Fit]:
        job, clusters = self.job, self.job.settings.fmtc.clusters
        centre = yield from self._centre()
        shared = {"centre": centre}
        request = Request(site.measure_scale, shared, own={"energy": ()}, attendance="all")
        scale = float(np.sqrt((yield from ask(job, request)).own["energy"].mean()))
        if not scale:
            raise FedkinError("All rows are alike, so there are no clusters. Check data.features.")

        state = yield Consensus(job, self.beta, centre, scale)
        # With few sites Z is zero in round 1 too, but then the dual variables bring it back.
        if state.round > 1 and not state["consensus"].any():
            raise FedkinError(
                f"FMTC collapsed: fmtc.beta={self.beta:g} shrinks the shared tensor to zero, "
                "so the clusters would be arbitrary. Lower fmtc.beta."
            )

        own = {"centroids": (clusters, clusters)}
        request = Request(site.find_centroids, shared, {"map": state["maps"]}, own=own)
        replies = yield from ask(job, request)
        model = ClusterMap(inputs=job.schema.width, clusters=clusters)
        centres = np.tile(centre, (len(replies.index), 1))
        weights = model.pack(
            {"centre": centres, "map": state["maps"][replies.index], **replies.own}
        )
        return Fit(
            model,
            personal(job, replies.index, weights),
            state.round,
            state.converged,
            details={"clusters": clusters},
        )

    def _centre(self) -> Plan[Array]:
        """Return the mean row. Text is not centred: it would gain nothing, and become dense."""
        width = self.job.schema.width
        if any(isinstance(feature, Text) for feature in self.job.schema.features):
            return np.zeros(width)
        request = Request(
            site.add_rows, own={"rows": ()}, sums={"rows": (width,)}, attendance="all"
        )
        replies = yield from ask(self.job, request)
        return np.asarray(replies.sums["rows"] / replies.own["rows"].sum())


class LocalClustering(FMTC):
    """`local` for clustering: the same rounds with no sharing."""

    name = "local"

    @property
    def beta(self) -> float:
        return 0.0

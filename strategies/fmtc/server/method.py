"""FMTC's plan: find the groups, agree a space, choose k, run ADMM, and label.

A site may miss any exchange. If it misses the survey, it joins the group with the most rows, and if
it misses round 1, it starts from its group's mean map. If it misses the labelling, it has a model
only with common ids. In the search for k, all sites of a group share.
"""

from dataclasses import replace
from typing import ClassVar

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, count
from data.schema.targets import Task
from models.clustering.model import ClusterMap
from strategies.engine import Fit, Job, Plan, Request, State, ask, personal
from strategies.engine.federation import Federation
from strategies.fmtc.server import diagnosis, search
from strategies.fmtc.server.consensus import ROUNDS, Consensus
from strategies.fmtc.server.features import agree_centres, agree_feature_map
from strategies.fmtc.server.groups import Groups, find_groups
from strategies.fmtc.server.labels import Clusters, label
from strategies.fmtc.site.survey import measure_spectrum
from strategies.fmtc.space import Space
from strategies.shared.method import Method
from strategies.shared.search import evidence


class FMTC(Method):
    """Clusters each site's rows, with maps that the sites learn together."""

    name = "fmtc"
    tasks: ClassVar[tuple[Task, ...]] = ("clustering",)

    def check(self) -> None:
        if not self.job.schema.width:
            raise FedkinError("No column is left to cluster by. Set data.features or data.text.")

    def fit(self) -> Plan[Fit]:
        job, fmtc = self.job, self.job.settings.fmtc
        most = fmtc.most_clusters if fmtc.clusters == "auto" else fmtc.clusters
        space = yield from agree_centres(job)
        groups = yield from find_groups(job, space)
        self.warn(*diagnosis.of_groups(job, groups))
        if fmtc.ids == "common":
            groups = replace(groups, members=[list(range(len(job.sites)))])
        space = yield from self._feature_map(space, groups, most)
        spectra, rows = yield from self._spectra(space, most)

        def admm(clusters: int, rounds: int, rough: bool = False) -> Consensus:
            return Consensus(job, rounds, space, groups, spectra[:, :clusters], rows, rough)

        clusters, tried = most, list[Json]()
        if fmtc.clusters == "auto":
            candidates = [admm(k, search.SEARCH_ROUNDS, rough=True) for k in range(2, most + 1)]
            tried = yield from search.score_all(job, candidates, rows)
            clusters = search.choose(tried)
            self.warn(*diagnosis.of_search(tried, clusters))

        phase, transfer = admm(clusters, job.settings.rounds_or(ROUNDS)), dict[int, float]()
        if phase.couples and phase.rounds > 1 and (fmtc.groups, fmtc.ids) == ("auto", "site"):
            first = yield admm(clusters, 1)
            replies = yield from ask(job, phase.comparison(first))
            scores = replies.own["transfer"].round(3) + 0.0  # rounding must not decide a tie
            transfer = dict(zip(replies.index.tolist(), scores.tolist(), strict=True))
            self.warn(*diagnosis.of_transfer(job, transfer))
            phase = phase.after(first, keeping=replies.index[scores < 0])
        state = yield phase
        self.warn(*diagnosis.of_rounds(job, phase, state, rows))

        space = phase.space(state)
        labels = yield from label(job, space, state["maps"])
        self.warn(*diagnosis.of_clusters(job, labels))
        return _as_fit(job, space, groups, state, labels, tried, transfer)

    def _feature_map(self, space: Space, groups: Groups, clusters: int) -> Plan[Space]:
        name = self.job.settings.fmtc.map
        if name == "landmarks" and groups.alone and len(groups.members) > 1:
            name = "linear"
            self.warn(diagnosis.LANDMARKS_ALONE)
        return agree_feature_map(self.job, space, name, clusters * len(groups.members))

    def _spectra(self, space: Space, most: int) -> Plan[tuple[Array, Array]]:
        """Return each site's top eigenvalues of X X', and its rows. If absent, it gets the mean."""
        request = Request(measure_spectrum, options={"count": most})
        replies = yield from ask(self.job, space.attach(request))
        largest, needed = replies.own["rows"].argmax(), self.job.settings.fmtc.clusters
        if (rows := replies.own["rows"][largest]) <= (2 if needed == "auto" else needed):
            raise FedkinError(
                f"No site has more rows than there are clusters (fmtc.clusters={needed}): the "
                f"largest, {self.job.sites[replies.index[largest]]!r}, has {rows} to cluster. "
                "Lower fmtc.clusters or data.test, or add rows."
            )
        if not replies.own["spectrum"].any():
            raise FedkinError("All rows are alike, so there are no clusters. Check data.features.")
        sites = len(self.job.sites)
        spectra, sizes = (
            replies.over(name, np.repeat(replies.own[name].mean(axis=0)[None], sites, axis=0))
            for name in ("spectrum", "rows")
        )
        return spectra, sizes


class LocalClustering(FMTC):
    """Clusters each site alone, in the same rounds as FMTC but with nothing shared."""

    name = "local"

    def __init__(self, federation: Federation, job: Job) -> None:
        unlearned = "fourier" if job.settings.fmtc.map == "fourier" else "linear"
        alone = {"fmtc.beta": 0.0, "fmtc.ids": "site", "fmtc.map": unlearned}
        super().__init__(federation, job.varied({"settings": alone}))


def _as_fit(
    job: Job,
    space: Space,
    groups: Groups,
    state: State,
    clusters: Clusters,
    tried: list[Json],
    transfer: dict[int, float],
) -> Fit:
    k = state["maps"].shape[2]
    model = ClusterMap(inputs=space.inputs, clusters=k, lift=space.feature_map)
    fitted = np.flatnonzero((centroids := clusters.centroids).index >= 0)
    heads = [_flat(space.centres[at], state["maps"][at], centroids[at]) for at in fitted.tolist()]
    sharing = groups.numbers < len(groups.members) - len(groups.alone)
    return Fit(
        model,
        personal(job, fitted, np.array(heads)),
        state.round,
        state.converged,
        groups=np.where(sharing, groups.numbers, -1) if job.settings.fmtc.beta else None,
        details={
            "clusters": k,
            **evidence(tried, k - 2, count(k, "cluster"), search.READING, by="score"),
            "common": clusters.common,
            "tested": bool(groups.evidence),
        },
        site_details={
            site: {"kinship": groups.evidence.get(at), "transfer": transfer.get(at)}
            | clusters.sites.get(at, {"clusters": []})
            for at, site in enumerate(job.sites)
        },
        trunk=_flat(*(space.parameters[name] for name in space.feature_map.layout(model.inputs))),
    )


def _flat(*arrays: Array) -> Array:
    return np.concatenate([np.empty(0), *(array.ravel() for array in arrays)])

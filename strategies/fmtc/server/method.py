"""FMTC's plan: find the groups, agree a space, choose k, run ADMM, and label.

A site may miss any exchange. If it misses the survey, it joins the group with the most rows, and if
it misses round 1, it starts from its group's mean map. If it misses the labelling, it has a model
only with common ids. In the search for k, all sites of a group share.
"""

from dataclasses import replace

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, count
from models.clustering.model import ClusterMap
from strategies.engine import Fit, Job, Pick, Plan, Request, State, ask, personal
from strategies.engine.federation import Federation
from strategies.fmtc.server import diagnosis
from strategies.fmtc.server.consensus import ROUNDS, Consensus
from strategies.fmtc.server.labels import READING, SEARCH_ROUNDS, SETTLED, choose, label, score_all
from strategies.fmtc.server.maps import agree_feature_map, choose_map
from strategies.fmtc.server.survey import Groups, agree_centres, find_groups
from strategies.fmtc.site.survey import measure_spectrum
from strategies.fmtc.space import Space
from strategies.shared.method import Method
from strategies.shared.search import evidence


class FMTC(Method):
    """Clusters each site's rows, with maps that the sites learn together."""

    name, tasks = "fmtc", ("clustering",)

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
            groups = groups._replace(members=[list(range(len(job.sites)))])
        name, reason = yield from self._map(space, groups, most)
        space = yield from agree_feature_map(job, space, name, most * len(groups.members))
        spectra, rows = yield from self._spectra(space, most)

        def admm(clusters: int, rounds: int, rough: bool = False) -> Consensus:
            return Consensus(job, rounds, space, groups, spectra[:, :clusters], rows, rough)

        clusters, tried = most, list[Json]()
        if fmtc.clusters == "auto":
            candidates = [admm(k, SEARCH_ROUNDS, rough=True) for k in range(2, most + 1)]
            tried = yield from score_all(job, candidates, rows)
            clusters = choose(tried)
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
        labels = yield from label(job, space, state)
        self.warn(*diagnosis.of_clusters(job, labels))
        sharing = groups.numbers < len(groups.members) - len(groups.alone)
        return replace(
            _as_fit(job, space, state, labels.centroids),
            converged=state.converged or labels.moved <= SETTLED,
            groups=np.where(sharing, groups.numbers, -1) if fmtc.beta else None,
            details={
                "clusters": clusters,
                **evidence(tried, clusters - 2, count(clusters, "cluster"), READING, by="score"),
                "map": name,
                "notes": [f"The map is {name}, because {reason}."] if reason else [],
                "unsettled": labels.moved,
                "common": labels.common,
                "tested": bool(groups.evidence),
            },
            site_details={
                site: {"kinship": groups.evidence.get(at), "transfer": transfer.get(at)}
                | labels.sites.get(at, {"clusters": []})
                for at, site in enumerate(job.sites)
            },
        )

    def _map(self, plain: Space, groups: Groups, clusters: int) -> Plan[tuple[str, str]]:
        """Return the name of the feature map and, if `auto` chose it, the reason."""
        settings, alone = self.job.settings, groups.alone and len(groups.members) > 1
        if (name := settings.fmtc.map) == "landmarks" and alone:
            self.warn(diagnosis.LANDMARKS_ALONE)
            return "linear", ""
        if name != "auto":
            return name, ""
        if alone or not settings.fmtc.beta:
            return "linear", "some sites share with no other"
        if not settings.summaries or self.federation.withholding:
            return "linear", "not all sites send summaries, and landmarks would reveal as much"
        return (yield from choose_map(self.job, plain, clusters, len(groups.members)))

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
        spectra = np.tile(replies.own["spectrum"].mean(axis=0), (len(self.job.sites), 1))
        sizes = np.full(len(spectra), replies.own["rows"].mean())
        return replies.over("spectrum", spectra), replies.over("rows", sizes)


class LocalClustering(FMTC):
    """Clusters each site alone, in the same rounds as FMTC but with nothing shared."""

    name = "local"

    def __init__(self, federation: Federation, job: Job) -> None:
        unlearned = "fourier" if job.settings.fmtc.map == "fourier" else "linear"
        alone = {"fmtc.beta": 0.0, "fmtc.ids": "site", "fmtc.map": unlearned}
        super().__init__(federation, job.varied({"settings": alone}))


def _as_fit(job: Job, space: Space, state: State, centroids: Pick) -> Fit:
    """Return the model, with each site's centre, map and centroids as its weights."""
    model = ClusterMap(inputs=space.inputs, clusters=state["maps"].shape[2], lift=space.feature_map)
    fitted = np.flatnonzero(centroids.index >= 0)
    heads = [_flat(space.centres[at], state["maps"][at], centroids[at]) for at in fitted.tolist()]
    trunk = _flat(*(space.parameters[name] for name in space.feature_map.layout(model.inputs)))
    return Fit(
        model, personal(job, fitted, np.array(heads)), state.round, state.converged, trunk=trunk
    )


def _flat(*arrays: Array) -> Array:
    return np.concatenate([np.empty(0), *arrays], axis=None)

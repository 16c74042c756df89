"""The ways in which FMTC goes wrong without an error of its own, and the setting to change."""

from collections.abc import Iterable, Iterator

import numpy as np

from data.arrays import Json
from data.errors import FedkinError, listing
from strategies.contract import Job, State
from strategies.fmtc.server.consensus import ROUNDS, Consensus
from strategies.fmtc.server.groups import Groups
from strategies.fmtc.server.labels import Clusters

#: After the usual rounds, a sound run's residuals are far below this.
_UNSETTLED = 0.25
#: A sound run's maps miss far less than this share of their embeddings.
_MISFIT = 0.75


def of_groups(job: Job, groups: Groups) -> Iterator[str]:
    if len(groups.members) == 1 or not job.settings.fmtc.beta:
        return
    if len(groups.alone) == len(job.sites):
        yield (
            "Sharing would not help: no two sites' columns vary together alike, so each site is "
            "clustered alone. Check that a column means the same everywhere, or set "
            "fmtc.groups=one to share anyway."
        )
    elif groups.alone:
        yield (
            f"Sharing would not help {_named(job, groups.alone)}, whose columns vary together like "
            "no other site's, so each is clustered alone. Check that a column means the same "
            "there as elsewhere, or set fmtc.groups=one to share anyway."
        )
    if job.settings.fmtc.ids == "common":
        yield (
            "Cluster numbers are common only within each group of related sites. "
            "Set fmtc.groups=one to make them common to all."
        )


def of_search(evidence: list[Json], chosen: int) -> Iterator[str]:
    if chosen == evidence[-1]["clusters"] and len(evidence) > 1:
        yield (
            f"The best number of clusters, {chosen}, is the largest that was tried. "
            "Raise fmtc.most-clusters, or set fmtc.clusters."
        )


def of_rounds(job: Job, phase: Consensus, state: State) -> Iterator[str]:
    fmtc = job.settings.fmtc
    if state.round > 1 and phase.collapsed(state):
        more = ", or give it more `rounds`" if state.round < ROUNDS else ""
        raise FedkinError(
            f"FMTC collapsed: fmtc.beta={fmtc.beta:g} with fmtc.rho={fmtc.rho:g} shrinks the "
            "shared tensor to zero, so the clusters would be arbitrary. "
            f"Lower fmtc.beta, or raise fmtc.rho or fmtc.alpha{more}."
        )
    residual = max(state.metrics["dual"], state.metrics["primal"] * (fmtc.consensus == "tensor"))
    if state.round * job.settings.participation >= ROUNDS and residual > _UNSETTLED:
        yield (
            f"FMTC diverged: after {state.round} rounds its residual is still {residual:.2g}, "
            "so the clusters may be unreliable. Raise fmtc.rho, or lower fmtc.beta."
        )
    elif len(poor := np.flatnonzero(state["misfit"] > _MISFIT)) > len(job.sites) / 2:
        yield (
            f"The map does not fit the embedding at {_named(job, poor)}: it misses "
            f"{state['misfit'][poor].mean():.0%} of it, so the clusters may be unreliable. "
            "Raise fmtc.alpha, lower fmtc.beta or fmtc.rho, or try another fmtc.map."
        )


def of_clusters(job: Job, clusters: Clusters) -> Iterator[str]:
    if lost := np.flatnonzero(clusters.centroids.index < 0).tolist():
        yield f"There is no model for {_named(job, lost)}, which did not answer at the end."
    k = clusters.centroids.options.shape[1]
    small = [
        position
        for position, note in clusters.sites.items()
        if sum(cluster["rows"] for cluster in note["clusters"]) <= k
    ]
    if small and not clusters.common:
        yield (
            f"With no more rows than the {k} clusters, each row is a cluster at "
            f"{_named(job, small)}. Set fmtc.ids=common to use the other sites' clusters there, "
            "or lower fmtc.clusters."
        )


def _named(job: Job, positions: Iterable[int]) -> str:
    return listing((job.sites[position] for position in positions), 4)

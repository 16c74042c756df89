"""The ways in which FMTC goes wrong without an error of its own, and the setting to change."""

from collections.abc import Iterable, Iterator

import numpy as np

from base.arrays import Array, Json
from base.errors import FedkinError, listing
from strategies.engine import Job, State
from strategies.fmtc.server.consensus import ROUNDS, Consensus
from strategies.fmtc.server.labels import Clusters
from strategies.fmtc.server.survey import Groups

#: After the usual rounds, a sound run's residuals are far below this. Rule of thumb.
_UNSETTLED = 0.25
#: A sound run's maps miss far less than this share of their embeddings. Rule of thumb.
_MISFIT = 0.75
#: Maps whose scores are this close suit a site alike, and its choice is no news. Rule of thumb.
_TIE = 0.01

LANDMARKS_ALONE = (
    "The map is linear, because a site that is clustered alone has too few rows for landmarks. "
    "To use fmtc.map=landmarks, leave such sites out."
)


def of_groups(job: Job, groups: Groups) -> Iterator[str]:
    """Warn of sites that share with no other, or that must share although they differ."""
    fmtc = job.settings.fmtc
    if len(groups.members) == 1:
        return
    sign = "vary together like those of" if groups.evidence else "are held by"
    if fmtc.ids == "common":
        others = sorted(at for members in groups.members[1:] for at in members)
        yield (
            f"With fmtc.ids=common all sites share, although {_named(job, others)} differ from "
            f"{_named(job, groups.members[0])}. That is sound if they only hold other clusters. "
            "If their columns mean something else, set fmtc.ids=site."
        )
    elif fmtc.beta and groups.alone:
        whom = "any site" if len(groups.alone) == len(job.sites) else _named(job, groups.alone)
        yield (
            f"Sharing would not help {whom}: their columns {sign} no other site, so "
            "each is clustered alone. Check that a column means the same everywhere, or set "
            "fmtc.groups=one to share anyway."
        )


def of_transfer(job: Job, transfer: dict[int, float]) -> Iterator[str]:
    """Warn of sites that keep their own maps."""
    if keeping := [at for at, score in transfer.items() if score < -_TIE]:
        whom = "any site" if len(keeping) == len(job.sites) else _named(job, keeping)
        yield (
            f"The other sites' maps would not help {whom}: on rows that neither has seen, a "
            "site's own map does better, so it keeps that. Such a site holds other clusters, or "
            "most of the rows. Set fmtc.groups=one to share anyway."
        )


def of_search(evidence: list[Json], chosen: int) -> Iterator[str]:
    """Warn if the best number of clusters is the largest that was tried."""
    last, best = evidence[-1]["clusters"], max(evidence, key=lambda row: row["score"])["clusters"]
    if last in (chosen, best) and len(evidence) > 1:
        yield (
            f"The best number of clusters, {last}, is the largest that was tried. "
            "Raise fmtc.most-clusters, or set fmtc.clusters."
        )


def of_rounds(job: Job, phase: Consensus, state: State, rows: Array) -> Iterator[str]:
    """Warn if ADMM has diverged or the maps fit poorly, and raise if it has collapsed."""
    fmtc = job.settings.fmtc
    if state.round > 1 and phase.collapsed(state):
        more = ", or give it more `rounds`" if state.round < ROUNDS else ""
        raise FedkinError(
            f"FMTC collapsed: fmtc.beta={fmtc.beta:g} with fmtc.rho={fmtc.rho:g} shrinks the "
            "shared tensor to zero, so the clusters would be arbitrary. "
            f"Lower fmtc.beta, or raise fmtc.rho or fmtc.alpha{more}."
        )
    residual = state.metrics["dual"]
    if fmtc.consensus != "average":  # under averaging, the maps never meet their mean
        residual = max(residual, state.metrics["primal"])
    if state.round * job.settings.answering >= ROUNDS and residual > _UNSETTLED:
        yield (
            f"FMTC diverged: after {state.round} rounds its residual is still {residual:.2g}, "
            "so the clusters may be unreliable. Raise fmtc.rho, or lower fmtc.beta."
        )
    # A small site among large ones always fits poorly, and soundly so: it follows them.
    elif rows[poor := np.flatnonzero(state["misfit"] > _MISFIT)].sum() > rows.sum() / 2:
        yield (
            f"The map does not fit the embedding at {_named(job, poor)}: it misses "
            f"{state['misfit'][poor].mean():.0%} of it, so the clusters may be unreliable. "
            "Raise fmtc.alpha, lower fmtc.beta or fmtc.rho, or try another fmtc.map."
        )


def of_clusters(job: Job, clusters: Clusters) -> Iterator[str]:
    """Warn of sites and rows whose clusters are missing or mean nothing."""
    if lost := np.flatnonzero(clusters.centroids.index < 0).tolist():
        yield f"There is no model for {_named(job, lost)}, which did not answer at the end."
    if blank := {at: note["blank"] for at, note in clusters.sites.items() if note["blank"]}:
        yield (
            f"{sum(blank.values())} rows at {_named(job, blank)} have nothing to cluster by, such "
            "as a known word, so their cluster means nothing. Check them, and data.vocabulary."
        )
    k = clusters.centroids.options.shape[1]
    small = [at for at, x in clusters.sites.items() if sum(c["rows"] for c in x["clusters"]) <= k]
    if small and not clusters.common:
        yield (
            f"With no more rows than the {k} clusters, each row is a cluster at "
            f"{_named(job, small)}. Set fmtc.ids=common to use the other sites' clusters there, "
            "or lower fmtc.clusters."
        )


def _named(job: Job, positions: Iterable[int]) -> str:
    return listing((job.sites[position] for position in positions), 4)

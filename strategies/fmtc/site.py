"""FMTC at a site."""

import numpy as np

from data.arrays import Array, Matrix, unit_rows
from data.errors import FedkinError
from data.sites import Site
from models.cluster_map import embed
from strategies.contract import Job, Part
from strategies.fmtc.maths.embedding import LocalProblem, centroids, top_energy
from strategies.steps import Given, step


@step
def add_rows(job: Job, site: Site, given: Given) -> Part:
    rows = site.fitting
    return Part({"rows": len(rows)}, sums={"rows": rows.x.sum(axis=0, dtype=np.float64)})


@step
def measure_scale(job: Job, site: Site, given: Given) -> Part:
    clusters, rows = job.settings.fmtc.clusters, len(site.fitting)
    if rows < clusters:
        raise FedkinError(
            f"it has {rows} rows to cluster, fewer than fmtc.clusters={clusters}. "
            "Lower fmtc.clusters or data.test, or leave the site out."
        )
    return Part({"energy": top_energy(_directions(site, given["centre"]), clusters)})


@step
def update_map(job: Job, site: Site, given: Given) -> Part:
    fmtc, centre, scale = job.settings.fmtc, given["centre"], given["scale"]
    problem = site.remember(
        ("fmtc", fmtc.clusters, fmtc.alpha, fmtc.rho, scale, centre.tobytes()),
        lambda: LocalProblem(
            _directions(site, centre) / scale, fmtc.clusters, fmtc.alpha, fmtc.rho
        ),
    )
    rng = job.rng("embedding", site.name)
    if "target" in given:
        target = given["target"]
        embedding = problem.embedding(given["start"], target, rng)
    else:
        target = np.zeros((len(centre), fmtc.clusters))
        embedding = problem.first_embedding(rng)
    mapping = problem.mapping(embedding, target)
    return Part({"map": mapping, "objective": problem.objective(embedding, mapping)})


@step
def find_centroids(job: Job, site: Site, given: Given) -> Part:
    # X W, not F: only the map has learned from the other sites, and only it reaches new rows.
    points = embed(site.fitting.x, given["centre"], given["map"])
    rng = job.rng("k-means", site.name)
    return Part({"centroids": centroids(points, job.settings.fmtc.clusters, rng)})


def _directions(site: Site, centre: Array) -> Matrix:
    x = site.fitting.x.astype(np.float64)
    return unit_rows(x - centre if centre.any() else x)

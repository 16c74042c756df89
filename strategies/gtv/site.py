"""GTVMin at a site."""

import numpy as np

from data.arrays import Array
from data.errors import FedkinError
from data.sites import Site
from models.linear import Linear
from strategies.contract import Job, Part
from strategies.gtv.maths.graph import on_sphere
from strategies.sketch import sketch
from strategies.steps import Given, step
from strategies.training import train


@step
def measure_curvature(job: Job, site: Site, given: Given) -> Part:
    assert isinstance(job.model, Linear)
    return Part(job.model.curvature(site.fitting)._asdict())


@step
def locate(job: Job, site: Site, given: Given) -> Part:
    """Report the mean of the rows' places, as a unit vector."""
    latitude, longitude = job.settings.data.coordinates
    degrees = {name: site.table.numbers(name) for name in (latitude, longitude)}
    for name, most in ((latitude, 90), (longitude, 360)):
        if (wild := abs(degrees[name]) > most).any():
            site.table.refuse(name, wild, "is out of range. Give degrees, latitude first.")
    places = on_sphere(degrees[latitude], degrees[longitude])
    total = places[~np.isnan(places).any(axis=1)].sum(axis=0)
    if not total.any():
        raise FedkinError(f"no row has both {latitude!r} and {longitude!r}. Fill them in.")
    return Part({"point": total / np.linalg.norm(total)})


@step
def lean(job: Job, site: Site, given: Given) -> Part:
    """Report which way the site's own rows draw the global model."""
    weights = given["weights"]
    own = _prox(job, site, weights, given["pull"], weights, given["round"])
    return Part({"point": sketch(own - weights, job.settings.seed)})


@step
def solve(job: Job, site: Site, given: Given) -> Part:
    """Solve the site's problem. The loss at the server's current answer rides along."""
    answer = given["answer"]
    weights = _prox(job, site, given["centre"], float(given["pull"]), answer, given["round"])
    loss, gradient = job.model.objective(answer, site.fitting)
    proof = {"gradient": gradient} if given["certify"] else {}
    return Part({"weights": weights, "loss": loss, **proof})


def _prox(job: Job, site: Site, centre: Array, pull: float, start: Array, round: int) -> Array:
    if isinstance(job.model, Linear):
        return job.model.prox(site.fitting, centre, pull, start)
    return train(job, site, start, round, centre=centre, pull=pull)

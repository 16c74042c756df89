"""Local training at a site."""

import numpy as np

from data.sites import Site
from strategies.contract import Job, Part
from strategies.steps import Given, step
from strategies.training import rates, train


@step
def train_alone(job: Job, site: Site, given: Given) -> Part:
    """Take all rounds' steps in one exchange. The first round settles the site's step size."""
    rows = site.fitting
    firsts = {rate: train(job, site, given["weights"], 1, rate=rate) for rate in rates(job)}
    rate = min(firsts, key=lambda rate: job.model.objective(firsts[rate], rows)[0])
    trained = train(job, site, firsts[rate], 2, rounds=given["rounds"] - 1, rate=rate)
    slope = np.linalg.norm(job.model.objective(trained, rows)[1])
    return Part(own={"weights": trained, "rows": len(rows), "slope": float(slope)})

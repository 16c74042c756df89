"""The baselines at a site."""

import numpy as np

from data.sites import Site
from strategies.contract import Job, Part
from strategies.steps import Given, step
from strategies.training import train


@step
def contribute(job: Job, site: Site, given: Given) -> Part:
    """Train the global model for a round, and add it to the sum, weighted by rows."""
    rows = site.fitting
    trained = train(job, site, given["weights"], given["round"])
    return Part(
        own={"rows": len(rows), "loss": job.model.loss(given["weights"], rows)},
        sums={"weights": len(rows) * trained.astype(np.float64)},
    )


@step
def train_alone(job: Job, site: Site, given: Given) -> Part:
    """Take several rounds' steps in one exchange: nothing has to travel between them."""
    trained = train(job, site, given["weights"], round=0, rounds=given["rounds"])
    slope = np.linalg.norm(job.model.objective(trained, site.fitting)[1])
    return Part(own={"weights": trained, "rows": len(site.fitting), "slope": float(slope)})

"""The steps before round 1: summaries from which the server agrees the space and the groups."""

import numpy as np

from data.arrays import dense
from data.sites import Site
from models.lifts import shares
from strategies.contract import Job, Part
from strategies.fmtc.maths import landmarks
from strategies.fmtc.maths.eigen import principal
from strategies.fmtc.space import Space
from strategies.steps import Given, step


@step
def add_rows(job: Job, site: Site, given: Given) -> Part:
    x = dense(site.fitting.x).astype(np.float64)
    return Part({"rows": len(x), "variance": x.var(axis=0).sum()}, sums={"rows": x.sum(axis=0)})


@step
def add_features(job: Job, site: Site, given: Given) -> Part:
    features = Space.of(given).features(site)
    return Part({"rows": len(site.fitting)}, sums={"features": features.sum(axis=0)})


@step
def propose_landmarks(job: Job, site: Site, given: Given) -> Part:
    rng, most = job.rng("landmarks", site.name), given["most"]
    means = landmarks.summarise(Space.of(given).directions(site), most, rng)
    return Part({"means": np.pad(means, ((0, most - len(means)), (0, 0)))})


@step
def join_landmarks(job: Job, site: Site, given: Given) -> Part:
    shared = shares(Space.of(given).directions(site), given["landmarks"], given["nearest"])
    return Part(sums={"overlaps": dense(shared.T @ shared)})


@step
def measure_spectrum(job: Job, site: Site, given: Given) -> Part:
    rng = job.rng("spectrum", site.name)
    factor = principal(Space.of(given).features(site), given["count"], rng)
    return Part({"spectrum": (factor**2).sum(axis=0), "rows": len(site.fitting)})


@step
def sketch_covariance(job: Job, site: Site, given: Given) -> Part:
    rng = job.rng("sketch", site.name)
    sketch = principal(Space.of(given).directions(site), given["rank"], rng, centred=True)
    return Part({"sketch": sketch, "rows": len(site.fitting)})

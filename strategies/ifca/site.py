"""IFCA at a site."""

import numpy as np

from data.arrays import Array
from data.sites import Site
from strategies.contract import Job, Part
from strategies.sketch import sketch
from strategies.steps import Given, step
from strategies.training import train


@step
def sketch_gradients(job: Job, site: Site, given: Given) -> Part:
    """Sketch each class's summed gradient. Regression counts as one class."""
    rows, classes = site.fitting, job.model.classes
    groups = [rows.take(rows.y == label) for label in range(classes)] or [rows]
    sketches = [
        sketch(len(group) * job.model.objective(given["weights"], group)[1], job.settings.seed)
        for group in groups
    ]
    return Part({"sketches": np.array(sketches), "counts": np.array([len(g) for g in groups])})


@step
def choose_and_train(job: Job, site: Site, given: Given) -> Part:
    """Train the model with the lowest loss, or the one that the server has `assigned`."""
    rows = len(site.fitting)
    losses = _losses(job, site, given["models"])
    choice = int(given.get("assigned", losses.argmin()))
    trained = train(job, site, given["models"][choice], given["round"])
    return Part(
        own={"choice": choice, "loss": losses[choice], "rows": rows},
        sums={f"model {choice}": rows * trained.astype(np.float64)},
    )


@step
def choose(job: Job, site: Site, given: Given) -> Part:
    choice = int(_losses(job, site, given["models"]).argmin())
    return Part({"choice": choice, "rows": len(site.fitting)})


def _losses(job: Job, site: Site, models: Array) -> Array:
    return np.array([job.model.loss(weights, site.fitting) for weights in models])

"""The last step of every fit, and the only one that reads test rows."""

import numpy as np

from data.arrays import Array, Json
from data.sites import Site
from data.splits import Use
from models import scores
from models.base import Model
from models.registry import restore_model
from strategies.contract import Job, Part
from strategies.steps import Given, step


@step
def score(job: Job, site: Site, given: Given) -> Part:
    weights = np.concatenate([given["trunk"], given["weights"]], dtype=given["weights"].dtype)
    model = restore_model(given["model"])
    return Part(note=site_scores(model, weights if given["fitted"] else None, site))


def site_scores(model: Model, weights: Array | None, site: Site) -> Json:
    parts, target = {"train": site.fitting, "test": site.rows(Use.TEST)}, site.schema.target
    scored = {
        name: {} if weights is None else scores.score(model, weights, target, rows, site.fitting)
        for name, rows in parts.items()
    }
    return {"rows": {name: len(rows) for name, rows in parts.items()}, **scored}

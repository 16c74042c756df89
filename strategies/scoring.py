"""The last step of every fit, and the only one that reads test rows."""

import numpy as np

from data.sites import Site
from data.splits import Use
from models import scores
from models.registry import restore_model
from strategies.contract import Job, Part
from strategies.steps import Given, step


@step
def score(job: Job, site: Site, given: Given) -> Part:
    model, target = restore_model(given["model"]), job.schema.target
    weights = np.concatenate([given["trunk"], given["weights"]], dtype=given["weights"].dtype)
    parts = {"train": site.fitting, "test": site.rows(Use.TEST)}
    note = {
        name: scores.score(model, weights, target, rows, site.fitting) if given["fitted"] else {}
        for name, rows in parts.items()
    }
    return Part(note={"rows": {name: len(rows) for name, rows in parts.items()}, **note})

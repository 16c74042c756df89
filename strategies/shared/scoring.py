"""The last step of every fit, which reads the test rows."""

from typing import Any

import numpy as np

from base.arrays import Array, Json
from data.schema.splits import Use
from data.sites import Site
from models import scores
from models.base import Model
from models.registry import restore_model
from strategies.engine.contract import Fit, Job, Part
from strategies.engine.steps import Given, declare


def offer(fit: Fit, label: str = "") -> dict[str, Any]:
    """Return the arguments of a request that gives each site its own model."""
    return {
        "shared": {f"{label}trunk": fit.trunk},
        "each": {f"{label}weights": fit.weights, f"{label}fitted": fit.weights.index >= 0},
        "options": {f"{label}model": fit.model.model_dump()},
    }


def offered(given: Given, label: str = "") -> tuple[Model, Array | None]:
    """The inverse of `offer`. A site may have no weights."""
    head = given[f"{label}weights"]
    weights = np.concatenate([given[f"{label}trunk"], head], dtype=head.dtype)
    return restore_model(given[f"{label}model"]), weights if given[f"{label}fitted"] else None


@declare("scoring.score")
def score(job: Job, site: Site, given: Given) -> Part:
    return Part(note=site_scores(*offered(given), site))


def site_scores(model: Model, weights: Array | None, site: Site) -> Json:
    parts, target = {"train": site.fitting, "test": site.rows(Use.TEST)}, site.schema.target
    scored = {
        name: {} if weights is None else scores.score(model, weights, target, rows, site.fitting)
        for name, rows in parts.items()
    }
    return {"rows": {name: len(rows) for name, rows in parts.items()}, **scored}

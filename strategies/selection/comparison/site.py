"""Pairing two models' losses row by row, which only the site can do."""

import numpy as np

from data.schema.moments import Moments
from data.schema.splits import Use
from data.schema.targets import Classes
from data.sites import Site
from models.scores import row_losses
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, declare
from strategies.shared.scoring import offered


@declare("comparison.contrast")
def contrast(job: Job, site: Site, given: Given) -> Part:
    """Report the moments of each method's gain over the first, which is `local`."""
    rows, target = site.rows(Use.TEST), job.schema.target
    models = [offered(given, label) for label in given["labels"]]
    alone, *others = (None if w is None else row_losses(m, w, target, rows) for m, w in models)
    gains = [np.empty(0) if alone is None or own is None else alone - own for own in others]
    return Part(
        {
            "gains": np.array([Moments.of(gain) for gain in gains]),
            "alone": 0 if alone is None else Moments.of(alone).mean,
            "one_class": isinstance(target, Classes) and len(np.unique(rows.y)) == 1,
        }
    )

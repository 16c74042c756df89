"""The start and the end of a rehearsal at a site."""

import numpy as np

from data.schema.splits import Use
from data.sites import Site
from models.scores import row_losses
from strategies.engine.contract import Job, Part
from strategies.engine.steps import Given, declare
from strategies.shared.scoring import offered


@declare("auto.count_rows")
def count_rows(job: Job, site: Site, given: Given) -> Part:
    """Count, for each fold, the labelled rows that a search would train on, and the fold's own."""
    folds = (job.varied({"settings": {}, "fold": fold}) for fold in range(given["folds"]))
    views = [site.under(fold.schema) for fold in folds]
    return Part({"rows": np.array([[len(x.holdout[0]), len(x.rows(Use.TEST))] for x in views])})


@declare("auto.validate")
def validate(job: Job, site: Site, given: Given) -> Part:
    """A rehearsal's test rows are validation rows of the run. With no model, a site guesses."""
    rows, (model, weights) = site.rows(Use.TEST), offered(given)
    weights = job.initial_weights() if weights is None else weights
    return Part(
        {"loss": row_losses(model, weights, job.schema.target, rows).sum(), "rows": len(rows)}
    )

"""The start and the end of cross-validation at a site."""

import numpy as np

from data.schema.splits import Use
from data.sites import Site
from strategies.engine import Given, Job, Part, declare
from strategies.shared.scoring import held_out_errors, offered


@declare("auto.count_rows", own="rows[folds, 2]")
def count_rows(job: Job, site: Site, given: Given) -> Part:
    """Reveals, for each fold, the labelled rows that a search would train on, and the fold's."""
    folds = (job.varied({"settings": {}, "fold": fold}) for fold in range(given["folds"]))
    views = [site.under(fold.schema) for fold in folds]
    return Part({"rows": np.array([[len(x.holdout[0]), len(x.rows(Use.TEST))] for x in views])})


@declare("auto.validate", own="loss, rows")
def validate(job: Job, site: Site, given: Given) -> Part:
    """A fold's test rows are training or validation rows of the run. With no model, a site guesses.

    Reveals each candidate's summed loss on each fold, which may be one row, and the fold's count.
    """
    model, weights = offered(given)
    errors = held_out_errors(site, model, job.initial_weights() if weights is None else weights)
    return Part({"loss": errors.sum(), "rows": len(errors)})

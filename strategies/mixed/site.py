"""A newcomer's own deviation, and a ridge's loss on validation rows."""

import numpy as np

from data.sites import Site
from models.linear.deviation import conditional_mode
from strategies.engine import Given, Inputs, Job, Part, declare
from strategies.linear.model import linear
from strategies.linear.site import PRIOR
from strategies.shared.scoring import held_out_errors


@declare("mixed.fit_deviation", PRIOR, own="deviation[varying], rows")
def fit_deviation(job: Job, site: Site, given: Given) -> Part:
    """Reveals a new site's own model, and its row count."""
    rows = site.fitting
    deviation, _ = conditional_mode(linear(job), rows, given["common"], given["precisions"])
    return Part({"deviation": deviation, "rows": len(rows)})


@declare("mixed.validate", Inputs("common[parameters]"), sums="loss, rows")
def validate(job: Job, site: Site, given: Given) -> Part:
    """Reveals the count of a fold's rows, which may be 1, and their summed loss under a model."""
    errors = held_out_errors(site, job.model, given["common"])
    return Part(sums={"loss": errors.sum(), "rows": np.array(len(errors))})

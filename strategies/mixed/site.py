"""A newcomer's own deviation, found at its site."""

from data.sites import Site
from models.linear.deviation import conditional_mode
from strategies.engine import Given, Job, Part, declare
from strategies.linear.model import linear
from strategies.linear.site import PRIOR


@declare("mixed.fit_deviation", PRIOR, own="deviation[varying], rows")
def fit_deviation(job: Job, site: Site, given: Given) -> Part:
    """Reveals a new site's own model, and its row count."""
    rows = site.fitting
    deviation, _ = conditional_mode(linear(job), rows, given["common"], given["precisions"])
    return Part({"deviation": deviation, "rows": len(rows)})

"""What a run may ask of its sites about a linear model. That decides how the model is fitted."""

from enum import IntEnum

from base.errors import listing
from models.linear.model import Linear
from strategies.engine import Job
from strategies.engine.federation import Federation
from strategies.linear.model import MOST_NUMBERS, MOST_PARAMETERS, is_small


class Path(IntEnum):
    """Each path allows all that the ones before it do."""

    GRADIENTS = 0
    """No Hessian leaves a site."""
    SUMS = 1
    """The server gets the sum of the sites' Hessians, as under secure sums."""
    SUMMARIES = 2
    """It gets the rows of each site's Hessian for the weights that vary between sites."""
    SEARCH = 3
    """It gets each site's whole Hessian for each fold, and so can search by itself."""


def choose_path(federation: Federation, job: Job, wide: bool = False) -> Path:
    """Return the most that the model's size, the settings and the sites' owners allow.

    With `wide`, the columns alone may have as many weights as a model with rules. That is worth
    the server's work where it spares a whole comparison at the sites.
    """
    fits = wide and isinstance(job.model, Linear) and job.model.size <= MOST_PARAMETERS
    if not (job.settings.summaries and (fits or is_small(job))):
        return Path.GRADIENTS
    if forbidding := [site for site in federation.withholding if site in job.sites]:
        federation.warn(
            f"The limits of {listing(forbidding, 4)} forbid summaries, so the run takes the "
            "slower path, which needs many more exchanges."
        )
        return Path.GRADIENTS
    if job.settings.privacy.secure:
        return Path.SUMS
    too_many = len(job.sites) * job.model.size**2 > MOST_NUMBERS
    # Cross-validation at the sites has folds of its own.
    return Path.SUMMARIES if too_many or job.schema.split.fold is not None else Path.SEARCH

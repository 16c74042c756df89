"""The `fmtc.*` settings."""

from pydantic import Field, NonNegativeFloat, PositiveFloat

from data.section import Section


class FMTCSettings(Section):
    clusters: int = Field(ge=2)
    """The number of clusters at each site, k."""
    alpha: PositiveFloat
    """How closely a site's embedding must follow a linear map of its rows."""
    beta: NonNegativeFloat
    """How strongly the sites' maps are coupled; 0 is no sharing."""
    rho: PositiveFloat
    """ADMM's penalty."""
    p: float = Field(gt=0, le=1)
    """The order of the Schatten norm; 1 is the tensor nuclear norm."""

"""The `fmtc.*` settings."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from base.errors import FedkinError
from base.section import Auto, NonNegative, Positive, Section

Several = Annotated[int, Field(ge=2, le=1000)]


class FMTCSettings(Section):
    clusters: Several | Auto
    """The number of clusters at each site, k. `auto` chooses it without labels."""
    most_clusters: Several
    """The largest k that `auto` tries."""
    ids: Literal["site", "common"]
    """Whether each site has its own clusters, or a cluster's number means the same everywhere."""
    groups: Literal["auto", "one"]
    """`auto` lets only related sites share, and each only if the others' maps suit it. With `one`,
    or with common ids, all do."""
    centre: Literal["auto", "federation", "site"]
    """The mean that centres the rows. `site` removes a shift between sites; `auto` does so if the
    shift is large and ids are not common."""
    map: Literal["auto", "linear", "fourier", "network", "landmarks"]
    """What takes a row to its embedding. `auto` takes `landmarks` for many numbers that lie near a
    surface of few dimensions, as images do, and otherwise `linear`."""
    width: Annotated[int, Field(ge=2, le=100_000)]
    """The number of random features for `fourier`, and the most landmarks for `landmarks`."""
    alpha: Positive
    """How closely a site's embedding must follow the map of its rows."""
    beta: NonNegative
    """How strongly the sites' maps are coupled; 0 is no sharing."""
    rho: Positive
    """ADMM's penalty."""
    p: float = Field(gt=0, le=1)
    """The order of the penalty's norm; 1 makes a Schatten norm the nuclear norm."""
    consensus: Literal["tensor", "matrix", "mtsc", "average"]
    """What the server makes of the maps: `tensor` penalises the rank of their stack, and `matrix`
    that of the maps side by side. `mtsc` is the l2,p-norm of that matrix, and `average` their
    mean."""
    axis: Literal["cluster", "site"]
    """The axis of the tensor's FFT. `site` is the paper's client axis."""
    align: bool
    """Whether to rotate the sites' maps into one basis after round 1."""
    solver: Literal["polar", "gradient"]
    """How a site updates its embedding. `gradient` is the paper's projected gradient."""
    step: Positive | Auto
    """The step size of `gradient`. `auto` is 1 / (4 + 2 alpha), with which every step descends."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.ids == "common" and not self.align:
            raise FedkinError(
                "fmtc.ids=common compares the sites' centroids, so their maps need one basis. "
                "Set fmtc.align=true."
            )
        return self

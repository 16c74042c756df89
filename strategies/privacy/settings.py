"""The `privacy.*` settings."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, PositiveInt, model_validator

from base.errors import FedkinError
from base.section import Auto, Positive, Section

Epsilon = Annotated[float, Field(ge=0, le=1000)]
Delta = Annotated[float, Field(ge=1e-15, le=0.01)]


class PrivacySettings(Section):
    sums: Literal["plain", "secure"]
    """`secure` masks what sites send, so that the coordinator learns only the sum over all."""
    epsilon: Epsilon
    """From 0.01, the whole run is differentially private for each person at each site."""
    delta: Delta
    """The chance that goes with `privacy.epsilon`."""
    noise: Literal["own", "shared"]
    """Whether each site adds all of the noise, or a share of it inside secure sums."""
    honest: PositiveInt | Auto
    """With shared noise, how many sites' shares make it whole. `auto` is two thirds of them."""
    clip: Positive
    """For DP-SGD, the length to which a person's gradient is clipped."""

    @property
    def private(self) -> bool:
        return self.epsilon > 0

    @property
    def secure(self) -> bool:
        return self.sums == "secure" or self.noise == "shared"

    def sharing(self, sites: int) -> int:
        """Count the sites whose noise together is enough."""
        if self.noise == "own":
            return 1
        if self.honest != "auto" and self.honest > sites:
            raise FedkinError(
                f"privacy.honest is {self.honest}, and only {sites} sites take part. Lower it."
            )
        return math.ceil(2 * sites / 3) if self.honest == "auto" else self.honest

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.noise == "shared" and not self.private:
            raise FedkinError("privacy.noise=shared is for a private run. Set privacy.epsilon.")
        if 0 < self.epsilon < 0.01:
            raise FedkinError("privacy.epsilon below 0.01 would leave only noise. Raise it.")
        return self

"""The `fedprox.*`, `ditto.*` and `fedrep.*` settings."""

from pydantic import NonNegativeFloat, PositiveInt

from base.section import Auto, Section, UpToMillion
from strategies.ifca.settings import Layers


class FedProxSettings(Section):
    mu: NonNegativeFloat | Auto
    """The weight of the proximal term; 0 is FedAvg. `auto` tries 0.001 to 1 on validation rows."""


class DittoSettings(Section):
    mu: NonNegativeFloat | Auto
    """How strongly a site's model is drawn to the global one, the paper's lambda; 0 is each site
    alone. `auto` tries 0.01 to 10 on validation rows."""


class FedRepSettings(Section):
    head: PositiveInt | Layers
    """The layers that each site has to itself: how many of the last to run, or their names."""
    steps: UpToMillion | Auto
    """Steps on the head in a round, before `train.steps` on the other layers. `auto` tries 3, 10
    and 30 on validation rows."""

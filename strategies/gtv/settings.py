"""The `gtv.*` settings."""

from typing import Literal

from pydantic import NonNegativeFloat, PositiveFloat, PositiveInt

from data.section import Section


class GTVSettings(Section):
    alpha: NonNegativeFloat
    """How strongly neighbours are coupled: 0 gives local models, and a huge value one model."""
    penalty: Literal["squared", "l2"]
    """`squared` draws neighbours together; `l2` (network Lasso) can make them equal, and suffers
    less from wrong edges."""
    solver: Literal["admm", "fedrelax"]
    """With `fedrelax` a site gets its neighbours' weighted mean. It takes `squared` only."""
    tolerance: PositiveFloat
    """The relative gap at which to stop or, where none can be certified, the relative residual."""
    graph: str
    """`models` learns it from the sites' models; `coordinates` joins nearby sites; anything else
    is an edge file with the columns `source,target,weight`. `auto` is `coordinates` if
    `data.coordinates` is set, and otherwise `models`."""
    neighbours: PositiveInt
    """How many nearest sites each is joined to, in a learned or coordinate graph."""

    @property
    def edge_file(self) -> str:
        return "" if self.graph in ("auto", "models", "coordinates") else self.graph

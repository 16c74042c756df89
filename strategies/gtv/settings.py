"""The `gtv.*` settings."""

from typing import Annotated, Literal

from pydantic import Field, PositiveFloat

from base.section import PATH, Auto, Names, NonNegative, Section, UpToMillion
from data.settings import DataSettings

_LEARNED = "models", "gradients", "mmd", "mmd-test", "kl"


class GTVSettings(Section):
    alpha: NonNegative | Auto
    """How strongly neighbours are coupled: 0 gives local models, and a huge value one model for
    each part of the graph. `auto` chooses on validation rows."""
    penalty: Literal["squared", "l2", "l1"]
    """`squared` draws neighbours together. `l2` (network Lasso) can make their models equal, and
    suffers less from wrong edges; `l1` does so weight by weight."""
    solver: Literal["admm", "newton", "fedgd", "fedrelax", "primal-dual"]
    """`newton` is for small linear models. `fedgd` and `fedrelax` take `squared` only."""
    tolerance: PositiveFloat
    """The relative gap at which to stop or, where none can be certified, the relative residual."""
    graph: Annotated[str, PATH]
    """`models`, `gradients`, `mmd`, `mmd-test` and `kl` learn it; `coordinates` joins nearby
    sites; anything else is an edge file with the columns `source,target,weight`. `auto` is
    `coordinates` if `data.coordinates` is set, and otherwise `models`."""
    neighbours: UpToMillion
    """How many nearest sites each is joined to, in a learned or coordinate graph."""
    delay: Annotated[int, Field(ge=0, le=1000)]
    """Simulates asynchronous updates in the final fit: a site skips at most so many rounds in a
    row, and works from values that are at most so many rounds old. 0 is synchronous."""
    radius: NonNegative
    """The bound R on the Euclidean norm of every site's encoded weights, intercepts included.
    0 is none."""
    cluster: Names
    """Sites that you take for one cluster. The result gives the theorem's bound for them. The
    models do not change."""

    @property
    def edge_file(self) -> str:
        return "" if self.graph in ("auto", "coordinates", *_LEARNED) else self.graph

    @property
    def files(self) -> dict[str, str]:
        return {"gtv.graph": self.edge_file} if self.edge_file else {}

    def source(self, data: DataSettings) -> str:
        """Say where the graph comes from."""
        if self.graph == "auto":
            return "coordinates" if data.coordinates else "models"
        return "file" if self.edge_file else self.graph

    def is_learned(self, data: DataSettings) -> bool:
        return self.source(data) in _LEARNED

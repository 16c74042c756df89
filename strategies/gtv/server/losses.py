"""What the server knows of the sites' objectives."""

from dataclasses import dataclass

import numpy as np

from data.arrays import Array
from models.linear import Linear
from strategies.contract import Job, Plan, Request, ask
from strategies.gtv.maths.certificate import Bends
from strategies.gtv.site.objectives import Which
from strategies.gtv.site.solving import measure

#: The least pull, as a share of the balanced one. It keeps a flat objective's problem well-posed.
FAINT = 1e-9
#: A site's pull is at most this many times the stiffness of its edges.
_TENSION = 5


@dataclass(frozen=True)
class Losses:
    """The defaults are for a network, which has no fixed curvature."""

    rows: Which
    counts: Array
    """Each site's labelled rows."""
    bends: Bends | None = None
    """Known for a linear model, whose sites solve their problems exactly."""
    bend: float = 1.0
    """The typical curvature."""
    rho: float = 0.2
    """A pull that balances the objectives."""
    reach: float = 1.0
    """The order of the distance between two unrelated models."""
    rate: float | None = None
    """A network's step size."""

    @property
    def exact(self) -> bool:
        return self.bends is not None

    @property
    def labelled(self) -> Array:
        return self.counts > 0

    def pull(self, stiffness: Array) -> Array:
        """Return ADMM's pull on sites whose edges are so stiff. Weak edges need only a weak one."""
        tension = _TENSION * stiffness + FAINT * self.rho
        return np.asarray(tension * self.rho / (tension + self.rho))

    @property
    def options(self) -> dict[str, object]:
        return {"rows": self.rows, "rate": self.rate}


def survey(job: Job, rows: Which) -> Plan[Losses]:
    model = job.model
    shapes = {"rows": ()} | ({"loss": (), "spread": (3,)} if isinstance(model, Linear) else {})
    request = Request(measure, options={"rows": rows}, own=shapes, attendance="all")
    own = (yield from ask(job, request)).own
    labelled = own["rows"] > 0
    if not isinstance(model, Linear) or not labelled.any():
        return Losses(rows, own["rows"])
    criterion, ridges = model.criterion, 2 * model.ridge * labelled
    bends = Bends(
        floors=criterion.least_bend * own["spread"][:, 0] + ridges,
        ceilings=criterion.most_bend * own["spread"][:, 2] + ridges,
    )
    at_zero = criterion.bends(np.zeros(model.columns))[0, 0]
    least, mean, most = at_zero * own["spread"][labelled].mean(axis=0) + 2 * model.ridge
    # Sites with few rows have flat directions, which their neighbours fill in.
    rho = (max(least, mean / 5) * most) ** 0.5 / 2
    reach = (own["loss"][labelled].mean() / mean) ** 0.5 or 1.0
    return Losses(rows, own["rows"], bends, float(mean), float(rho), float(reach))

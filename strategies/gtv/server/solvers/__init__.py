"""The solvers, by the name that `gtv.solver` gives them."""

from strategies.gtv.server.solvers.admm import ADMM
from strategies.gtv.server.solvers.coupled import FedGD, FedRelax, PrimalDual
from strategies.gtv.server.solvers.newton import Newton

SOLVERS = {solver.name: solver for solver in (ADMM, Newton, FedGD, FedRelax, PrimalDual)}

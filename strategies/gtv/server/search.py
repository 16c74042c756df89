"""The path from personal models through clustered ones to a global one, and its best alpha."""

import math
from typing import NamedTuple

import numpy as np

from strategies.engine import Plan
from strategies.gtv.server.fitting import Fitting, Solved
from strategies.gtv.server.validation import Validation, validated

#: In half decades from the balanced alpha.
_LADDER = range(-4, 6)
#: The most further steps at each end.
_MOST_MORE = 5
#: Each of a network's candidates costs as much as a whole fit.
_NETWORK_LADDER = range(-2, 3, 2)


class Path(NamedTuple):
    alphas: list[float]
    """Rising from 0, which is each site alone, to infinity, which is one model for all."""
    solved: list[Solved]
    validation: Validation | None
    best: int


def walk(fitting: Fitting) -> Plan[Path]:
    """Fit every candidate on the training rows, side by side, and validate them."""
    middle = round(2 * math.log10(fitting.balance))
    ladder = _LADDER if fitting.losses.exact else _NETWORK_LADDER
    # With unscaled inputs, each direction has a balance of its own.
    more = min(round(math.log10(fitting.losses.unevenness)), _MOST_MORE)
    ladder = range(ladder.start - more, ladder.stop + more, ladder.step)
    alphas = [0, *(_rung(middle + step) for step in ladder if len(fitting.graph.edges)), math.inf]
    solved = yield from fitting.explore("try alphas", [*map(fitting.coupling, alphas)])
    validation = yield from validated(fitting.job, [one.models for one in solved])
    balanced = int(np.argmin(abs(np.array(alphas) - fitting.balance)))
    return Path(alphas, solved, validation, validation.best if validation else balanced)


def _rung(half_decades: int) -> float:
    """Count ..., 0.1, 0.3, 1, 3, 10, ..."""
    return float(f"{3 if half_decades % 2 else 1}e{half_decades // 2}")

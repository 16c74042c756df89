"""The Gaussian mechanism and its cost, from OpenDP. Costs add up as zero-concentrated privacy, rho.

The mechanism is the discrete one, on whole numbers: floating-point noise can give its input away.
"""

from functools import cache, lru_cache
from typing import Any

import numpy as np
import scipy

from base.arrays import Array

#: A person's contribution is a vector of whole numbers, at most this long.
UNIT = 2**24


def deviation(rho: float) -> float:
    """Return the noise that makes a release cost `rho`, if a person adds a length of 1 at most."""
    return float((2 * rho) ** -0.5)


def noised(sums: Array, deviation: float) -> Array:
    """Add discrete Gaussian noise, which OpenDP draws from the operating system."""
    return np.array(_mechanism(deviation)(sums))


@lru_cache(maxsize=4096)
def epsilon_of(rho: float, delta: float) -> float:
    if not rho:
        return 0.0
    profile = _opendp().c.make_zCDP_to_approxDP(_mechanism(deviation(rho))).map(float(UNIT))
    return float(profile.epsilon(delta))


@cache
def rho_of(epsilon: float, delta: float) -> float:
    """Return the most that a run may spend."""
    found = scipy.optimize.brentq(lambda x: epsilon_of(x * x, delta) - epsilon, 0, epsilon**0.5 + 1)
    return float(found**2 * (1 - 1e-6))


@lru_cache(maxsize=16)
def _mechanism(deviation: float) -> Any:
    dp = _opendp()
    space = dp.vector_domain(dp.atom_domain(T="i64")), dp.l2_distance(T=float)
    return dp.m.make_gaussian(*space, UNIT * deviation)


@cache
def _opendp() -> Any:
    import opendp.prelude as dp  # it takes a second or two

    dp.enable_features("contrib")
    return dp

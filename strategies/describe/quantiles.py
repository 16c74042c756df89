"""Quantiles of all sites' rows, from sums alone.

Floats are ordered as their bits are. So each exchange can settle some more bits of an order
statistic, by counting the values below each candidate. This is radix selection.
"""

from collections.abc import Sequence

import numpy as np

from base.arrays import Array, Json
from strategies.describe.site import count_below
from strategies.describe.variables import Variable
from strategies.engine import Job, Plan, Request, ask

_SIGN = np.uint64(1 << 63)


def quantiles(
    job: Job, variables: Sequence[Variable], grouping: Json, shares: Array, bits: int, passes: int
) -> Plan[Array]:
    """Return the quantiles in the shape (groups, variables, shares), as R and pandas define them.

    `grouping` has the options `by` and `groups`. Each of the `passes` is an exchange, which settles
    so many `bits`. The first 12 are the sign and the exponent, and the result is rounded to as many
    digits as the others give.
    """
    shape = grouping["groups"], len(variables)
    # Each quantile lies between two order statistics.
    keys = np.zeros((*shape, 2, shares.shape[-1]), np.uint64)
    options = grouping | {
        "variables": [x.model_dump() for x in variables],
        "numbers": len(variables),
    }
    for done in range(1, passes + 1):
        step = np.uint64(1 << (64 - bits * done))
        cuts = _floats(keys[..., None] + step * np.arange(1, 2**bits, dtype=np.uint64))
        shared = {"cuts": cuts.reshape(*shape, -1)}
        options |= {"points": shared["cuts"].shape[-1]}
        sums = (
            yield from ask(job, Request(count_below, shared, {}, options, attendance="all"))
        ).sums
        positions = (sums["known"][..., None] - 1) * shares
        ranks = np.stack([np.floor(positions), np.ceil(positions)], axis=2)
        passed = sums["below"].reshape(cuts.shape) <= ranks[..., None]
        keys += step * passed.sum(axis=-1, dtype=np.uint64)
    low, high = np.where(positions[:, :, None] < 0, np.nan, _floats(keys)).transpose(2, 0, 1, 3)
    found = low + positions % 1 * (high - low)
    digits = max(int((bits * passes - 12) * np.log10(2)), 4)
    return np.reshape([float(f"{x:.{digits}g}") for x in found.ravel()], found.shape)


def _floats(keys: Array) -> Array:
    """Return the floats that have these places in the order of all. NaN's are infinite."""
    values = np.where(keys >= _SIGN, keys ^ _SIGN, ~keys).view(np.float64)
    return np.where(np.isnan(values), np.where(keys >= _SIGN, np.inf, -np.inf), values)

"""Count sketches: short vectors that keep long ones' distances, on average."""

from functools import lru_cache

import numpy as np

from data.arrays import Array
from data.seeds import stream

_LENGTH = 256


def sketch_length(size: int) -> int:
    return min(size, _LENGTH)


def sketch(vector: Array, seed: int) -> Array:
    """Sketch a vector in the same way at every site. A short one stays whole."""
    if len(vector) <= _LENGTH:
        return vector.astype(np.float64)
    buckets, signs = _hashes(len(vector), seed)
    return np.bincount(buckets, signs * vector, _LENGTH)


@lru_cache(maxsize=1)
def _hashes(size: int, seed: int) -> tuple[Array, Array]:
    rng = stream(seed, "sketch")
    return rng.integers(_LENGTH, size=size), rng.choice([-1.0, 1.0], size)

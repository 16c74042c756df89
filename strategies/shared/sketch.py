"""Count sketches: short vectors that keep long ones' distances, on average."""

from functools import lru_cache

import numpy as np
import scipy

from base.arrays import Array, Matrix, dense
from base.seeds import stream

LENGTH = 256  # a squared distance then errs by about sqrt(2 / 256), or 9%
#: For a method that stands or falls by one sketch of each site.
LONG = 4096  # 2%


def sketch_length(size: int, length: int = LENGTH) -> int:
    return min(size, length)


def sketch(vector: Matrix, seed: int, length: int = LENGTH) -> Array:
    """Sketch a vector, or each column, in the same way at every site. A short one stays whole."""
    if vector.shape[0] > length:
        vector = _hashes(vector.shape[0], seed, length) @ vector
    return dense(vector).astype(np.float64)


@lru_cache(maxsize=2)
def _hashes(size: int, seed: int, length: int) -> "scipy.sparse.csr_array":
    rng = stream(seed, "sketch")
    buckets = rng.integers(length, size=size).astype(np.int32)
    signs = rng.choice([-1.0, 1.0], size).astype(np.float32)
    places = buckets, np.arange(size, dtype=np.int32)
    return scipy.sparse.csr_array((signs, places), (length, size))

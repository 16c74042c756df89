"""Arrays as one very long integer, in which masks cancel exactly.

Each number has a field of 192 bits: 88 for its fraction, 84 for its whole part, and 20 for its sign
and the carries of many sites. A last field stays 0, and so shows whether the masks have cancelled.
"""

import math
from collections.abc import Iterable, Mapping

import numpy as np

from base.arrays import Array
from base.errors import FedkinError
from strategies.engine.contract import Shapes

#: The one array of a masked reply.
MASKED = "masked"
LARGEST = 2.0**84
_WORDS = 6
_UNITS = 2.0 ** (32 * np.arange(_WORDS) - 88)


def length(shapes: Shapes) -> int:
    """Count the bytes that arrays of these shapes take when encoded."""
    return 4 * _WORDS * (sum(map(math.prod, shapes.values())) + 1)


def encode(arrays: Mapping[str, Array], shapes: Shapes) -> int:
    """Encode the arrays as one integer. An array that is absent counts as zeros."""
    parts = [np.ravel(arrays.get(name, np.zeros(shapes[name]))) for name in sorted(shapes)]
    values = np.concatenate([*parts, [0]], dtype=float)
    if not (abs(values) < LARGEST).all():
        raise FedkinError(
            f"A site's part is beyond {LARGEST:.0e}, which a secure sum cannot hold. Set "
            "data.standardize=true, or look for huge values in the files."
        )

    def joined(sizes: Array) -> int:
        words = np.floor(sizes[:, None] / _UNITS) % 2**32
        return int.from_bytes(words.astype("<u4").tobytes(), "little")

    return joined(np.maximum(values, 0)) - joined(np.maximum(-values, 0))


def as_array(number: int, shapes: Shapes) -> Array:
    """Return an encoded integer's bytes, modulo the size of the encoding."""
    size = length(shapes)
    return np.frombuffer((number & (1 << 8 * size) - 1).to_bytes(size, "little"), np.uint8)


def decode(masked: Iterable[Array], shapes: Shapes) -> dict[str, Array]:
    """Add up all nodes' masked arrays, and return the sums that they encode."""
    # With half a field's range added, no negative number borrows from its neighbour.
    halves = (bytes(4 * _WORDS - 1) + b"\x80") * (length(shapes) // (4 * _WORDS))
    total = sum(int.from_bytes(x, "little") for x in (halves, *(x.tobytes() for x in masked)))
    words = as_array(total, shapes).view("<u4").reshape(-1, _WORDS).astype(np.int64)
    negative = words[:, -1] < 2**31
    words[:, -1] -= 2**31
    # Borrow through a negative number's words, so that none is positive and no digits cancel.
    words[negative, :-1] -= 2**32
    words[negative, 1:] += 1
    values = (words * _UNITS).sum(axis=1)
    if values[-1]:
        raise FedkinError(
            "The sites' masks do not cancel. A node could not compute its part, and its owner's "
            "log says why. Or the sites did not all answer the same request: run the same fedkin "
            "everywhere."
        )
    ends = np.cumsum([math.prod(shapes[name]) for name in sorted(shapes)])
    parts = zip(sorted(shapes), np.split(values, ends), strict=False)
    return {name: part.reshape(shapes[name]) for name, part in parts}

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
_FIELD_BYTES, _SCALE = 24, 2.0**88
#: With half a field's range added, no negative number borrows from its neighbour.
_OFFSET = 2**191


def length(shapes: Shapes) -> int:
    """Count the bytes that arrays of these shapes take when encoded."""
    return _FIELD_BYTES * (sum(map(math.prod, shapes.values())) + 1)


def encode(arrays: Mapping[str, Array], shapes: Shapes) -> int:
    """Encode the arrays as one integer. An array that is absent counts as zeros."""
    parts = [np.ravel(arrays.get(name, np.zeros(shapes[name]))) for name in sorted(shapes)]
    values = np.concatenate([*parts, [0]], dtype=float)
    if not (abs(values) < LARGEST).all():
        raise FedkinError(
            f"A site's part is beyond {LARGEST:.0e}, which a secure sum cannot hold. Set "
            "data.standardize=true, or look for huge values in the files."
        )
    scaled = (values * _SCALE).tolist()
    fields = [(int(x) + _OFFSET).to_bytes(_FIELD_BYTES, "little") for x in scaled]
    return int.from_bytes(b"".join(fields), "little") - _offsets(shapes)


def _offsets(shapes: Shapes) -> int:
    """Return the integer that has `_OFFSET` in every field."""
    field = _OFFSET.to_bytes(_FIELD_BYTES, "little")
    return int.from_bytes(field * (length(shapes) // _FIELD_BYTES), "little")


def as_array(number: int, shapes: Shapes) -> Array:
    """Return an encoded integer's bytes, modulo the size of the encoding."""
    size = length(shapes)
    return np.frombuffer((number & (1 << 8 * size) - 1).to_bytes(size, "little"), np.uint8)


def decode(masked: Iterable[Array], shapes: Shapes) -> dict[str, Array]:
    """Add up all nodes' masked arrays, and return the sums that they encode."""
    total = sum((int.from_bytes(x.tobytes(), "little") for x in masked), _offsets(shapes))
    fields = as_array(total, shapes).view(f"V{_FIELD_BYTES}").tolist()
    values = [(int.from_bytes(field, "little") - _OFFSET) / _SCALE for field in fields]
    if values[-1]:
        raise FedkinError(
            "The sites' masks do not cancel. A node could not compute its part, and its owner's "
            "log says why. Or the sites did not all answer the same request: run the same fedkin "
            "everywhere."
        )
    ends = np.cumsum([math.prod(shapes[name]) for name in sorted(shapes)])
    parts = zip(sorted(shapes), np.split(np.array(values), ends), strict=False)
    return {name: part.reshape(shapes[name]) for name, part in parts}

"""Sums by name, where the names are secret too: an invertible Bloom lookup table.

Goodrich and Mitzenmacher (2011). An entry is added to a few cells that its name's hash picks. The
sites' tables add up, and a cell that holds one name alone gives it away, which frees others. The
cells hold words of 32 bits as floats, whose sums are exact.
"""

import hashlib
from collections.abc import Iterator, Mapping
from fractions import Fraction

import numpy as np

from base.arrays import Array
from base.errors import FedkinError

#: A sketch counts names at each of so many rates of sampling, and notes their lengths.
SKETCH = 21, 256
_PLACES, _CHECK = 4, 8
#: A value's words, and the bits of its fraction.
_VALUE, _FRACTION = 12, 176
_MOST_NUMBERS = 5_000_000  # a budget


def sketched(entries: Mapping[bytes, Fraction]) -> Array:
    """Return a site's sketch, from whose sum the server estimates how many names there are.

    Row r marks the names that a hash samples at the rate 2^-r. The last row marks their lengths.
    """
    sketch, (rates, size) = np.zeros(SKETCH), SKETCH
    for name in entries:
        bits, place = divmod(int.from_bytes(_hash(name, 0)), size)
        sketch[: min((bits & -bits).bit_length() or rates, rates - 1), place] = 1
        sketch[-1, min(len(name) // 4, size - 1)] = 1
    return sketch


def shape_for(sketch: Array) -> tuple[int, int]:
    """Return a table's cells and width, from the sum of the sketches, by linear counting."""
    empty = (sketch[:-1] == 0).mean(axis=1)
    rate = int(np.argmax(empty > 0.3))
    names = -(2**rate) * SKETCH[1] * np.log(empty[rate])
    longest = int(np.flatnonzero(sketch[-1]).max(initial=0))
    cells, width = _PLACES * int(names / 2 + 64), 1 + _VALUE + _CHECK // 4 + longest + 1
    if cells * width > _MOST_NUMBERS or longest == SKETCH[1] - 1:
        raise FedkinError(
            "The columns have too many levels or words for a secure sum, or too long ones. Leave "
            "ids and free text out with data.ignore."
        )
    return cells, width


def table_of(entries: Mapping[bytes, Fraction], shape: tuple[int, ...], seed: int) -> Array:
    """Return a site's table. A cell holds a count, a value, a checksum and then a name."""
    table = np.zeros(shape)
    for name, value in entries.items():
        if abs(number := round(value * 2**_FRACTION)) >= 1 << 32 * _VALUE - 24:
            raise FedkinError("A sum is too large to be masked. Look for huge values in the files.")
        words = (number % (1 << 32 * _VALUE)).to_bytes(4 * _VALUE, "little")
        words += (_hash(name, seed)[:_CHECK] + name).ljust(4 * (shape[1] - 1 - _VALUE), b"\0")
        table[[*_places(name, shape[0], seed)]] += np.append(1, np.frombuffer(words, "<u4"))
    return table


def entries_of(table: Array, seed: int) -> dict[bytes, tuple[int, Fraction]]:
    """Return, for each name, how many sites had it and the sum of their values."""
    table, entries = table.astype(np.int64), {}
    waiting = np.flatnonzero(table[:, 0]).tolist()
    while waiting:
        cell = table[waiting.pop()].copy()
        # A cell that holds one name alone is a multiple of its count, and its checksum fits.
        if (count := int(cell[0])) < 1 or (cell[1 + _VALUE :] % count).any():
            continue
        words = (cell[1 + _VALUE :] // count).astype("<u4").tobytes()
        if _hash(name := words[_CHECK:].rstrip(b"\0"), seed)[:_CHECK] == words[:_CHECK]:
            number = sum(x << 32 * at for at, x in enumerate(cell[1 : 1 + _VALUE].tolist()))
            half = 1 << 32 * _VALUE - 1
            entries[name] = count, Fraction((number + half) % (2 * half) - half, 2**_FRACTION)
            places = [*_places(name, len(table), seed)]
            waiting += places
            table[places] -= cell
    if table.any():
        raise FedkinError("The sum of the sites' surveys cannot be read, by chance. Change `seed`.")
    return entries


def _hash(name: bytes, seed: int) -> bytes:
    return hashlib.sha256(b"%d %b" % (seed, name)).digest()


def _places(name: bytes, cells: int, seed: int) -> Iterator[int]:
    """Yield the cells of a name, one in each quarter of the table."""
    digest, part = _hash(name, seed)[_CHECK:], cells // _PLACES
    return (at * part + int.from_bytes(digest[6 * at : 6 * at + 6]) % part for at in range(_PLACES))

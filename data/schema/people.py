"""Whose rows are whose. Without `data.person`, each row counts as a person."""

import re
from functools import lru_cache

import numpy as np

from base.arrays import Array
from base.seeds import derive
from data.tables.cells import not_available, per_value
from data.tables.labels import loose_key
from data.tables.table import Table

_TURN = 2**64
#: The golden ratio's fraction, and the root of 2's: their multiples spread evenly around a circle.
_STRIDES = {"split": 0x9E3779B97F4A7C15, "folds": 0x6A09E667F3BCC909}
_DIGIT, _NO_LETTER = re.compile(r"\d"), re.compile(r"[\W\d_]")


def people_in(table: Table, column: str) -> Array:
    """Return a number for each row's person, from 0."""
    if not column:
        return np.arange(len(table))
    cells = _ids(table, column)
    return np.unique(per_value(cells, loose_key, cells.dtype), return_inverse=True)[1]


def head_count(people: Array) -> int:
    return int(np.count_nonzero(np.diff(np.sort(people), prepend=-1)))  # quicker than `unique`


def holders(values: Array, people: Array) -> Array:
    """Count, for each row, the people who have its value."""
    codes = np.unique(values, return_inverse=True)[1]
    pairs = np.unique(people * len(values) + codes)
    return np.bincount(pairs % max(len(values), 1))[codes]


def draws(table: Table, column: str, seed: int, purpose: str) -> Array:
    """Return a number in [0, 1) for each row. It depends on the id alone, and so is the same at
    every site that a person visits. Serial numbers come out in nearly exact shares.
    """

    def draw(cell: str) -> float:
        key = loose_key(cell)
        serial = int("".join(_DIGIT.findall(key))[-40:] or 0)
        turn = _start(seed, purpose, _NO_LETTER.sub("", key)) + serial * _STRIDES[purpose]
        return (turn % _TURN >> 11) / (_TURN >> 11)

    return per_value(_ids(table, column), draw, np.float64)


@lru_cache(maxsize=64)
def _start(seed: int, purpose: str, letters: str) -> int:
    return derive(seed, f"people {purpose}", letters)


def _ids(table: Table, column: str) -> Array:
    if (lacking := not_available(cells := table.cells(column))).any():
        table.refuse(column, lacking, "names no person. Give every row its person's id.")
    return cells

"""Codes that look like amounts, such as the diagnosis 038.9 or a postcode."""

import re
from collections.abc import Collection, Iterator, Mapping
from functools import lru_cache

import numpy as np

from base.arrays import Array
from data.checks.check import Check, as_category
from data.schema.profiles import Profile

CODES = Check(
    "codes",
    "{name!r} looks like codes at {sites}, such as 038.9, and is read as amounts. If it holds "
    "codes, say so: {remedy}",
    as_category,
    of_numbers=True,
)
OUTCOME_OF_CODES = Check(
    "outcome of codes",
    "{name!r} looks like codes at {sites}, such as 038.9. If they are classes, set "
    "task=classification, and otherwise task=regression",
)

_PADDED = re.compile(r"0\d+\.\d+")
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")
#: Any of these words in a column's name shows codes.
_SYSTEMS = {"icd", "dgns", "cpt", "drg", "zip", "zipcode", "postcode"}
#: These show codes only alone or beside the qualifiers: `primary_dx` does, and `age_at_dx` not.
_HINTS = {"dx", "diag", "diagnose", "diagnosis", "diagnoses", "code"}
_QUALIFIERS = {"primary", "principal", "main", "secondary", "admitting", "discharge", "proc", "cd"}


def has_padded_decimals(cells: Array) -> bool:
    """Say whether a cell, as it was written, has both a leading zero and decimals."""
    padded = cells[np.strings.startswith(cells, "0") & ~np.strings.startswith(cells, "0.")]
    return any(map(_PADDED.fullmatch, set(padded.tolist())))


@lru_cache(maxsize=4096)
def is_named_like_codes(name: str) -> bool:
    words = {word.lower() for word in _WORD.findall(name)}
    return bool(words & _SYSTEMS or (words & _HINTS and words <= _HINTS | _QUALIFIERS))


def on_leading_zeros(profiles: Mapping[str, Profile], categories: Collection[str]) -> Iterator[str]:
    """Warn where one site's leading zeros make a category of other sites' numbers."""
    example = {
        look: site for site in reversed([*profiles]) for look in profiles[site].looks.items()
    }
    for (name, look), site in example.items():
        if look == "code" and (name, "number") in example and name not in categories:
            yield (
                f"{name!r} has leading zeros at {site!r}, so it holds codes, also at "
                f"{example[name, 'number']!r}. If it holds quantities, remove the zeros."
            )

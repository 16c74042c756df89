"""How every search picks among its candidates, and explains its choice."""

import numpy as np
from numpy.typing import ArrayLike

from base.arrays import Json


def rank(losses: ArrayLike, tolerance: float = 0, margins: ArrayLike = 0) -> list[int]:
    """Return the candidates' positions, the best first. Of equals, the earlier one wins.

    So that rounding cannot decide, a loss within the relative `tolerance` of the lowest equals it.
    So does one within its entry of `margins`, as under the one-standard-error rule.
    """
    losses = np.asarray(losses, float)
    tied = losses <= losses.min() * (1 + tolerance) + np.asarray(margins)
    return [*map(int, np.argsort(np.where(tied, -np.inf, losses), kind="stable"))]


def evidence(rows: list[Json], best: int | None, chosen: str, reading: str, by: str = "") -> Json:
    """Return details for a `Fit`. Each of `rows` starts with its candidate.

    `chosen` says the choice in words, `reading` how to read the rows, and `by` names the column
    that ranked them, if one did.
    """
    choice = {"text": chosen, "row": best, "by": by or None, "reading": reading}
    return {"evidence": rows, "choice": choice if rows else None}

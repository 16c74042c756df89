"""How clearly each site prefers one of several models."""

import numpy as np

from base.arrays import Array, Json


def doubts(losses: Array) -> list[Json]:
    """Describe each site's choice. Its clarity is 1 - best / next best loss: 0 is a tie."""
    described = []
    for row in losses.tolist():
        best, second = np.argsort(row, kind="stable")[:2].tolist()
        clarity = 1 - row[best] / row[second] if row[second] else 0.0
        described.append({"clarity": clarity, "runner_up": second, "losses": row})
    return described

"""How clearly the sites fall into their groups."""

import numpy as np

from data.arrays import Array, Json


def doubts(losses: Array) -> list[Json]:
    """Describe each site's choice. Its clarity is 1 - best / next best loss: 0 is a tie."""
    described = []
    for row in losses.tolist():
        best, second = np.argsort(row, kind="stable")[:2].tolist()
        clarity = 1 - row[best] / row[second] if row[second] else 0.0
        described.append({"clarity": clarity, "runner_up": second, "losses": row})
    return described


def spread(losses: Array, errors: Array) -> float:
    """Return how much the sites' leads differ within groups, beyond chance, relative to the lead.

    A site's lead is its next best loss less its best, with the standard error `errors`. In a real
    group all sites have one lead, and the spread is 0. Where sites vary smoothly, leads run evenly
    from none at a border to twice their mean, and the spread is 0.58.
    """
    groups, (best, second) = losses.argmin(axis=1), np.sort(losses, axis=1)[:, :2].T
    excess, freedom = 0.0, 0
    for group in np.unique(groups):
        leads, noise = (second - best)[groups == group], errors[groups == group]
        if len(leads) > 1 and leads.any():
            excess += (len(leads) - 1) * (leads.var(ddof=1) - np.mean(noise**2)) / leads.mean() ** 2
            freedom += len(leads) - 1
    return float(np.sqrt(max(excess, 0) / max(freedom, 1)))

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


def spread(groups: Array, counts: Array, leads: Array, errors: Array) -> float:
    """Return how much the sites' leads differ within groups, relative to the lead.

    A lead is the next best model's loss less the best's. `leads` is its sum over each class's
    rows, of which there are `counts`, (sites, classes). What class shares explain is set aside,
    and so is chance, by each site's standard error. In a real group the spread is then 0. Where
    sites vary smoothly, leads run evenly from none at a border to twice their mean: 0.58.
    """
    excess, freedom = 0.0, 0
    for own in groups == np.unique(groups)[:, None]:
        usual = leads[own].sum(axis=0) / np.maximum(counts[own].sum(axis=0), 1)
        misses = (leads[own].sum(axis=1) - counts[own] @ usual) / counts[own].sum(axis=1)
        if own.sum() > 1 and (mean := leads[own].sum() / counts[own].sum()):
            variance = misses.var(ddof=1) - np.mean(errors[own] ** 2)
            excess += (len(misses) - 1) * variance / mean**2
            freedom += len(misses) - 1
    return float(np.sqrt(max(excess, 0) / max(freedom, 1)))

"""How clearly the sites fall into their groups."""

import numpy as np

from base.arrays import Array


def spread(groups: Array, counts: Array, margins: Array, errors: Array) -> float:
    """Return how much the sites' margins differ within groups, relative to the margin.

    A margin is the next best model's loss less the best's. `margins` is its sum over each class's
    rows, of which there are `counts`, (sites, classes). What class shares explain is set aside,
    and so is chance, by each site's standard error. In a real group the spread is then 0. Where
    sites vary smoothly, margins run evenly from none at a border to twice their mean: 0.58.
    """
    squares = chance = weight = 0.0
    for group in groups == np.unique(groups)[:, None]:
        rows = counts[group].sum(1)
        usual = margins[group].sum(0) / np.maximum(counts[group].sum(0), 1)
        if mean := margins[group].sum() / rows.sum():
            misses = (margins[group].sum(axis=1) - counts[group] @ usual) / rows
            free = rows * (1 - rows / rows.sum())  # a site draws the usual margin towards its own
            squares += rows @ (misses / mean) ** 2
            chance += free @ (errors[group] / mean) ** 2
            weight += free.sum()
    # Chance itself varies, as a chi-square does: allow it two standard deviations.
    chance *= 1 + 2 * np.sqrt(2 / max(len(groups) - len(np.unique(groups)), 1))
    return float(np.sqrt(max(squares - chance, 0) / weight)) if weight else 0.0

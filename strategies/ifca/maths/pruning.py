"""Which models the sites need: a model stays if its sites would do worse on their next best.

"Worse" is measured on validation rows, by r, the square root of a row's loss. The root keeps a few
wild rows from deciding.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array

#: A model stays if its nominal p is below this. The 5% is by convention, and is no error rate.
KEEP_BELOW = 0.05


class Evidence(NamedTuple):
    """What the sites report about k models. Each array has a row for every site."""

    losses: Array
    """(sites, k): the mean loss on training rows, by which a site chooses."""
    counts: Array
    """(sites, classes): validation rows."""
    sums: Array
    """(sites, classes, k): their sum of r."""
    products: Array
    """(sites, k, k): their sum of r_p * r_q, which gives the variance of any difference."""


class Centred(Evidence):
    """Evidence from summaries: r is the loss itself, and `products` has the sums' covariances."""


class Verdict(NamedTuple):
    """The test of whether a model's sites need it."""

    model: int
    sites: int
    gain: float
    """How much lower r is than under each site's next best model. Classes count equally."""
    nominal_p: float
    """Of a one-sided paired t-test. It is not adjusted for the many tests on the same rows."""


def verdicts(evidence: Evidence, models: list[int]) -> Iterator[Verdict]:
    """Test each of two or more `models`, among which alone the sites may choose."""
    ranks = np.argsort(evidence.losses[:, models], axis=1, kind="stable")
    best, second = np.array(models)[ranks[:, :2]].T
    sites, (_, counts, sums, products) = np.arange(len(best)), evidence
    known = counts.any(axis=0)
    counts, differences = (
        counts[:, known],
        (sums[sites, :, second] - sums[sites, :, best])[:, known],
    )
    squares = products[sites, best, best] + products[sites, second, second]
    squares -= 2 * products[sites, best, second]

    for model in models:
        users = best == model
        rows, difference = counts[users].sum(axis=0), differences[users].sum(axis=0)
        square = squares[users].sum()
        if not isinstance(evidence, Centred):
            square -= difference.sum() ** 2 / max(rows.sum(), 1)
        yield Verdict(model, int(users.sum()), *_paired_test(rows, difference, square))


def weakest(evidence: Evidence, models: list[int]) -> Verdict | None:
    """Return the test of the least needed of these models, if there is more than one."""
    if len(models) == 1:
        return None
    tested = verdicts(evidence, models)
    return max(tested, key=lambda v: (not v.sites, v.nominal_p, -v.gain * v.sites))


def prune(evidence: Evidence, most: int, fewest: int) -> tuple[list[int], list[Verdict]]:
    """Drop the least needed model until all are needed. Return those kept, and the others' tests.

    Need is overruled while more than `most` are left, or no more than `fewest`. An unused model
    always goes.
    """
    kept, dropped = list(range(evidence.losses.shape[1])), []
    while worst := weakest(evidence, kept):
        needed = worst.nominal_p < KEEP_BELOW or len(kept) <= fewest
        if worst.sites and needed and len(kept) <= most:
            break
        kept.remove(worst.model)
        dropped.append(worst)
    return kept, dropped


def _paired_test(counts: Array, differences: Array, square: float) -> tuple[float, float]:
    """Return the gain, and its nominal p. `square` is the sum of squared deviations."""
    rows, present = counts.sum(), counts > 0
    if rows < 2:
        return 0.0, 1.0
    # Among few classes, a model wins just by never naming the others.
    handicap = 1 / present.sum() - 1 / len(present)
    gain = float(np.mean(differences[present] / counts[present]) - handicap)
    variance = max(square, 0) / (rows - 1)
    error = np.sqrt(variance * (1 / counts[present]).sum()) / present.sum()
    return gain, float(scipy.special.stdtr(rows - 1, -gain / error) if error else gain <= 0)

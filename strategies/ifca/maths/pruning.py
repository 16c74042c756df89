"""Which models the sites need: a model stays if its sites would do worse on their next best.

"Worse" is measured on validation rows, by r, the square root of a row's loss. The root keeps a few
wild rows from deciding.
"""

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


def verdicts(evidence: Evidence, models: list[int]) -> list[Verdict]:
    """Test each of two or more `models`, among which alone the sites may choose."""
    ranks = np.argsort(evidence.losses[:, models], axis=1, kind="stable")
    best, second = np.array(models)[ranks[:, :2]].T
    sites, (_, counts, sums, products) = np.arange(len(best)), evidence
    known = counts.any(axis=0)
    counts, leads = counts[:, known], (sums[sites, :, second] - sums[sites, :, best])[:, known]
    squares = products[sites, best, best] + products[sites, second, second]
    squares -= 2 * products[sites, best, second]

    def verdict(model: int) -> Verdict:
        users = best == model
        rows, lead = counts[users].sum(axis=0), leads[users].sum(axis=0)
        square = squares[users].sum()
        if not isinstance(evidence, Centred):
            square -= lead.sum() ** 2 / max(rows.sum(), 1)
        gain, p = _paired_test(rows, lead, square)
        return Verdict(model, int(users.sum()), gain, p)

    return [verdict(model) for model in models]


def weakest(evidence: Evidence, models: list[int]) -> Verdict:
    """Return the test of the least needed of these models."""
    tested = verdicts(evidence, models)
    return max(tested, key=lambda v: (not v.sites, v.nominal_p, -v.gain * v.sites))


def prune(evidence: Evidence, most: int, least: int) -> tuple[list[int], list[Verdict]]:
    """Drop the least needed model until all are needed. Return those kept, and the others' tests.

    Need is overruled while more than `most` are left, or no more than `least`. An unused model
    always goes.
    """
    kept, dropped = list(range(evidence.losses.shape[1])), []
    while len(kept) > 1:
        worst = weakest(evidence, kept)
        needed = worst.nominal_p < KEEP_BELOW or len(kept) <= least
        if worst.sites and needed and len(kept) <= most:
            break
        kept.remove(worst.model)
        dropped.append(worst)
    return kept, dropped


def _paired_test(counts: Array, leads: Array, square: float) -> tuple[float, float]:
    """Return the gain, and its nominal p. `square` is the leads' sum of squared deviations."""
    rows, held = counts.sum(), counts > 0
    if rows < 2:
        return 0.0, 1.0
    # Among few classes, a model leads just by never naming the others.
    handicap = 1 / held.sum() - 1 / len(held)
    gain = float(np.mean(leads[held] / counts[held]) - handicap)
    variance = max(square, 0) / (rows - 1)
    error = np.sqrt(variance * (1 / counts[held]).sum()) / held.sum()
    return gain, float(scipy.special.stdtr(rows - 1, -gain / error) if error else gain <= 0)

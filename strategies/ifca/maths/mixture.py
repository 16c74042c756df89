"""Regrouping sites that hold different classes, by a Gaussian mixture of their sketches.

In each class, a group's mean is normal about the federation's, and a row about its group's. With
the means integrated out, a class that one side lacks counts neither for nor against a group. A
distance counts it against, and so sorts skewed sites by their classes.
"""

import numpy as np

from base.arrays import Array, dots, group_sums, squares

#: A class's variance between groups, as a share of that between its rows. Tuned.
_BETWEEN = 0.05
_SWEEPS = 3  # a budget


def regrouped(residuals: Array, counts: Array, groups: Array) -> tuple[Array, float]:
    """Return groups of a higher marginal likelihood, found by moving sites and merging groups.

    `residuals` is (sites, classes, length): sums over rows, divided by the root of their count.
    Also return how well the rest of its group predicts a site, as the mean log Bayes factor.
    """
    expected = ((counts > 0) + _BETWEEN * counts).sum(axis=0)
    variances = np.square(residuals).mean(axis=2).sum(axis=0) / np.maximum(expected, 1)
    sites = residuals * np.sqrt(counts / np.where(variances > 0, variances, np.inf))[..., None]
    for _ in range(_SWEEPS):
        groups = _merged(sites, counts, _moved(sites, counts, groups))
    others = group_sums(sites, groups)[groups] - sites, group_sums(counts, groups)[groups] - counts
    return groups, float(log_bayes_factors(*others, sites, counts).mean())


def log_bayes_factors(sums: Array, rows: Array, own: Array, count: Array) -> Array:
    """Return, for each group, the evidence that further rows share its means.

    `sums` and `own` are sums of standardised rows in each class, of which there are `rows` and
    `count`.
    """

    def log_likelihood(norms: Array, rows: Array) -> Array:
        fit = _BETWEEN * norms / (1 + _BETWEEN * rows)
        return np.asarray((fit - own.shape[-1] * np.log1p(_BETWEEN * rows)).sum(axis=-1) / 2)

    theirs, ours = squares(sums), squares(own)
    joint = log_likelihood(theirs + ours + 2 * dots(sums, own), rows + count)
    return np.asarray(joint - log_likelihood(theirs, rows) - log_likelihood(ours, count))


def _moved(sites: Array, counts: Array, groups: Array) -> Array:
    """Give each site in turn the group that, without it, predicts it best."""
    sums, rows, groups = group_sums(sites, groups), group_sums(counts, groups), groups.copy()
    for at, (own, count) in enumerate(zip(sites, counts, strict=True)):
        sums[groups[at]] -= own
        rows[groups[at]] -= count
        groups[at] = log_bayes_factors(sums, rows, own, count).argmax()
        sums[groups[at]] += own
        rows[groups[at]] += count
    return np.unique(groups, return_inverse=True)[1]


def _merged(sites: Array, counts: Array, groups: Array) -> Array:
    """Merge the likeliest pair of groups, for as long as one is likelier together than apart."""
    while True:
        sums, rows = group_sums(sites, groups), group_sums(counts, groups)
        pairs = [log_bayes_factors(sums, rows, *group) for group in zip(sums, rows, strict=True)]
        if (factors := np.triu(pairs, 1)).max() <= 0:
            return groups
        kept, gone = np.unravel_index(factors.argmax(), factors.shape)
        groups = np.where(groups == gone, kept, groups - (groups > gone))

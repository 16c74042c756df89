"""Groups that differ only in their class shares.

Sites' shares nearly always differ. That makes groups only if a few sets of shares explain the
sites' class counts better than shares that vary continuously do. So a mixture of multinomials is
compared with a Dirichlet-multinomial, by the Bayesian information criterion (BIC).
"""

import numpy as np
import scipy

from base.arrays import Array
from strategies.ifca.maths.trees import cuts

#: A gain in BIC of this much is very strong evidence, on Kass and Raftery's scale.
_DECISIVE = 10
#: With fewer sites in a part, a mixture only remembers each site's shares. Tuned.
_FEWEST_SITES = 3
#: The least concentration per class. With less, sites hold one class each, as groups do. Tuned.
_WIDEST = 0.1
_STEPS = 30


def by_shares(counts: Array, most: int) -> tuple[Array, float]:
    """Cut sites, given their (sites, classes) counts, into at most so many parts: often one.

    Return each site's part, and how much better the BIC is than the Dirichlet-multinomial's.
    """
    counts = counts[:, counts.any(axis=0)]
    sites, classes = counts.shape
    best: tuple[Array, float] = np.zeros(sites, dtype=int), 0
    most = min(most, sites // _FEWEST_SITES)
    if most < 2 or classes < 2:
        return best
    starts = cuts(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), range(2, most + 1))
    ungrouped = 2 * dirichlet_likelihood(counts) - classes * np.log(sites)
    for parts, start in enumerate(starts, start=2):
        labels, likelihood = mixture(counts, start)
        gain = float(2 * likelihood - (parts * classes - 1) * np.log(sites) - ungrouped)
        large_enough = np.bincount(labels, minlength=parts).min() >= _FEWEST_SITES
        if large_enough and gain > max(_DECISIVE, best[1]):
            best = labels, gain
    return best


def dirichlet_likelihood(counts: Array) -> float:
    """Fit a Dirichlet-multinomial, and return its log-likelihood.

    Log-likelihoods in this module leave out the multinomial coefficient.
    """
    from scipy.special import gammaln

    rows = counts.sum(axis=1)

    def negative_log_likelihood(log_concentration: float) -> float:
        total = np.exp(log_concentration)
        # A wide distribution's centre weighs sites equally, and a narrow one's by rows.
        centre = (counts / (rows + total)[:, None]).sum(axis=0)
        prior = total * centre / centre.sum()
        within = (gammaln(counts + prior) - gammaln(prior)).sum()
        return float((gammaln(rows + total) - gammaln(total)).sum() - within)

    bounds = np.log(_WIDEST * counts.shape[1]), 14
    return -float(scipy.optimize.minimize_scalar(negative_log_likelihood, bounds=bounds).fun)


def mixture(counts: Array, labels: Array) -> tuple[Array, float]:
    """Fit a mixture of multinomials by EM from `labels`. Return new ones, and the likelihood."""
    members, tiny = np.eye(labels.max() + 1)[labels], 1e-12
    for _ in range(_STEPS):
        totals = members.T @ counts + tiny
        joint = counts @ np.log(totals / totals.sum(axis=1, keepdims=True)).T
        joint += np.log(members.mean(axis=0) + tiny)
        likelihoods = scipy.special.logsumexp(joint, axis=1, keepdims=True)
        members = np.exp(joint - likelihoods)
    return members.argmax(axis=1), float(likelihoods.sum())

"""Groups that differ only in their class shares.

Sites' shares nearly always differ. That makes groups only if a few sets of shares explain the
sites' class counts better than one cloud of shares does: a mixture of multinomials against a
Dirichlet-multinomial, by the Bayesian information criterion (BIC).
"""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array
from strategies.ifca.maths.trees import cuts

#: A lead in BIC of this much is very strong evidence, on Kass and Raftery's scale.
_DECISIVE = 10
#: With fewer sites in a part, a mixture only remembers each site's shares. Tuned.
_LEAST_SITES = 3
#: The least concentration per class. A wider cloud is itself groups of one class each. Tuned.
_WIDEST = 0.1
_STEPS = 30


class Parts(NamedTuple):
    labels: Array
    lead: float
    """In BIC, over the cloud."""


def by_shares(counts: Array, most: int) -> Parts:
    """Cut sites, given their (sites, classes) counts, into at most so many parts: often one."""
    counts = counts[:, counts.any(axis=0)]
    (sites, classes), whole = counts.shape, Parts(np.zeros(len(counts), dtype=int), 0)
    most = min(most, sites // _LEAST_SITES)
    if most < 2 or classes < 2:
        return whole
    starts = cuts(np.sqrt(counts / counts.sum(axis=1, keepdims=True)), range(2, most + 1))
    cloud, found = 2 * cloud_likelihood(counts) - classes * np.log(sites), [whole]
    for parts, start in enumerate(starts, start=2):
        labels, likelihood = mixture(counts, start)
        lead = float(2 * likelihood - (parts * classes - 1) * np.log(sites) - cloud)
        if lead > _DECISIVE and np.bincount(labels, minlength=parts).min() >= _LEAST_SITES:
            found.append(Parts(labels, lead))
    return max(found, key=lambda parts: parts.lead)


def cloud_likelihood(counts: Array) -> float:
    """Fit a Dirichlet-multinomial. Log-likelihoods here leave the multinomial coefficient out."""
    rows = counts.sum(axis=1)

    # A wide cloud's centre weighs sites equally, and a narrow one's by rows.
    def misfit(log_concentration: float) -> float:
        total = np.exp(log_concentration)
        centre = (counts / (rows + total)[:, None]).sum(axis=0)
        prior = total * centre / centre.sum()
        within = (scipy.special.gammaln(counts + prior) - scipy.special.gammaln(prior)).sum()
        return float(
            (scipy.special.gammaln(rows + total) - scipy.special.gammaln(total)).sum() - within
        )

    return -float(
        scipy.optimize.minimize_scalar(misfit, bounds=(np.log(_WIDEST * counts.shape[1]), 14)).fun
    )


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

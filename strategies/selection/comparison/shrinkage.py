"""A hierarchical model of one number for each site, solved on a grid.

Each site observes its number with a known normal error. The numbers follow Student's t about a line
in the log of the sites' sizes, so one site may lie far from the others. The line and the spread are
integrated over, which keeps the intervals wide where sites are few.
"""

from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array

#: The edges of the cells, which are finest where the numbers usually lie, between -1 and 1.
_EDGES = np.sinh(np.linspace(-7, 7, 242))
VALUES = (_EDGES[1:] + _EDGES[:-1]) / 2
#: The grids of the line's level and slope, and of the spread, with their priors' scales.
_LEVELS, _SLOPES, _SPREADS = (
    np.linspace(-1.5, 1.5, 61),
    np.linspace(-1, 1, 5),
    np.geomspace(0.1, 100, 13),
)
_LEVEL, _SLOPE, _SPREAD = 1.0, 0.5, 1.0
_FREEDOM = 4
#: Sites of nearly the same size share their prior.
_SIZES = 5


class Posterior(NamedTuple):
    chances: Array
    """Each site's probability of each of the `VALUES`."""
    means: Array
    variances: Array
    """These two are of the weighted sums that were asked for."""


def posterior(observed: Array, errors: Array, sizes: Array, sums: Array) -> Posterior:
    """Return the posterior of each site's number, and of the `sums`, which are rows of weights."""
    observed = observed.clip(VALUES[0], VALUES[-1])[:, None]
    # Equal cells for a precise and for a vague site: the mean density over each.
    likelihoods = np.diff(scipy.special.ndtr((_EDGES - observed) / errors[:, None])) / np.diff(
        _EDGES
    )
    likelihoods += 1e-12 * likelihoods.max(axis=1, keepdims=True) + 1e-300
    level, slope, spread = (x.ravel() for x in np.meshgrid(_LEVELS, _SLOPES, _SPREADS))
    # The line has normal priors, and the spread a half-Cauchy.
    logs = np.log(spread / (_SPREAD**2 + spread**2)) - (level / _LEVEL) ** 2 / 2
    logs -= (slope / _SLOPE) ** 2 / 2
    offsets = np.log(sizes) - np.log(sizes).mean()
    bins = np.searchsorted(np.quantile(offsets, np.arange(1, _SIZES) / _SIZES), offsets)
    parts, (means, variances) = [], np.zeros((2, len(sums), len(logs)))
    for members in bins == np.unique(bins)[:, None]:
        centres = level + slope * offsets[members].mean()
        priors = np.diff(_student_cdf((_EDGES - centres[:, None]) / spread[:, None]))
        marginals, first, second = (likelihoods[members] * VALUES**k @ priors.T for k in range(3))
        logs += np.log(marginals).sum(axis=0)
        # Given the line and the spread, the sites are independent.
        means += sums[:, members] @ (first / marginals)
        variances += sums[:, members] ** 2 @ (second / marginals - (first / marginals) ** 2)
        parts.append((members, priors, marginals))
    weights = scipy.special.softmax(logs)
    for members, priors, marginals in parts:
        likelihoods[members] *= (weights / marginals) @ priors
    mean = means @ weights
    return Posterior(likelihoods, mean, (variances + (means - mean[:, None]) ** 2) @ weights)


def _student_cdf(t: Array) -> Array:
    """That of 4 degrees of freedom, which has a closed form."""
    u = t / np.sqrt(_FREEDOM + t**2)
    return np.asarray(0.5 + u * (3 - u**2) / 4)

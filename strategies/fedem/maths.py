"""A site's E-step."""

import numpy as np

from base.arrays import Array

#: The rows that a Dirichlet prior grants each component, so that none is ruled out. Rule of thumb.
_PRIOR = 0.1


def expectation(log_likelihoods: Array, weights: Array, steps: int) -> tuple[Array, Array]:
    """Return the mixing proportions of the highest posterior, and the rows' responsibilities.

    `log_likelihoods` is (components, rows). With the components fixed the problem is concave, so
    the steps of EM can start from equal proportions, and a site need remember nothing.
    """
    likelihoods = np.exp(log_likelihoods - log_likelihoods.max(axis=0))
    proportions = np.full(len(likelihoods), 1 / len(likelihoods))
    for _ in range(steps):
        responsibilities = proportions[:, None] * likelihoods / (proportions @ likelihoods)
        counts = responsibilities @ weights + _PRIOR
        proportions = counts / counts.sum()
    return proportions, responsibilities

"""The aggregated MMD test (Schrab et al., JMLR 2023), for two sites that cannot pool their rows.

At each kernel width, the statistic is the squared distance between the sites' kernel means, over
the sum of those means' variances. The test rejects if any width exceeds its critical value.

The source resamples the pooled rows. If two sites have one distribution, either site's rows give
the same null distribution in the limit. So each site runs the wild bootstrap alone, and the larger
of their critical values counts.
"""

import numpy as np

from base.arrays import Array, Matrix
from strategies.gtv.maths.distributions import FREQUENCIES, WIDTHS, kernel_mean

LEVEL = 0.05
_DRAWS = 1000  # a budget
#: A site's people are dealt into at most so many blocks, which the bootstrap resamples. A budget.
_BLOCKS = 100
#: Fewer people have too few patterns of signs to reach the level.
_FEWEST = 6
#: Added to variances, so that rounding does not tell constant rows apart.
_FLOOR = 1e-12
#: A mask of each width's random features.
_FEATURES = np.tile(np.resize(WIDTHS, FREQUENCIES), 2) == np.array(WIDTHS)[:, None]


def null(rows: Matrix, people: Array, frequencies: Array, rng: np.random.Generator) -> Array:
    """Return the variance of a site's kernel mean at each width, and below it the critical value.

    `people` numbers each row's person from 0. People are independent, and their rows need not be.
    """
    if (count := people.max(initial=-1) + 1) < _FEWEST:
        return np.full((2, len(WIDTHS)), 2.0)  # which no distance exceeds, as it is at most 2
    blocks = rng.permutation(count)[people] % _BLOCKS
    shares = np.bincount(blocks) / len(blocks)
    count = len(shares)
    means = np.array([kernel_mean(rows[blocks == at], frequencies) for at in range(count)])
    residuals = shares[:, None] * (means - shares @ means)
    grams = (residuals * _FEATURES[:, None]) @ residuals.T
    total, signs = np.linalg.trace(grams)[:, None], rng.choice([-1.0, 1.0], (_DRAWS, count))
    distances = np.vecdot(signs @ grams, signs)
    statistics = distances * (count - 1) / (count * total - distances + _FLOOR)
    # All widths take the same quantile: the least that only `LEVEL` of the draws exceed at any.
    ranks = statistics.argsort().argsort().max(axis=0)
    critical = np.sort(statistics)[:, np.quantile(ranks, 1 - LEVEL, method="higher")]
    return np.array([total[:, 0] * count / (count - 1) + _FLOOR, np.maximum(critical, 1)])


def rejects(means: Array, nulls: Array, pairs: Array) -> Array:
    """Say for each pair of sites whether the test rejects that they have one distribution."""
    batches = np.array_split(pairs, len(pairs) // 1000 + 1)
    distances = np.vstack([(means[x[:, 0]] - means[x[:, 1]]) ** 2 @ _FEATURES.T for x in batches])
    limits = nulls[pairs, 0].sum(axis=1) * nulls[pairs, 1].max(axis=1)
    return np.asarray((distances > limits).any(axis=1))

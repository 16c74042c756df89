"""Ward's clustering, at a cost that stays in step with the number of points."""

from collections.abc import Iterable, Iterator

import numpy as np

from base.arrays import Array, squares

#: The tree needs all distances, so it is grown on a sample of at most so many points.
MOST_POINTS = 5000
#: With more columns, a matrix product gives the distances far sooner than their differences do.
_WIDE = 32


def cuts(points: Array, counts: Iterable[int]) -> Iterator[Array]:
    """Yield the labels of Ward's clustering, for each of these largest numbers of clusters.

    Points outside the sample join the nearest mean.
    """
    from scipy.cluster.hierarchy import fcluster, ward

    sample = np.sort(np.random.default_rng(0).permutation(len(points))[:MOST_POINTS])
    grown = points[sample]
    tree = ward(_distances(grown))
    for count in counts:
        known = fcluster(tree, count, "maxclust") - 1
        means = np.array([grown[known == label].mean(axis=0) for label in range(known.max() + 1)])
        labels = (squares(means) - 2 * points @ means.T).argmin(axis=1)
        labels[sample] = known
        yield labels


def _distances(points: Array) -> Array:
    """Return the distances of all pairs, in SciPy's condensed form."""
    from scipy.spatial.distance import pdist, squareform

    if points.shape[1] <= _WIDE:
        return np.asarray(pdist(points))
    lengths, products = squares(points), points @ (-2 * points.T)
    products += lengths
    products += lengths[:, None]
    return np.asarray(np.sqrt(np.maximum(squareform(products, checks=False), 0)))

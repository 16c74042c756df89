"""Cutting a group in two."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, single
from scipy.spatial.distance import squareform

from base.arrays import Array, dense, unit_rows


def halves(updates: Array) -> tuple[Array, float]:
    """Return a mask of one half, such that the largest cosine across is least, and that cosine."""
    directions = dense(unit_rows(updates))
    tree = single(np.maximum(squareform(1 - directions @ directions.T, checks=False), 0))
    return cut_tree(tree, 2)[:, 0] > 0, float(1 - tree[-1, 2])

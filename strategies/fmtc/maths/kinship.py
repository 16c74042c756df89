"""Which sites are related, judged without labels by whether their columns vary together alike.

Each site gives a sketch S, of shape (d, r), with S S' close to its covariance. Two sites are
compared by Mantel's statistic: the product of their covariances off the diagonal, against what it
would be if either shuffled its columns. Its mean and variance under shuffling have closed forms.
"""

import math

import numpy as np
from scipy.cluster.hierarchy import ClusterNode, linkage, to_tree
from scipy.spatial.distance import squareform

from data.arrays import Array

#: With fewer inputs, even equal covariances are within chance.
FEWEST_INPUTS = 8
#: Standard deviations above chance that count as evidence.
_CLEAR = 3.0
#: Where a group's own evidence is weak, an outsider needs only this share of it.
_SHARE = 0.25
#: Two sets of sites that are less alike than this, as with rotated images, do better apart.
_ALIKE = 0.6


def evidence(sketches: Array, held: Array) -> Array:
    """Return each pair's z-score, given sketches (sites, d, r) and masks of the inputs held."""
    sites, _, rank = sketches.shape
    held = held.astype(np.float64)
    # Damping the longest rows keeps a few frequent words from deciding, and the null near normal.
    lengths = np.linalg.norm(sketches, axis=2, keepdims=True)
    sketches = sketches / np.sqrt(np.where(lengths > 1e-9, lengths, np.inf))
    inputs = held.sum(axis=1)
    means = sketches.sum(axis=1, keepdims=True) / np.maximum(inputs, 1)[:, None, None]
    sketches = (sketches - means) * held[:, :, None]

    diagonals, columns = (sketches**2).sum(axis=2), np.hstack(list(sketches))
    whole = [((s.T @ columns) ** 2).reshape(rank, sites, rank).sum(axis=(0, 2)) for s in sketches]
    common = held @ held.T
    cells = common * (common - 1)
    own = np.maximum(cells.diagonal(), 1)
    mean = -diagonals.sum(axis=1) / own  # the cells of a centred S S' sum to zero
    excess = np.array(whole) - diagonals @ diagonals.T - cells * np.outer(mean, mean)
    variance = np.maximum(excess.diagonal(), 0) / own
    spread = np.sqrt(2 * cells * np.outer(variance, variance))
    scores = np.asarray(excess / np.where(spread > 1e-12, spread, np.inf))
    np.fill_diagonal(scores, 0)
    return scores


def related_groups(scores: Array) -> list[list[int]]:
    """Split the sites into groups of related ones, largest first. Some may be of one site."""
    if len(scores) == 1:
        return [[0]]
    distances = squareform(scores.max() - scores, checks=False)
    groups, pending = [], [to_tree(linkage(distances, "average"))]
    while pending:
        node = pending.pop()
        if node.is_leaf() or _holds(scores, node):
            groups.append(sorted(node.pre_order()))
        else:
            pending += [node.left, node.right]
    return sorted(groups, key=lambda members: (-len(members), members))


def _holds(scores: Array, node: ClusterNode) -> bool:
    """Whether the sites under `node` are one group."""
    left, right = node.left.pre_order(), node.right.pre_order()
    across = scores[np.ix_(left, right)].mean()
    weaker, stronger = sorted(max(_mean_inside(scores, half), 0) for half in (left, right))
    related = across >= min(_CLEAR, _SHARE * stronger)
    # If the halves differed only in their noise, `across` would be this geometric mean.
    expected = math.sqrt(weaker * stronger)
    alike = across >= min(_ALIKE * expected, expected - _CLEAR)
    # The set was picked for its scores, so it must beat the best of its size that chance gives.
    total = _mean_inside(scores, left + right) * math.sqrt(math.comb(node.count, 2))
    luck = math.sqrt(2 * math.log(math.comb(len(scores), node.count)))
    return bool(related and alike and total > luck + _CLEAR)


def _mean_inside(scores: Array, members: list[int]) -> float:
    return float(scores[np.ix_(members, members)].sum() / max(len(members) ** 2 - len(members), 1))

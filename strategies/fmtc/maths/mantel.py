"""Which sites are related, judged without labels by whether their columns vary together alike.

Each site gives a sketch S, of shape (d, r), with S S' close to its covariance. Two sites are
compared by Mantel's statistic: the product of their covariances off the diagonal, against what it
would be if either shuffled its columns. Its mean and variance under shuffling have closed forms.
"""

import math

import numpy as np
import scipy

from base.arrays import Array

#: With fewer inputs, even equal covariances are within chance. Tuned.
FEWEST_INPUTS = 8
#: Standard deviations above chance that count as evidence. Tuned.
_CLEAR = 3.0
#: Where a group's own evidence is weak, an outsider needs only this share of it. Tuned.
_SHARE = 0.25
#: Two sets of sites that are less alike than this, as with rotated images, do better apart. Tuned.
_ALIKE = 0.6
_BLOCK = 32  # sites in one product; a budget


def evidence(sketches: Array, present: Array) -> Array:
    """Return each pair's z-score, given sketches (sites, d, r) and masks of each site's inputs."""
    present = present.astype(np.float64)
    # Damping the longest rows keeps a few frequent words from deciding, and the null near normal.
    lengths = np.linalg.norm(sketches, axis=2, keepdims=True)
    sketches = sketches / np.sqrt(np.where(lengths > 1e-9, lengths, np.inf))
    inputs = present.sum(axis=1)
    means = sketches.sum(axis=1, keepdims=True) / np.maximum(inputs, 1)[:, None, None]
    sketches = (sketches - means) * present[:, :, None]

    diagonals = (sketches**2).sum(axis=2)
    common = present @ present.T
    cells = common * (common - 1)
    pairs = np.maximum(cells.diagonal(), 1)
    mean = -diagonals.sum(axis=1) / pairs  # the cells of a centred S S' sum to zero
    excess = _products(sketches) - diagonals @ diagonals.T - cells * np.outer(mean, mean)
    variance = np.maximum(excess.diagonal(), 0) / pairs
    spread = np.sqrt(2 * cells * np.outer(variance, variance))
    scores: Array = excess / np.where(spread > 1e-12, spread, np.inf)
    np.fill_diagonal(scores, 0)
    return scores


def _products(sketches: Array) -> Array:
    """Return the inner product of each pair's S S', a block of the upper triangle at a time."""
    sites, inputs, rank = sketches.shape
    columns, upper = sketches.mT.reshape(-1, inputs), np.zeros((sites, sites))
    for first in range(0, sites, _BLOCK):
        later = columns[first * rank :]
        block = (later[: _BLOCK * rank] @ later.T).reshape(-1, rank, sites - first, rank)
        upper[first : first + _BLOCK, first:] = np.einsum("aibj,aibj->abj", block, block).sum(2)
    return np.triu(upper) + np.triu(upper, 1).T


def shuffling_matters(sketches: Array, present: Array, clarities: Array, rows: Array) -> bool:
    """Say whether the test has power, given each site's z-score between halves of its rows.

    It has none if all columns rise and fall together, as on a survey's scale, and little else
    stands out. Then no order of the columns is better than another.
    """
    leading = sketches[:, :, 0]
    level = (leading.sum(axis=1) ** 2 / present.sum(axis=1).clip(1)).sum() > (leading**2).sum() / 2
    clarity = rows @ clarities / np.linalg.norm(rows)  # Stouffer's weighted z-score
    return bool(not level or clarity > _CLEAR + 1)


def related_groups(scores: Array) -> list[list[int]]:
    """Split the sites into groups of related ones, largest first. Some may be of one site."""
    from scipy.cluster.hierarchy import linkage, to_tree
    from scipy.spatial.distance import squareform

    if len(scores) == 1:
        return [[0]]
    distances = squareform(scores.max() - scores, checks=False)
    pending, groups = [to_tree(linkage(distances, "average"))], []
    while pending:
        node = pending.pop()
        if node.is_leaf() or _is_one_group(scores, node):
            groups.append(sorted(node.pre_order()))
        else:
            pending += [node.left, node.right]
    return sorted(groups, key=lambda members: (-len(members), members))


def closest(scores: Array, groups: list[Array], rows: Array) -> Array:
    """Return, for each row of `scores`, the group that is clearly the most like it, or else 0."""
    combined = np.array([scores[:, x] @ rows[x] / np.linalg.norm(rows[x]) for x in groups])
    means = np.array([scores[:, x] @ rows[x] / rows[x].sum() for x in groups])
    return np.asarray(np.where(combined > _CLEAR, means, 0).argmax(axis=0))


def _is_one_group(scores: Array, node: "scipy.cluster.hierarchy.ClusterNode") -> bool:
    """Say whether the two halves under `node` are related, alike, and not so by chance."""
    left, right = node.left.pre_order(), node.right.pre_order()
    across = scores[np.ix_(left, right)]
    blocks = [_pairs_within(scores, left), _pairs_within(scores, right)]
    weaker, stronger = sorted(max(block.mean(), 0) if block.size else 0 for block in blocks)
    related = across.mean() >= min(_CLEAR, _SHARE * stronger)
    # If the halves differed only in their noise, the mean across would be this geometric one.
    expected = math.sqrt(weaker * stronger)
    alike = across.mean() >= min(_ALIKE * expected, expected - _CLEAR * max(across.std(), 1))
    # The set was picked for its scores, so it must beat the best of its size that chance gives.
    total = _pairs_within(scores, left + right).mean() * math.sqrt(math.comb(node.count, 2))
    best_by_chance = math.sqrt(2 * math.log(math.comb(len(scores), node.count)))
    return bool(related and alike and total > best_by_chance + _CLEAR)


def _pairs_within(scores: Array, members: list[int]) -> Array:
    """Return the scores of all pairs of these sites."""
    return scores[np.ix_(members, members)][np.triu_indices(len(members), 1)]

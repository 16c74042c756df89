"""Whether other sites' map suits a site's rows, judged without labels on rows that it has not seen.

The site fits a map of its own to half of its rows. Both maps then embed the other half, and are
scored by the objective's own spectral term on that half's graph. On rows that it was fitted to, a
site's own map would always win.
"""

import math
from collections.abc import Callable, Iterator

import numpy as np
from scipy import linalg, sparse

from base.arrays import Array, Matrix
from strategies.fmtc.maths.embedding import LocalProblem

#: A small site is halved again, up to so many times, until so many rows have been scored. A budget.
_MOST_SPLITS, _ENOUGH_ROWS = 2, 150
#: The most rows in a half. A budget.
_MOST_ROWS = 1000


def halves(people: Array, rng: np.random.Generator) -> Iterator[tuple[Array, Array]]:
    """Yield random splits of the rows in two. A person's rows stay together."""
    for _ in range(min(math.ceil(_ENOUGH_ROWS / len(people)), _MOST_SPLITS)):
        order = rng.permutation(len(people))
        first = (rng.permutation(people.max() + 1) % 2 == 0)[people[order]]
        yield order[first][:_MOST_ROWS], order[~first][:_MOST_ROWS]


def smoothness(points: Matrix, affinity: sparse.csr_array) -> float:
    """Return Tr(F' (I - L) F) / k, where F is an orthonormal basis of the k columns of `points`."""
    basis = linalg.orth(points, rcond=1e-7)
    return float(np.sum(basis * (affinity @ basis)) / points.shape[1])


def advantage(
    others: Array,
    people: Array,
    problem_of: Callable[[Array], LocalProblem],
    rng: np.random.Generator,
) -> float:
    """Return by how much the map `others` beats a site's own, given the problem of any rows.

    It is 0 where a half has no more rows than clusters, as any map then spans them.
    """
    clusters, gaps = others.shape[1], []
    for split in halves(people, rng):
        if min(map(len, split)) > clusters:
            first, second = map(problem_of, split)
            for fitted, unseen in (first, second), (second, first):
                own = fitted.mapping(fitted.first_embedding(clusters, rng), np.zeros_like(others))
                theirs, ours = (smoothness(unseen.x @ x, unseen.affinity) for x in (others, own))
                gaps.append(theirs - ours)
    return float(np.mean(gaps or 0))

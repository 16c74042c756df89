"""Jung's bound on how far the models of a group C lie from their mean, for the squared penalty:

    sum over C of |w_i - mean|^2 <= (epsilon + 2 alpha boundary (|centre|^2 + R^2)) / alpha lambda_2

It holds at a minimiser, for any `centre` at which the group's losses sum to epsilon.
"""

from typing import NamedTuple

import numpy as np
from scipy.sparse.linalg import eigsh

from base.arrays import Array, lengths, squares
from strategies.gtv.maths.graph import Graph, group_means
from strategies.gtv.maths.systems import factorable

#: Up to so many sites, a dense eigensolver is the quicker.
_FEW = 200


class Terms(NamedTuple):
    """The terms of the bound, each with a number for every group."""

    sites: Array
    lambda_2: Array
    """Of the weighted Laplacian inside the group; 0 if that is not connected, or has one site."""
    boundary: Array
    """The weight, not the count, of the edges that leave it."""
    epsilon: Array
    R: Array
    """The length of the longest model outside it."""
    error: Array
    bound: Array
    """Infinite where lambda_2 or alpha is 0."""


def terms(
    graph: Graph, alpha: float, models: Array, groups: Array, centres: Array, losses: Array
) -> Terms:
    """Work out the bound for each group.

    `losses` holds each site's objective at its group's row of `centres`.
    """
    sizes, ends = np.bincount(groups), groups[graph.edges]
    leaving = ends[:, 0] != ends[:, 1]
    boundary = np.bincount(groups, graph.at_sites(graph.weights * leaving))
    firsts = np.unique(graph.keeping(~leaving).components, return_index=True)[1]
    parts = zip(graph.split(groups), np.bincount(groups[firsts]), strict=True)
    lambda_2 = np.array([connectivity(part) if count == 1 else 0.0 for part, count in parts])
    norms = lengths(models)
    longest = groups[norms.argmax()]
    outside = np.full(len(sizes), float(norms.max()))
    outside[longest] = norms[groups != longest].max(initial=0)
    epsilon = np.bincount(groups, losses)
    error = np.bincount(groups, squares(models - group_means(models, groups)[groups]))
    above = epsilon + 2 * alpha * boundary * (squares(centres) + outside**2)
    below = alpha * lambda_2
    bound = np.divide(above, below, out=np.full(len(sizes), np.inf), where=below > 0)
    return Terms(sizes, lambda_2, boundary, epsilon, outside, error, bound)


def connectivity(graph: Graph) -> float:
    """Return the second smallest eigenvalue of a connected graph's Laplacian."""
    if not len(graph.edges):
        return 0.0
    if graph.sites <= _FEW:  # for thousands of groups, making sparse matrices took the longest
        dense, (first, second) = np.diag(graph.degrees), graph.edges.T
        dense[first, second] = dense[second, first] = -graph.weights
        return float(np.linalg.eigvalsh(dense)[1])
    laplacian = graph.laplacian(graph.weights)
    # A graph too wide to factor is well connected, and Lanczos is then quick without that.
    way = {"sigma": -1e-6 * graph.weights.mean()} if factorable(graph) else {"which": "SA"}
    start = np.random.default_rng(0).normal(size=graph.sites)
    return float(eigsh(laplacian, 2, v0=start, tol=1e-8, return_eigenvectors=False, **way).max())

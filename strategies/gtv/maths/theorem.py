"""Jung's bound on how far the models of a group C lie from their mean, for the squared penalty:

    sum over C of |w_i - mean|^2 <= (epsilon + 2 alpha boundary (|centre|^2 + R^2)) / alpha lambda_2

It holds at a minimiser, for any `centre` at which the group's losses sum to epsilon.
"""

from collections.abc import Iterator
from itertools import pairwise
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
    """Not finite where lambda_2 or alpha is 0."""


def terms(
    graph: Graph, alpha: float, models: Array, groups: Array, centres: Array, losses: Array
) -> Terms:
    """Work out the bound for each group.

    `losses` holds each site's objective at its group's row of `centres`.
    """
    sizes, leaving = np.bincount(groups), np.not_equal(*groups[graph.edges.T])
    boundary = np.bincount(groups, graph.at_sites(graph.weights * leaving))
    lambda_2 = np.array([*_connectivities(graph.keeping(~leaving), groups)])
    norms = lengths(models)
    longest = groups[norms.argmax()]
    outside = np.full(len(sizes), float(norms.max()))
    outside[longest] = norms[groups != longest].max(initial=0)
    epsilon = np.bincount(groups, losses)
    error = np.bincount(groups, squares(models - group_means(models, groups)[groups]))
    with np.errstate(divide="ignore", invalid="ignore"):
        bound = (epsilon / alpha + 2 * boundary * (squares(centres) + outside**2)) / lambda_2
    return Terms(sizes, lambda_2, boundary, epsilon, outside, error, bound)


def _connectivities(inside: Graph, groups: Array) -> Iterator[float]:
    """Yield each group's lambda_2, given the graph of the edges inside groups."""
    graph = inside.among(groups.argsort(kind="stable"))  # each group is then a diagonal block
    laplacian = graph.laplacian(graph.weights)
    for start, stop in pairwise([0, *np.bincount(groups).cumsum()]):
        if stop - start == 1 or np.ptp(graph.components[start:stop]):
            yield 0.0
        elif stop - start <= _FEW:
            yield np.linalg.eigvalsh(laplacian[start:stop, start:stop].toarray())[1]
        else:
            yield connectivity(graph.among(np.arange(start, stop)))


def connectivity(graph: Graph) -> float:
    """Return the second smallest eigenvalue of a large, connected graph's Laplacian."""
    laplacian = graph.laplacian(graph.weights)
    # A graph too wide to factor is well connected, and Lanczos is then quick without that.
    way = {"sigma": -1e-6 * graph.weights.mean()} if factorable(graph) else {"which": "SA"}
    start = np.random.default_rng(0).normal(size=graph.sites)
    return float(eigsh(laplacian, 2, v0=start, tol=1e-8, return_eigenvectors=False, **way).max())

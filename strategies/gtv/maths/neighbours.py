"""Graphs of nearest neighbours. No matrix of all distances is ever held."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import scipy

from base.arrays import Array, squares
from strategies.gtv.maths.graph import Graph

#: The most distances to hold at a time.
_BLOCK = 2_000_000
#: Up to so many dimensions, a tree beats comparing all pairs.
_LOW = 10
#: An edge is too long at so many times the distance to a second-nearest neighbour. Tuned.
_FAR = 1.25
_FAINTEST = 1e-3  # an edge's least weight; rule of thumb


class Nearest(NamedTuple):
    """The nearest sites to each query, in a row for each, with the nearest first."""

    sites: Array
    distances: Array


def nearest(points: Array, queries: Array, count: int) -> Nearest:
    """Find the `count` nearest points to each query."""
    count = min(count, len(points))
    if points.shape[1] <= _LOW:
        distances, sites = scipy.spatial.KDTree(points).query(queries, range(1, count + 1))
        return Nearest(sites, distances)
    points, queries = points - points.mean(axis=0), queries - points.mean(axis=0)
    norms = squares(points)

    def squared(some: Array) -> Array:
        return np.asarray(squares(queries[some])[:, None] + norms - 2 * queries[some] @ points.T)

    return closest(squared, len(queries), len(points), count)


def closest(squared: Callable[[Array], Array], queries: int, points: int, count: int) -> Nearest:
    """Find each query's nearest points, given a function from queries to squared distances."""
    shape = queries, min(count, points)
    sites, distances = np.empty(shape, np.intp), np.empty(shape)
    for block in np.array_split(np.arange(queries), -(-queries * points // _BLOCK)):
        every, rows = np.fmin(squared(block), np.finfo(np.float64).max), np.arange(len(block))
        # For a few neighbours, this is ten times as fast as `argpartition`.
        for rank in range(shape[1]):
            sites[block, rank] = found = every.argmin(axis=1)
            distances[block, rank], every[rows, found] = every[rows, found], np.inf
    return Nearest(sites, np.sqrt(np.maximum(distances, 0)))


def others(found: Nearest) -> Nearest:
    """Take each site out of the list of its own nearest sites."""
    itself = found.sites == np.arange(len(found.sites))[:, None]
    itself[~itself.any(axis=1), -1] = True  # others share its very place
    return Nearest(*(rows[~itself].reshape(len(rows), -1) for rows in found))


def join_nearest(points: Array, count: int) -> Graph:
    """Join two sites if either is among the other's nearest."""
    chosen = others(nearest(points, points, count + 1)).sites
    return union(len(points), np.arange(len(points)), chosen)


def join_alike(found: Nearest, among: Array) -> Graph:
    """Join each site to its nearest, but weaken an edge that is far longer than its first two.

    A group with fewer sites than neighbours has to choose some from outside. An edge is too long
    only if it also far exceeds the median site's second-shortest edge. Its weight then falls with
    the fourth power of its length. `among` is a mask of the sites that were searched.
    """
    chosen, distances = others(found)
    weights = np.ones(distances.shape)
    if distances.shape[1] > 2:
        second = distances[:, 1:2]
        limits = _FAR * np.maximum(second, np.median(second))
        np.divide(limits, distances, out=weights, where=(distances > limits) & (limits > 0))
    sites = np.flatnonzero(among)
    return union(len(among), sites, sites[chosen], np.maximum(weights**4, _FAINTEST))


def union(sites: int, choosers: Array, chosen: Array, weights: Array | float = 1.0) -> Graph:
    """Join each chooser to its row of `chosen`. An edge chosen twice has the greater weight."""
    pairs = np.column_stack([np.repeat(choosers, chosen.shape[1]), chosen.ravel()])
    edges, which = np.unique(np.sort(pairs, axis=1), axis=0, return_inverse=True)
    greatest = np.zeros(len(edges))
    np.maximum.at(greatest, which, np.broadcast_to(weights, chosen.shape).ravel())
    return Graph(sites, edges, greatest)


def on_sphere(latitudes: Array, longitudes: Array) -> Array:
    """Return unit vectors. Their distances have the order of great-circle distances."""
    north, east = np.radians(latitudes), np.radians(longitudes)
    across = np.cos(north)
    return np.column_stack([across * np.cos(east), across * np.sin(east), np.sin(north)])

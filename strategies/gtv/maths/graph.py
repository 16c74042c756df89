"""The weighted, undirected graph of the sites."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from data.arrays import Array


@dataclass(frozen=True)
class Graph:
    sites: int
    edges: Array
    """(edges, 2), each edge once."""
    weights: Array

    @classmethod
    def nearest(cls, points: Array, neighbours: int) -> Self:
        """Join two sites, with weight 1, if either is among the other's nearest."""
        from sklearn.neighbors import kneighbors_graph

        if len(points) == 1:
            return cls(1, np.empty((0, 2), dtype=int), np.empty(0))
        chosen = kneighbors_graph(points, min(neighbours, len(points) - 1))
        edges = np.unique(np.sort(np.column_stack(chosen.nonzero()), axis=1), axis=0)
        return cls(len(points), edges, np.ones(len(edges)))

    @cached_property
    def incidence(self) -> sparse.csr_array:
        count = len(self.edges)
        entries = np.repeat(np.arange(count), 2), self.edges.ravel()
        return sparse.csr_array((np.tile([1.0, -1.0], count), entries), (count, self.sites))

    @cached_property
    def degrees(self) -> Array:
        return np.bincount(self.edges.ravel(), np.repeat(self.weights, 2), self.sites)

    def laplacian(self, weights: Array) -> sparse.csr_array:
        return sparse.csr_array(self.incidence.T @ sparse.diags_array(weights) @ self.incidence)

    def neighbour_means(self, values: Array) -> Array:
        """Return each site's weighted mean of its neighbours' rows; its own if it has none."""
        degrees = np.where(self.degrees > 0, self.degrees, 1)[:, None]
        return np.asarray(values - self.laplacian(self.weights) @ values / degrees)

    def components(self, among: Array | slice = slice(None)) -> Array:
        """Return each site's connected component, using only the edges `among`."""
        edges = self.edges[among]
        adjacency = sparse.csr_array((np.ones(len(edges)), edges.T), (self.sites, self.sites))
        return np.asarray(connected_components(adjacency, directed=False)[1])


def on_sphere(latitudes: Array, longitudes: Array) -> Array:
    """Return unit vectors. Their distances have the order of great-circle distances."""
    north, east = np.radians(latitudes), np.radians(longitudes)
    return np.column_stack(
        [np.cos(north) * np.cos(east), np.cos(north) * np.sin(east), np.sin(north)]
    )

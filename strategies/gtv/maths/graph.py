"""The weighted, undirected graph of the sites."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components, reverse_cuthill_mckee

from base.arrays import Array, group_sums


@dataclass(frozen=True)
class Graph:
    sites: int
    edges: Array
    """(edges, 2), each edge once."""
    weights: Array
    """All positive."""

    @staticmethod
    def stars(groups: Array) -> "Graph":
        """Join each site to the first of its group."""
        _, first, group = np.unique(groups, return_index=True, return_inverse=True)
        edges = np.column_stack([first[group], np.arange(len(groups))])
        return Graph(len(groups), edges, np.ones(len(edges))).keeping(edges[:, 0] != edges[:, 1])

    def keeping(self, edges: Array) -> "Graph":
        """Return the graph of the edges that this mask or index selects."""
        return Graph(self.sites, self.edges[edges], self.weights[edges])

    def among(self, members: Array) -> "Graph":
        """Return the subgraph of these sites, numbered in their order."""
        numbers = np.full(self.sites, -1)
        numbers[members] = np.arange(len(members))
        edges = numbers[self.edges]
        return Graph(len(members), edges, self.weights).keeping(edges.min(axis=1) >= 0)

    @cached_property
    def incidence(self) -> sparse.csr_array:
        """The matrix B, which takes a row per site to the differences along the edges."""
        count = len(self.edges)
        signs = np.tile(np.array([1, -1], np.float32), count)  # which widens no model's type
        entries = np.repeat(np.arange(count), 2), self.edges.ravel()
        return sparse.csr_array((signs, entries), (count, self.sites))

    @cached_property
    def divergence(self) -> sparse.csr_array:
        """The matrix B', which takes a dual variable per edge to the sum at each site."""
        return self.incidence.T.tocsr()

    @cached_property
    def degrees(self) -> Array:
        return self.at_sites(self.weights)

    def at_sites(self, values: Array) -> Array:
        """Sum a number per edge at both its ends."""
        return np.bincount(self.edges.ravel(), np.repeat(values, 2), self.sites).astype(float)

    def laplacian(self, weights: Array, diagonal: Array | float = 0.0) -> sparse.csc_array:
        """Return the Laplacian for these edge weights, plus a diagonal."""
        sites, (first, second) = np.arange(self.sites), self.edges.T
        values = np.concatenate([-weights, -weights, self.at_sites(weights) + diagonal])
        places = np.concatenate([first, second, sites]), np.concatenate([second, first, sites])
        return sparse.csc_array((values, places), (self.sites, self.sites))

    def neighbour_means(self, values: Array) -> Array:
        """Return each site's weighted mean of its neighbours' rows; its own if it has none."""
        degrees = np.where(self.degrees > 0, self.degrees, 1)[:, None]
        pulls = self.divergence @ (self.weights[:, None] * (self.incidence @ values))
        return np.asarray(values - pulls / degrees)

    @cached_property
    def components(self) -> Array:
        """Each site's connected component, numbered in the order of their first sites."""
        adjacency = sparse.csr_array((self.weights, self.edges.T), (self.sites, self.sites))
        return np.asarray(connected_components(adjacency, directed=False)[1])

    @cached_property
    def width(self) -> float:
        """Estimate the sites that it takes to cut the graph in two: a factor's dense part."""
        laplacian = self.laplacian(self.weights, 1.0)
        order = reverse_cuthill_mckee(laplacian, symmetric_mode=True)
        ordered = laplacian[order][:, order]
        earliest = np.minimum.reduceat(ordered.indices, ordered.indptr[:-1])
        return float(np.mean(np.arange(self.sites) - earliest))


def group_means(values: Array, groups: Array) -> Array:
    """Return the mean row of each group, which are numbered from 0."""
    return (group_sums(values, groups) / np.bincount(groups)[:, None]).astype(values.dtype)

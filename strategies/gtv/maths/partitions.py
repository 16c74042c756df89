"""Groups of sites that a solution suggests. They are numbered in the order of their first sites."""

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import minimum_spanning_tree

from base.arrays import Array, lengths
from strategies.gtv.maths.graph import Graph

#: An edge lies between groups only if it is this many times as long as the next shorter one. Tuned.
_JUMP = 2


def fused(graph: Graph, models: Array, resolution: float) -> Array:
    """Join the neighbours whose models are equal, up to the resolution."""
    return graph.keeping(lengths(graph.incidence @ models) <= resolution).components


def separated(graph: Graph, models: Array, resolution: float) -> Array:
    """Cut the edges that are clearly longer than those it takes to hold the groups together."""
    spans = np.maximum(lengths(graph.incidence @ models), resolution).astype(float)
    ends = graph.edges.T.astype(np.int32)  # SciPy 1.15 takes no others here
    tree = minimum_spanning_tree(sparse.csr_array((spans, ends), (graph.sites,) * 2))
    longer = np.sort(tree.data)[(len(tree.data) - 1) // 2 :]
    jumps = longer[1:] / longer[:-1]
    if jumps.max(initial=0) < _JUMP:
        return graph.components
    return graph.keeping(spans <= longer[jumps.argmax()]).components

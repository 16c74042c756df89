"""IFCA's first groups, and their numbering."""

import numpy as np
from scipy.cluster.hierarchy import cut_tree, ward

from data.arrays import Array, unit_rows


def first_groups(sketches: Array, counts: Array, clusters: int) -> Array:
    """Group sites by how their gradients differ from the federation's, class by class.

    `sketches` is (sites, classes, length): the summed gradients of each class's rows, of which
    there are `counts`, (sites, classes). Comparing within a class keeps sites apart that label
    alike rows differently, and keeps sites together that differ only in their class shares.
    """
    if clusters == 1:
        return np.zeros(len(counts), dtype=int)
    counts = counts[..., None]
    means = sketches.sum(axis=0) / np.maximum(counts.sum(axis=0), 1)
    residuals = (sketches - counts * means) / np.sqrt(np.maximum(counts, 1))
    tree = ward(unit_rows(residuals.reshape(len(counts), -1)))
    return np.asarray(cut_tree(tree, n_clusters=clusters)[:, 0])


def in_order_of_use(choices: Array) -> tuple[Array, Array]:
    """Return the models in use, in the order of their first sites, and the renumbered choices."""
    models, first, position = np.unique(choices, return_index=True, return_inverse=True)
    order = np.argsort(first)
    return models[order], np.argsort(order)[position]

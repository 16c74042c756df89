"""A clustering that can label new rows: a linear map to an embedding, and centroids in it."""

from typing import Literal

import numpy as np

from data.arrays import Array, Matrix, unit_rows
from models.base import Model


class ClusterMap(Model, frozen=True):
    name: Literal["cluster-map"] = "cluster-map"
    inputs: int
    clusters: int

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        return {
            "centre": (self.inputs,),
            "map": (self.inputs, self.clusters),
            "centroids": (self.clusters, self.clusters),
        }

    def predict(self, weights: Array, x: Matrix) -> Array:
        centre, mapping, centroids = self.unpack(weights).values()
        points = embed(x, centre, mapping)
        distances = (centroids * centroids).sum(axis=1) - 2 * points @ centroids.T
        return np.asarray(distances.argmin(axis=1))


def embed(x: Matrix, centre: Array, mapping: Array) -> Array:
    """Return the direction of each row's image. A row's own length therefore does not matter."""
    return np.asarray(unit_rows(x @ mapping - centre @ mapping))

"""A clustering that can label new rows: features, a linear map of them, and centroids."""

from typing import Literal

import numpy as np
from pydantic import Field

from base.arrays import Array, Matrix, unit_rows
from models.base import Model
from models.clustering.feature_maps import FeatureMap


class ClusterMap(Model, frozen=True, validate_by_name=True, serialize_by_alias=True):
    """A site's clustering: a row is centred, mapped, and given its nearest centroid."""

    name: Literal["cluster-map"] = "cluster-map"
    inputs: int
    """The length of the centre."""
    clusters: int
    feature_map: FeatureMap = Field(alias="lift")  # as stored

    @property
    def layout(self) -> dict[str, tuple[int, ...]]:
        return self.feature_map.layout(self.inputs) | {
            "centre": (self.inputs,),
            "map": (self.feature_map.width, self.clusters),
            "centroids": (self.clusters, self.clusters),
        }

    def predict(self, weights: Array, x: Matrix) -> Array:
        parameters = self.unpack(weights)
        features = self.feature_map.apply(parameters, directions(x, parameters["centre"]))
        return nearest(embed(features, parameters["map"]), parameters["centroids"])


def directions(x: Matrix, centre: Array) -> Matrix:
    """Return each row's direction from the centre. If that is zero, sparse rows stay sparse.

    A centre with a further coordinate lies outside the rows' space. Seen from there, rows differ in
    direction even if they lie on one ray from the mean.
    """
    x = x.astype(np.float64, copy=False)
    if further := len(centre) - x.shape[1]:
        x = np.pad(x, ((0, 0), (0, further)))
    return unit_rows(x - centre if centre.any() else x)


def embed(features: Matrix, mapping: Array) -> Array:
    """Map features to points of length 1."""
    return unit_rows(features @ mapping)


def nearest(points: Array, centroids: Array) -> Array:
    """Return the number of each point's nearest centroid."""
    distances = (centroids * centroids).sum(axis=1) - 2 * points @ centroids.T
    # Spare centroids repeat the first, and rounding must not choose them.
    return np.asarray(distances.round(12).argmin(axis=1))

"""How a site's rows become the features X. The server agrees it, and every request carries it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Self

import numpy as np

from base.arrays import Array, Matrix
from data.sites import Site
from models.clustering.feature_maps import FeatureMap, Landmarks
from models.clustering.model import directions
from strategies.engine import Given, Inputs, Request
from strategies.engine.inputs import Size

#: What `Space.attach` adds to a request.
SPACE = Inputs(
    """frequencies?[centred, features], phases?[features], mean?[features],
    hidden.weight?[features, centred], hidden.bias?[features],
    landmarks?[landmarks, centred], coordinates?[landmarks, features]""",
    "centre[centred]",
    {"feature_map": FeatureMap, "features": Size, "centred": Size},
)


@dataclass(frozen=True)
class Space:
    """The centres of the sites' rows, and the feature map that all sites share."""

    centres: Array
    """A row for each site. A site gets only its own."""
    feature_map: FeatureMap
    parameters: Mapping[str, Array] = field(default_factory=dict)
    """The feature map's."""

    @property
    def inputs(self) -> int:
        return int(self.centres.shape[1])

    def attach(self, request: Request) -> Request:
        """Return the request with this space added to it."""
        shared, each = {**request.shared, **self.parameters}, {"centre": self.centres}
        sizes = {"features": self.feature_map.width, "centred": self.inputs}
        options = request.options | sizes | {"feature_map": self.feature_map.model_dump()}
        return replace(request, shared=shared, each={**request.each, **each}, options=options)

    @classmethod
    def of(cls, given: Given) -> Self:
        """At a site, return the space that was attached."""
        centre, feature_map = given["centre"], given["feature_map"]
        parameters = {name: given[name] for name in feature_map.layout(len(centre))}
        return cls(centre[None], feature_map, parameters)

    def directions(self, site: Site) -> Matrix:
        (centre,) = self.centres
        key = "directions", centre.tobytes()
        return site.remember(key, lambda: directions(site.fitting.x, centre))

    def features(self, site: Site) -> Matrix:
        apply = partial(self.feature_map.apply, self.parameters, self.directions(site))
        if isinstance(self.feature_map, Landmarks):  # slow to compute, and small to keep
            return site.remember(("features", self.key), apply)
        return apply()

    @property
    def key(self) -> tuple[bytes, int]:
        """What tells this space from others in a site's cache, if it is linear or has landmarks."""
        coordinates = self.parameters.get("coordinates", np.empty(0))
        return self.centres.tobytes(), hash(coordinates.tobytes())

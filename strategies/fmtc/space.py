"""How a site's rows become the features X. The server agrees it, and every request carries it."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Self

from pydantic import TypeAdapter

from data.arrays import Array, Matrix
from data.schema import Schema
from data.sites import Site
from models.cluster_map import directions
from models.lifts import Lift
from strategies.contract import Request
from strategies.steps import Given

_LIFTS: TypeAdapter[Lift] = TypeAdapter(Lift)


@dataclass(frozen=True)
class Space:
    centre: Array
    lift: Lift
    parameters: Mapping[str, Array] = field(default_factory=dict)
    """The lift's."""

    def attach(self, request: Request) -> Request:
        shared = {**request.shared, "centre": self.centre, **self.parameters}
        options = request.options | {"lift": self.lift.model_dump()}
        return replace(request, shared=shared, options=options)

    @classmethod
    def of(cls, given: Given) -> Self:
        """At a site, return the space that was attached."""
        centre, lift = given["centre"], _LIFTS.validate_python(given["lift"])
        return cls(centre, lift, {name: given[name] for name in lift.layout(len(centre))})

    def centre_for(self, schema: Schema, site: str) -> Array:
        """Return the centre with zeros for the inputs that a site lacks, as in its rows."""
        centre = self.centre.copy()
        centre[: schema.width] *= schema.held(site)
        return centre

    def directions(self, site: Site) -> Matrix:
        centre = self.centre_for(site.schema, site.name)
        key = "directions", centre.tobytes()
        return site.remember(key, lambda: directions(site.fitting.x, centre))

    def features(self, site: Site) -> Matrix:
        return self.lift.apply(self.parameters, self.directions(site))

"""A mixture of models, whose prediction is the weighted mean of theirs."""

from functools import cached_property
from pathlib import Path
from typing import Annotated, Literal, NoReturn, Self

import numpy as np
import scipy
from pydantic import Field

from base.arrays import Array, Matrix
from base.plugins import Plugin
from models.base import Trainable
from models.families.categorical import log_probabilities
from models.linear.model import Linear
from models.mlp import MLP
from models.torch.network import Network

_Component = Annotated[Linear | MLP | Network, Field(discriminator="name")]


class Mixture(Trainable, frozen=True):
    """The flat vector holds each component's weights, and then their mixing `proportions`."""

    name: Literal["mixture"] = "mixture"
    component: _Component
    components: int

    @classmethod
    def of(cls, component: Trainable, components: int) -> Self:
        fields = component.model_dump(include={"family", "classes", "ridge"})
        return cls.model_validate(fields | {"component": component, "components": components})

    @cached_property
    def layout(self) -> dict[str, tuple[int, ...]]:
        own = self.component.layout
        each = {f"{at}/{name}": own[name] for at in range(self.components) for name in own}
        return each | {"proportions": (self.components,)}

    @property
    def plugin(self) -> Plugin | None:
        return self.component.plugin

    def from_copy(self, path: Path) -> Self:
        return self.of(self.component.from_copy(path), self.components)

    def outputs(self, weights: Array, x: Matrix) -> Array:
        """Mix the means, and return them through the family's link."""
        models, proportions = np.split(weights, [-self.components])
        each = [self.component.outputs(w, x) for w in models.reshape(self.components, -1)]
        if self.family.quadratic:
            return np.tensordot(proportions, each, 1)
        logs = [*map(log_probabilities, each)] if self.classes else each
        mixed: Array = scipy.special.logsumexp(logs, axis=0, b=proportions[:, None, None])
        return np.diff(mixed) if self.classes and self.columns == 1 else mixed

    def random(self, *_: object, **__: object) -> NoReturn:
        raise TypeError("A mixture is trained through its `component`.")

    objective = random

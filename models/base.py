"""What every model offers, and what a trainable one adds."""

import math
from abc import ABC, abstractmethod
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, ClassVar

import numpy as np
from pydantic import BaseModel

from data.arrays import Array, Matrix
from data.errors import FedkinError
from data.sites import Rows

if TYPE_CHECKING:
    import torch


class Model(BaseModel, ABC, frozen=True):
    """A model's fields are JSON, so that it can travel to a site and be saved with a run."""

    @property
    @abstractmethod
    def layout(self) -> dict[str, tuple[int, ...]]:
        """The name and shape of each parameter, in the order of the flat vector."""

    @abstractmethod
    def predict(self, weights: Array, x: Matrix) -> Array:
        """Return each row's encoded quantity, class or cluster."""

    def module(self, weights: Array) -> "torch.nn.Module":
        raise FedkinError("This model is not a torch module. Use its parameters, or `predict`.")

    @cached_property
    def size(self) -> int:
        return sum(math.prod(shape) for shape in self.layout.values())

    def unpack(self, weights: Array) -> dict[str, Array]:
        """Return views of the parameters of a flat vector, or of a stack of them."""
        return _views(self.layout, weights)

    def unpack_heads(self, trunk: Array, heads: Array) -> dict[str, Array]:
        """Unpack a stack of vectors that all begin with `trunk`. Its parameters get one row."""
        ends = accumulate(math.prod(shape) for shape in self.layout.values())
        count, layout = sum(end <= len(trunk) for end in ends), list(self.layout.items())
        shared = _views(dict(layout[:count]), trunk[None].astype(heads.dtype))
        return shared | _views(dict(layout[count:]), heads)

    def pack(self, parameters: dict[str, Array]) -> Array:
        """The inverse of `unpack`."""
        flat = []
        for name, shape in self.layout.items():
            stack = parameters[name].shape[: parameters[name].ndim - len(shape)]
            flat.append(parameters[name].reshape(*stack, math.prod(shape)))
        return np.concatenate(flat, axis=-1)


class Trainable(Model, frozen=True):
    """A model fitted by gradients. A site's objective is its mean loss + ridge * |weights|^2."""

    classes: int
    """0 for regression."""
    ridge: float

    dtype: ClassVar[type[np.floating]]
    first_step: ClassVar[float]
    """Where `train.lr=auto` starts."""

    @abstractmethod
    def random(self, rng: np.random.Generator) -> Array:
        """Draw weights."""

    def initial(self, rng: np.random.Generator) -> Array:
        """Return the weights that training starts from."""
        return self.random(rng)

    @abstractmethod
    def outputs(self, weights: Array, x: Matrix) -> Array:
        """Return one column for a quantity or for two classes, and otherwise a logit per class."""

    @abstractmethod
    def loss(self, weights: Array, rows: Rows) -> float:
        """Return the mean loss, without the ridge; 0 for no rows."""

    @abstractmethod
    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        """Return the site's objective and its gradient."""


def _views(layout: dict[str, tuple[int, ...]], weights: Array) -> dict[str, Array]:
    views, start = {}, 0
    for name, shape in layout.items():
        end = start + math.prod(shape)
        views[name] = weights[..., start:end].reshape(*weights.shape[:-1], *shape)
        start = end
    return views

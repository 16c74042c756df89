"""What a loss offers to the models, the solvers and the scores."""

from abc import ABC, abstractmethod
from typing import ClassVar, TypeAlias

import numpy as np

from base.arrays import Array
from data.schema.targets import Target

#: A score that is undefined on some rows is None.
Scores: TypeAlias = dict[str, float | None]


class Family(ABC):
    """A loss as a function of a model's `outputs`, of shape (..., rows, columns).

    `value`, `gradient` and `hessian` take a site's rows whole, each with its `weights` entry, which
    is 0 for padding. Here they sum over rows. A loss that does not split by row overrides them.
    """

    name: ClassVar[str]
    task: ClassVar[str]
    loss: ClassVar[str]
    """The score that is the mean of `errors`."""
    headline: ClassVar[str]
    """The score that ranks methods: `as_headline` of that mean."""
    quadratic: ClassVar[bool] = False
    """Whether the curvature is constant, so that one Newton step is exact."""
    curvature_bounds: ClassVar[tuple[float, float]]
    """The least and the greatest eigenvalue that `curvature` can have. GTVMin's gap needs both."""

    def value(self, outputs: Array, response: Array, weights: Array) -> Array:
        return np.asarray((self.losses(outputs, response) * weights).sum(axis=-1))

    def gradient(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the gradient of `value` with respect to the outputs."""
        gradient = self.derivatives(outputs, response)
        gradient *= weights[..., None]
        return gradient

    def hessian(self, x: Array, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the Hessian of `value` in the flattened W, where the outputs are x W'."""
        curvature = self.curvature(outputs) * weights[..., None, None]
        pairs = range(outputs.shape[-1])
        blocks = [[x.mT @ (curvature[..., j, k, None] * x) for k in pairs] for j in pairs]
        return np.concatenate([np.concatenate(row, axis=-1) for row in blocks], axis=-2)

    def columns(self, classes: int) -> int:
        """Count the outputs that a model needs."""
        return 1

    def response(self, y: Array, like: Array) -> Array:
        """Return the encoded targets in the shape and type of the outputs."""
        return y[..., None].astype(like.dtype)

    def link(self, means: Array) -> Array:
        """Return the constant outputs that fit this mean response best."""
        return means

    def as_headline(self, losses: Array) -> Array:
        return losses

    @abstractmethod
    def losses(self, outputs: Array, response: Array) -> Array:
        """Return each row's loss. It is never negative: for a likelihood, use the deviance."""

    @abstractmethod
    def derivatives(self, outputs: Array, response: Array) -> Array:
        """Return the gradient of each row's loss with respect to its outputs, as a new array."""

    @abstractmethod
    def curvature(self, outputs: Array) -> Array:
        """Return its Hessian, of shape (..., rows, columns, columns)."""

    @abstractmethod
    def predict(self, outputs: Array) -> Array:
        """Return each row's encoded target."""

    @abstractmethod
    def errors(self, outputs: Array, y: Array, target: Target) -> Array:
        """Return each row's loss as it is reported, in the user's units."""

    @abstractmethod
    def scores(self, outputs: Array, y: Array, target: Target) -> Scores: ...

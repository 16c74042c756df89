"""What a loss offers to the models, the solvers and the scores."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from functools import partial
from typing import ClassVar, TypeAlias

import numpy as np

from base.arrays import Array
from data.schema.targets import Target

#: A score that is undefined on some rows is None.
Scores: TypeAlias = dict[str, float | None]


class Family(ABC):
    """A loss as a function of a model's `outputs`, of shape (..., rows, columns).

    The methods that take `weights` take a site's rows whole. Padding has the weight 0.
    """

    name: ClassVar[str]
    task: ClassVar[str]
    loss: ClassVar[str]
    """The score that is the mean of `errors`."""
    headline: ClassVar[str]
    """The score that ranks methods: `as_headline` of that mean."""
    score_names: ClassVar[tuple[str, ...]]
    """The keys of `scores`."""
    ratio: ClassVar[str] = ""
    """What the exponential of a linear model's weight is called."""
    quadratic: ClassVar[bool] = False
    """Whether the curvature is constant, so that one Newton step is exact."""
    dispersed: ClassVar[bool] = False
    """Whether the target's variance has a factor that must be estimated."""
    curvature_bounds: ClassVar[tuple[float, float]] = (0, np.inf)
    """Of the eigenvalues of a row's Hessian in its outputs. GTVMin's gap needs both."""
    has_intercept: ClassVar[bool] = True
    """False if the loss ignores a shift of all outputs."""
    robust: ClassVar[bool] = False
    """Whether standard errors come from the sandwich even if rows are independent."""
    corrects_sandwich: ClassVar[bool] = True
    """Whether it is customary to correct the sandwich for the number of people."""

    @property
    def bounded(self) -> bool:
        """Whether the curvature has an upper bound."""
        return self.curvature_bounds[1] < np.inf

    def value(self, outputs: Array, response: Array, weights: Array) -> Array:
        return np.asarray(self.parts(outputs, response, weights).sum(axis=-1))

    def misfit(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return what the dispersion is estimated from. Unless `dispersed`, it is the `value`."""
        return self.value(outputs, response, weights)

    @abstractmethod
    def parts(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return each row's part in `value`. None is negative: a likelihood gives its deviance."""

    @abstractmethod
    def gradient(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the gradient of `value` with respect to the outputs."""

    @abstractmethod
    def diagonal(self, outputs: Array, response: Array, weights: Array) -> Array:
        """Return the diagonal of its Hessian in the outputs, or a close upper bound."""

    @abstractmethod
    def product(self, outputs: Array, response: Array, weights: Array) -> Callable[[Array], Array]:
        """Return the function that multiplies a change of the outputs by that Hessian."""

    @abstractmethod
    def hessian(
        self, x: Array, outputs: Array, response: Array, weights: Array, factors: Array | int = 1
    ) -> Array:
        """Return the Hessian of `value` in the flattened W, where the outputs are x W'.

        `factors` raise each row's curvature, to damp Newton's method.
        """

    def contributions(self, x: Array, outputs: Array, response: Array, weights: Array) -> Array:
        """Return each row's part in one site's gradient in the flattened W, for a sandwich."""
        gradients = self.gradient(outputs, response, weights)
        return (gradients[:, :, None] * x[:, None]).reshape(len(x), outputs.shape[1] * x.shape[1])

    def columns(self, classes: int) -> int:
        """Count the outputs that a model needs."""
        return 1

    def response(self, y: Array, like: Array) -> Array:
        """Return the encoded targets in the shape and type of the outputs."""
        return y[..., None].astype(like.dtype)

    def link(self, means: Array) -> Array:
        """Return the constant outputs that fit this mean response best."""
        return means

    def unit(self, target: Target) -> float:
        """Return the factor that turns `parts` into `errors`."""
        return 1.0

    def as_headline(self, losses: Array) -> Array:
        return losses

    def steadied(self, response: Array) -> Array:
        """Return one site's response, changed if need be so that its intercepts have an optimum."""
        return response

    @abstractmethod
    def predict(self, outputs: Array) -> Array:
        """Return each row's encoded target."""

    @abstractmethod
    def errors(self, outputs: Array, y: Array, target: Target, weights: Array) -> Array:
        """Return each row's weighted loss as it is reported, in the user's units."""

    @abstractmethod
    def scores(self, outputs: Array, y: Array, target: Target, weights: Array) -> Scores: ...


class RowWise(Family):
    """A loss that is a sum over rows."""

    def parts(self, outputs: Array, response: Array, weights: Array) -> Array:
        return np.asarray(self.losses(outputs, response) * weights)

    def gradient(self, outputs: Array, response: Array, weights: Array) -> Array:
        gradient = self.derivatives(outputs, response)
        gradient *= weights[..., None]
        return gradient

    def diagonal(self, outputs: Array, response: Array, weights: Array) -> Array:
        return np.asarray(np.linalg.diagonal(self._blocks(outputs, response, weights)))

    def product(self, outputs: Array, response: Array, weights: Array) -> Callable[[Array], Array]:
        return partial(np.matvec, self._blocks(outputs, response, weights))

    def hessian(
        self, x: Array, outputs: Array, response: Array, weights: Array, factors: Array | int = 1
    ) -> Array:
        """Return the Hessian for one output. A loss of several outputs overrides this."""
        weighted = self.diagonal(outputs, response, weights * factors) * x
        # For a small result `@` holds Python's lock, however many rows there are.
        return np.asarray(np.dot(x.T, weighted) if weighted.ndim == 2 else x.mT @ weighted)

    def _blocks(self, outputs: Array, response: Array, weights: Array) -> Array:
        return np.asarray(self.curvature(outputs) * weights[..., None, None])

    @abstractmethod
    def losses(self, outputs: Array, response: Array) -> Array:
        """Return each row's loss."""

    @abstractmethod
    def derivatives(self, outputs: Array, response: Array) -> Array:
        """Return the gradient of each row's loss with respect to its outputs, as a new array."""

    @abstractmethod
    def curvature(self, outputs: Array) -> Array:
        """Return its Hessian, of shape (..., rows, columns, columns)."""

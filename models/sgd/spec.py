"""The arguments and the result of a site's local training, and its optimisers."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from itertools import count, islice
from typing import Any, Literal, NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array
from base.seeds import stream
from data.sites import Rows

Optimizer: TypeAlias = Literal["sgd", "momentum", "adam"]
_MOMENTUM = 0.9
_BETA_1, _BETA_2, _EPSILON = 0.9, 0.999, 1e-8


@dataclass(frozen=True)
class LocalTraining:
    """The gradient steps to take on a site's objective + proximal / 2 * |w - centre|^2."""

    lr: float
    """The learning rate."""
    steps: int
    batch: int = 0
    """Rows in a step; 0 is all."""
    optimizer: Optimizer = "sgd"
    proximal: float = 0.0
    """The weight of the pull towards each start's `centre`, as FedProx's mu."""
    shared: int = 0
    """All sites share so many leading parameters, the trunk. The rest are a group's head."""
    backtrack: bool = False
    """Whether a site whose steps fail lowers the learning rate and tries again."""
    frozen: Literal["", "trunk", "head"] = ""
    """The part that the steps leave as it is."""
    when: str = ""
    """For an error, such as `round 3`."""
    stragglers: float = 0.0
    """The chance that a site takes only some of the steps."""

    def of(self, start: "Start") -> "LocalTraining":
        """Return the training that a site gets through, which is less if it straggles."""
        if self.stragglers:
            rng = stream(start.seed, "straggling")
            if rng.random() < self.stragglers:
                return replace(self, steps=int(rng.integers(self.steps)) + 1)
        return self

    @property
    def fixed(self) -> slice:
        """The frozen entries of a flat vector."""
        parts = {"trunk": slice(self.shared), "head": slice(self.shared, None)}
        return parts.get(self.frozen, slice(0))

    def batched(self, rows: Rows) -> bool:
        return 0 < self.batch < len(rows)

    def exact(self, rows: Rows) -> bool:
        """Say whether the steps on these rows are plain full-batch gradient descent."""
        return self.optimizer == "sgd" and not self.batched(rows)

    def batches(self, rows: Rows, seed: int) -> Iterator[Array] | None:
        """Return each step's rows, or None for all. An epoch visits no row twice."""
        if not self.batched(rows):
            return None
        rng, per_epoch = np.random.default_rng(seed), len(rows) // self.batch
        epochs = (rng.permutation(len(rows))[: per_epoch * self.batch] for _ in count())
        return islice((x for epoch in epochs for x in epoch.reshape(-1, self.batch)), self.steps)


@dataclass(frozen=True)
class Start:
    """One site's weights and rows before its steps."""

    weights: Array
    rows: Rows
    seed: int = 0
    """Decides batches and dropout."""
    centre: Array | None = None
    first: Array | None = None
    """`Trial.first`, if these weights have been tried on these rows."""

    @property
    def weight(self) -> int:
        """The factor in `Descent.update`."""
        return max(len(self.rows), 1)

    def after(self, descent: "Descent") -> Array:
        """Return the weights after the steps."""
        return self.weights + descent.update / self.weight


class Descent(NamedTuple):
    """The result of one site's steps."""

    update: Array
    """The change of the weights, times the number of rows: a site's term in an average."""
    before: float
    after: float
    """The objective at the start and at the end."""
    exact: bool
    """Whether these were plain steps down the very objective, which a small rate must lower."""
    lr: float = 0.0
    """The learning rate in the end, after any backtracking."""


class OptimizerState:
    """Turns each gradient of one array or tensor into the direction to step against.

    The optimisers are torch's, with their default constants.
    """

    def __init__(self, optimizer: Optimizer) -> None:
        self._optimizer = optimizer
        self._steps, self._mean, self._square = 0, 0.0, 0.0

    def direction(self, gradient: Any) -> Any:
        if self._optimizer == "sgd":
            return gradient
        if self._optimizer == "momentum":
            self._mean = _MOMENTUM * self._mean + gradient
            return self._mean
        self._steps += 1
        self._mean += (1 - _BETA_1) * (gradient - self._mean)
        self._square += (1 - _BETA_2) * (gradient * gradient - self._square)
        spread = (self._square / (1 - _BETA_2**self._steps)) ** 0.5 + _EPSILON
        return self._mean / (1 - _BETA_1**self._steps) / spread

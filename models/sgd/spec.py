"""A site's gradient steps, as they are asked for and as they turn out."""

from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias

import numpy as np

from base.arrays import Array
from data.sites import Rows

Optimizer: TypeAlias = Literal["sgd", "momentum", "adam"]
MOMENTUM = 0.9


@dataclass(frozen=True)
class Steps:
    rate: float
    count: int
    batch: int = 0
    """Rows in a step; 0 is all."""
    optimizer: Optimizer = "sgd"

    def batched(self, rows: Rows) -> bool:
        return 0 < self.batch < len(rows)

    def batches(self, rows: Rows, seed: int) -> Array | None:
        """Return each step's rows, or None for all. An epoch visits no row twice."""
        if not self.batched(rows):
            return None
        rng, per_epoch = np.random.default_rng(seed), len(rows) // self.batch
        epochs = [rng.permutation(len(rows)) for _ in range(-(-self.count // per_epoch))]
        return np.array(epochs)[:, : per_epoch * self.batch].reshape(-1, self.batch)[: self.count]


@dataclass(frozen=True)
class Start:
    """One site's problem: its objective + pull / 2 * |w - centre|^2, from `weights`."""

    weights: Array
    rows: Rows
    seed: int = 0
    """Decides batches and dropout."""
    centre: Array | None = None
    pull: float = 0.0
    first: Array | None = None
    """`Trial.first`, if these weights have been tried on these rows."""

    @property
    def weight(self) -> int:
        """The factor in `Descent.update`."""
        return max(len(self.rows), 1)

    def after(self, descent: "Descent") -> Array:
        return np.asarray(self.weights + descent.update / self.weight)


class Trial(NamedTuple):
    """Weights, tried on rows."""

    losses: Array
    first: Array | None = None
    """The first layer's outputs, which spare training a product."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum()) / max(len(self.losses), 1)


class Descent(NamedTuple):
    update: Array
    """The change of the weights, times the number of rows: a site's term in an average."""
    before: float
    after: float
    """The objective at the start and at the end."""
    exact: bool
    """Whether these were plain steps down the very objective, which a small rate must lower."""

"""What every model offers, and what a trainable one adds."""

import math
from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence
from functools import cached_property
from itertools import accumulate, takewhile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, ClassVar, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, PlainSerializer, PlainValidator

from base.arrays import Array, Matrix, dots
from base.errors import FedkinError
from base.plugins import Plugin
from data.sites import Rows
from models.families.base import Family
from models.families.categorical import smoothed
from models.families.registry import FAMILIES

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

    @property
    def plugin(self) -> Plugin | None:
        """The user's file that defines it, as it was first read."""
        return None

    def from_copy(self, path: Path) -> Self:
        """Return this model, built from a copy of the user's file if it has one."""
        return self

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
        """Return named parameters as a flat vector. It is the inverse of `unpack`."""
        flat = []
        for name, shape in self.layout.items():
            stack = parameters[name].shape[: parameters[name].ndim - len(shape)]
            flat.append(parameters[name].reshape(*stack, math.prod(shape)))
        return np.concatenate(flat, axis=-1)


class Trial(NamedTuple):
    """Weights, tried on rows."""

    losses: Array
    first: Array | None = None
    """The first layer's outputs, which spare training a product."""

    @property
    def loss(self) -> float:
        return float(self.losses.sum()) / max(len(self.losses), 1)


_FamilyByName = Annotated[
    Family,
    PlainValidator(lambda x: x if isinstance(x, Family) else FAMILIES[x]),
    PlainSerializer(lambda family: family.name),
]


class Trainable(Model, frozen=True):
    """A model fitted by gradients.

    A site's objective is its mean loss + ridge * sum(penalised * weights^2).
    """

    family: _FamilyByName
    classes: int
    """0 if the target has none."""
    ridge: float

    dtype: ClassVar[type[np.floating]]
    learning_rates: ClassVar[tuple[float, ...]] = 0.3, 0.1, 0.03, 1.0
    """Those that `train.lr=auto` tries with plain SGD, in half decades, the usual one first.

    For counts and survival they are divided by the events per row, to the nearest half decade.
    Where no search runs, as in the first stage of `oneshot`, the usual one is taken.
    """

    @property
    def columns(self) -> int:
        """The number of outputs."""
        return self.family.columns(self.classes)

    @cached_property
    def penalised(self) -> Array:
        """1 for each weight that the ridge shrinks, and 0 for the others. It is read-only."""
        return np.broadcast_to(self.dtype(1), self.size)

    def __eq__(self, other: object) -> bool:
        # Pydantic would also compare the cached arrays.
        return isinstance(other, type(self)) and self.model_dump() == other.model_dump()

    def penalty(self, weights: Array) -> Array:
        """Return the ridge's term, for a flat vector or a stack of them."""
        return self.ridge * dots(self.penalised * weights, weights) if self.ridge else np.zeros(())

    @abstractmethod
    def random(self, rng: np.random.Generator) -> Array:
        """Draw weights."""

    def initial(self, rng: np.random.Generator) -> Array:
        """Return the weights that training starts from."""
        return self.random(rng)

    @abstractmethod
    def outputs(self, weights: Array, x: Matrix) -> Array:
        """Return (rows, columns) quantities or logits."""

    @abstractmethod
    def objective(self, weights: Array, rows: Rows) -> tuple[float, Array]:
        """Return the site's objective and its gradient."""

    def predict(self, weights: Array, x: Matrix) -> Array:
        return self.family.predict(self.outputs(weights, x))

    def trials(self, candidates: Sequence[Array], rows: Rows, shared: int = 0) -> list[Trial]:
        """Try each of several weights, which agree in their first `shared` entries."""
        return [Trial(self.losses(self.outputs(weights, rows.x), rows)) for weights in candidates]

    def trials_at(
        self, candidates: Sequence[Array], sites: Sequence[Rows], shared: int = 0
    ) -> list[list[Trial]]:
        """Do as `trials` for each of a few sites."""
        return [self.trials(candidates, rows, shared) for rows in sites]

    def loss(self, weights: Array, rows: Rows) -> float:
        """Return the mean loss, without the ridge; 0 for no rows."""
        return self.trials([weights], rows)[0].loss

    def losses(self, outputs: Array, rows: Rows) -> Array:
        outputs = outputs + self.offsets(rows)
        response, weights = self.family.response(rows.y, outputs), rows.weights
        return self.family.parts(outputs, response, weights.astype(outputs.dtype))

    def backward(self, outputs: Array, rows: Rows) -> tuple[float, Array]:
        """Return the mean loss, and its gradient with respect to the outputs."""
        outputs = outputs + self.offsets(rows)
        response = self.family.response(rows.y, outputs)
        if rows.smoothing is not None:
            response = smoothed(response, rows.smoothing)
        terms = outputs, response, rows.weights.astype(outputs.dtype)
        count = max(len(rows), 1)
        return float(self.family.value(*terms)) / count, self.family.gradient(*terms) / count

    def offsets(self, rows: Rows) -> Array:
        """Return what the rows' prior adds to the outputs."""
        if rows.prior is None:
            return np.zeros(self.columns, self.dtype)
        return (np.diff(rows.prior) if self.columns == 1 else rows.prior).astype(self.dtype)

    def head_tensors(self, head: int | str) -> Collection[str]:
        """Name the tensors of the last `head` layers. Each layer has a weight and a bias."""
        if isinstance(head, str):
            raise FedkinError(
                f"A linear model has no layer {head!r}. Unset ifca.head or fedrep.head, or choose "
                "a deeper model.name."
            )
        return [*self.layout][-2 * head :]

    def trunk_size(self, head: int | str) -> int:
        """Count the entries before the head. `build_model` has put the head last."""
        own = self.head_tensors(head)
        trunk = takewhile(lambda name: name not in own, self.layout)
        return sum(math.prod(self.layout[name]) for name in trunk)


def _views(layout: dict[str, tuple[int, ...]], weights: Array) -> dict[str, Array]:
    views, start = {}, 0
    for name, shape in layout.items():
        end = start + math.prod(shape)
        views[name] = weights[..., start:end].reshape(*weights.shape[:-1], *shape)
        start = end
    return views

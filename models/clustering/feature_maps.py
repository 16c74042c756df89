"""The first layer of a clustering map: from rows of length 1 to features that all sites share."""

from collections.abc import Mapping
from typing import Annotated, Literal, TypeAlias

import numpy as np
import scipy
from pydantic import BaseModel, Field

from base.arrays import Array, Matrix, unit_rows

Parameters: TypeAlias = Mapping[str, Array]
Layout: TypeAlias = dict[str, tuple[int, ...]]


class Identity(BaseModel, frozen=True):
    """The rows themselves."""

    name: Literal["linear"] = "linear"
    width: int

    def layout(self, inputs: int) -> Layout:
        return {}

    def apply(self, parameters: Parameters, x: Matrix) -> Matrix:
        return x


class Fourier(BaseModel, frozen=True):
    """Random features of a Gaussian kernel, less their mean."""

    name: Literal["fourier"] = "fourier"
    width: int

    def layout(self, inputs: int) -> Layout:
        return {"frequencies": (inputs, self.width), "phases": (self.width,), "mean": (self.width,)}

    def apply(self, parameters: Parameters, x: Matrix) -> Matrix:
        waves = np.cos(x @ parameters["frequencies"] + parameters["phases"])
        return unit_rows(unit_rows(waves) - parameters["mean"])


class Hidden(BaseModel, frozen=True):
    """A ReLU layer."""

    name: Literal["network"] = "network"
    width: int

    def layout(self, inputs: int) -> Layout:
        return {"hidden.weight": (self.width, inputs), "hidden.bias": (self.width,)}

    def apply(self, parameters: Parameters, x: Matrix) -> Matrix:
        hidden = x @ parameters["hidden.weight"].T + parameters["hidden.bias"]
        return unit_rows(np.maximum(hidden, 0))


class Landmarks(BaseModel, frozen=True):
    """A row's place among its nearest landmarks, in the diffusion coordinates of their graph."""

    name: Literal["landmarks"] = "landmarks"
    width: int
    landmarks: int
    nearest: int
    alike: int = 1
    """So many of the nearest get equal shares."""

    def layout(self, inputs: int) -> Layout:
        return {"landmarks": (self.landmarks, inputs), "coordinates": (self.landmarks, self.width)}

    def apply(self, parameters: Parameters, x: Matrix) -> Matrix:
        shared = shares(x, parameters["landmarks"], self.nearest, self.alike)
        return unit_rows(shared @ parameters["coordinates"])


def shares(x: Matrix, landmarks: Array, nearest: int, alike: int = 1) -> "scipy.sparse.csr_array":
    """Share each row among its `nearest` landmarks, by how much nearer they are than the next.

    The first `alike` of them count as no nearer than the last of those.
    """
    cosines, places = x @ landmarks.T, [-nearest - 1, -alike]
    following, top = np.hsplit(np.partition(cosines, places, axis=1)[:, places], 2)
    margins = cosines.clip(following, top) - following
    return scipy.sparse.csr_array(margins / np.maximum(margins.sum(axis=1, keepdims=True), 1e-9))


FeatureMap: TypeAlias = Annotated[
    Identity | Fourier | Hidden | Landmarks, Field(discriminator="name")
]

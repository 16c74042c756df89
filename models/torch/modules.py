"""Building a torch module from its blueprint, and checking that it suits the data."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple, Self

import numpy as np
import torch

from base.arrays import Json, Matrix, dense
from base.errors import FedkinError
from base.plugins import Plugin, arguments
from models.torch import architectures
from models.torch.blueprint import Blueprint
from models.torch.outputs import prediction

_BUILT_IN: dict[str, Callable[..., object]] = {"cnn": architectures.cnn, "mlp": architectures.mlp}
# Torch has one generator for all threads.
_GENERATOR = threading.RLock()
#: What made-up rows are filled with, in turn. Any one of these may be a sequence's padding.
FILLERS = 1, 2, 0
_REMEDIES = {
    "index out of range in self": "An Embedding takes ids from 0 to below its size, so enlarge it "
    "or number them from 0. If they are standardised numbers, set data.standardize=false.",
    "required positional argument": "It is given the rows alone, so work out any lengths or mask "
    "from them, as in `(x != 0).sum(1)`.",
    "Length of all samples": "A row is all padding. Remove it, or use `lengths.clamp(min=1)`.",
    "sorted in decreasing order": "Rows come in any order, so pass `enforce_sorted=False`.",
}


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed torch for a block, and leave the caller's generator as it was."""
    gpus = [device] if device.type == "cuda" else []
    with _GENERATOR, torch.random.fork_rng(gpus):
        torch.default_generator.manual_seed(seed % 2**63)
        for gpu in gpus:
            with torch.cuda.device(gpu):
                torch.cuda.manual_seed(seed % 2**63)
        yield


class Built(NamedTuple):
    module: torch.nn.Module
    rows: torch.Tensor
    """Two made-up rows that it takes."""
    evaluating: frozenset[str]
    """The layers that its function left in evaluation mode."""


@dataclass(frozen=True)
class Builder:
    """Builds the module of a blueprint, and calls it.

    It holds the content of the user's file, so that an edited file is another builder.
    """

    source: str
    plugin: Plugin | None
    options: str
    shape: tuple[int, ...]
    outputs: int

    @classmethod
    def of(cls, blueprint: Blueprint) -> Self:
        plugin = None if blueprint.source in _BUILT_IN else Plugin.read(blueprint.source)
        options = json.dumps(blueprint.options)
        return cls(blueprint.source, plugin, options, blueprint.shape, blueprint.classes or 1)

    def blamed(self, complaint: str) -> AbstractContextManager[None]:
        """Report an error in the user's code with its line, this complaint and any remedy."""
        return self.plugin.blamed(complaint, _REMEDIES) if self.plugin else nullcontext()

    def build(self, seed: int) -> Built:
        function, given = _call(self)
        with seeded(seed, torch.device("cpu")):
            with self.blamed("cannot be built"):
                module = function(**given)
            if not isinstance(module, torch.nn.Module):
                raise FedkinError(
                    f"{self.source} returns {type(module).__name__}, not a torch.nn.Module. "
                    "Return the module."
                )
            # A module that is in evaluation mode as a whole has merely been loaded.
            names = (name for name, layer in module.named_modules() if not layer.training)
            evaluating = frozenset(names if module.training else ())
            module.float().eval()
            with torch.no_grad():  # this also gives lazy layers their sizes
                return Built(module, self._accepted(module), evaluating)

    def _accepted(self, module: torch.nn.Module) -> torch.Tensor:
        """Make up rows that the module takes: floats or, if it will have none, integers."""
        errors, usable = dict[torch.dtype, FedkinError](), []
        for dtype in torch.float32, torch.int64:
            for filler in FILLERS:
                rows = self.inputs(np.full((2, math.prod(self.shape)), filler), dtype)
                try:
                    if self.forward(module, rows).isfinite().all():
                        return rows
                    usable.append(rows)
                except FedkinError as error:
                    errors.setdefault(dtype, error)
            if usable:
                return usable[0]
        raise errors[torch.int64 if "indices" in str(errors[torch.float32]) else torch.float32]

    def inputs(self, x: Matrix, dtype: torch.dtype = torch.float32) -> torch.Tensor:
        """Turn encoded rows into the module's input.

        Images are (rows, channels, height, width), unless only `inputs` was asked for.
        """
        rows, given = torch.tensor(dense(x), dtype=dtype), _call(self)[1]
        if len(self.shape) == 1 or ("inputs" in given and "shape" not in given):
            return rows
        images = rows.view(len(rows), *self.shape).movedim(-1, 1)
        return images.contiguous() if self.plugin else images  # users' modules call `view`

    def forward(self, module: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        """Return the module's prediction.

        A user's module gets a copy of the rows, since it may change them in place.
        """
        with self.blamed(f"fails on rows of the shape {tuple(inputs.shape)}"):
            returned = module(inputs.clone() if self.plugin else inputs)
        return prediction(returned, len(inputs), self.outputs, self.source)


@lru_cache(maxsize=4)
def _call(builder: Builder) -> tuple[Callable[..., object], Json]:
    """Return the function that builds the module, and its arguments."""
    function = builder.plugin.load() if builder.plugin else _BUILT_IN[builder.source]
    (*grid, channels), outputs = builder.shape, {"outputs": builder.outputs}
    offered = {"shape": (channels, *grid), "inputs": math.prod(builder.shape)}
    return function, arguments(function, offered | outputs, json.loads(builder.options))


@lru_cache(maxsize=4)
def layout(builder: Builder) -> dict[str, tuple[int, ...]]:
    """Name the parameters and floating-point buffers, in order.

    A tied one counts once, and one that holds infinities is a mask, which stays as it is built.
    """
    module, names = builder.build(0).module, dict[torch.Tensor, str]()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise FedkinError(f"{builder.source} has no parameters to train. Give it a layer.")
    for name, x in module.state_dict(keep_vars=True).items():
        if isinstance(x, torch.Tensor) and x.is_floating_point() and not x.isinf().any():
            names.setdefault(x, name)
    return {name: tuple(tensor.shape) for tensor, name in names.items()}

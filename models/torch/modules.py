"""Building a torch module from its blueprint, and checking that it suits the data."""

import json
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass
from functools import lru_cache
from typing import Self

import torch

from base.arrays import Json, Matrix, dense
from base.errors import FedkinError
from base.plugins import Plugin, arguments
from models.torch import architectures
from models.torch.blueprint import Blueprint

_BUILT_IN: dict[str, Callable[..., object]] = {"cnn": architectures.cnn, "mlp": architectures.mlp}
# Torch has one generator for all threads.
_GENERATOR = threading.RLock()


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


@dataclass(frozen=True)
class Builder:
    """A blueprint with its file's content, so that an edited file is another builder."""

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
        return self.plugin.blamed(complaint) if self.plugin else nullcontext()

    def build(self, seed: int) -> torch.nn.Module:
        function, given = _call(self)
        with seeded(seed, torch.device("cpu")):
            with self.blamed("cannot be built"):
                module = function(**given)
            if not isinstance(module, torch.nn.Module):
                raise FedkinError(
                    f"{self.source} returns {type(module).__name__}, not a torch.nn.Module. "
                    "Return the module."
                )
            # This also gives lazy layers their sizes.
            with torch.no_grad():
                self.forward(module.float().eval(), self.inputs(self.blank()))
        return module

    def blank(self) -> Matrix:
        return torch.zeros(2, math.prod(self.shape)).numpy()

    def inputs(self, x: Matrix) -> torch.Tensor:
        """Images are (rows, channels, height, width), unless only `inputs` was asked for."""
        rows, given = torch.tensor(dense(x), dtype=torch.float32), _call(self)[1]
        if len(self.shape) == 1 or ("inputs" in given and "shape" not in given):
            return rows
        images = rows.view(len(rows), *self.shape).movedim(-1, 1)
        return images.contiguous() if self.plugin else images  # users' modules call `view`

    def forward(self, module: torch.nn.Module, inputs: torch.Tensor) -> torch.Tensor:
        with self.blamed(f"fails on rows of the shape {tuple(inputs.shape)}"):
            outputs = module(inputs)
        wanted = (len(inputs), self.outputs)
        shape = tuple(outputs.shape) if isinstance(outputs, torch.Tensor) else None
        if shape != wanted and not (self.outputs == 1 and shape == wanted[:1]):
            raise FedkinError(
                f"For {len(inputs)} rows, {self.source} returns {shape or type(outputs).__name__}, "
                f"not a tensor of the shape {wanted}. Give its last layer `outputs` units."
            )
        return torch.reshape(outputs, wanted)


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
    module, names = builder.build(0), dict[torch.Tensor, str]()
    if not any(parameter.requires_grad for parameter in module.parameters()):
        raise FedkinError(f"{builder.source} has no parameters to train. Give it a layer.")
    for name, x in module.state_dict(keep_vars=True).items():
        if isinstance(x, torch.Tensor) and x.is_floating_point() and not x.isinf().any():
            names.setdefault(x, name)
    return {name: tuple(tensor.shape) for tensor, name in names.items()}

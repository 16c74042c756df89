"""Running a torch module on flat weights."""

from collections.abc import Callable, Iterable, Mapping
from contextlib import nullcontext
from copy import deepcopy
from functools import lru_cache

import numpy as np
import torch
from torch.nn.modules.batchnorm import _BatchNorm

from base.arrays import Array, Matrix
from base.errors import FedkinError
from models.torch.blueprint import Activations
from models.torch.modules import Builder, layout, seeded
from models.torch.outputs import to_logits
from models.torch.traits import set_mode, traits

#: Rows that are scored at once. It bounds the memory for a large site.
_CHUNK = 1024


class Runner:
    """One instance of a module, which loads flat weights and gives outputs and gradients."""

    def __init__(
        self, builder: Builder, device: str, last: Activations, names: tuple[str, ...]
    ) -> None:
        if device != "cpu" and int(device.partition(":")[2] or 0) >= torch.cuda.device_count():
            raise FedkinError(
                f"device={device} cannot be used: torch {torch.__version__} finds "
                f"{torch.cuda.device_count()} CUDA devices. Set device=cpu, or install torch for "
                "CUDA."
            )
        self._builder, self._device, self._last = builder, torch.device(device), last
        module, rows, _ = builder.build(0)
        self._module, self._dtype = module.to(device), rows.dtype
        if sorted(names) != sorted(layout(builder)):
            raise FedkinError(
                f"{builder.source} builds other layers than the run has weights for. Install the "
                "versions of its libraries that the run had."
            )
        self._names = names
        self.trained = [tensor for tensor in self._tensors() if tensor.requires_grad]
        # Integer buffers, such as `num_batches_tracked`, do not travel. They start afresh.
        self._counters = {
            k: x.clone() for k, x in module.named_buffers() if not x.is_floating_point()
        }
        self._training = False
        self.traits = traits(builder)

    def draw(self, seed: int) -> Array:
        """Return the weights of a module that is newly built with this seed."""
        return _flat(self._tensors(self._builder.build(seed).module))

    def copy(self, weights: Array) -> torch.nn.Module:
        self.load(weights)
        return deepcopy(self._module)

    def outputs(self, weights: Array, x: Matrix) -> Array:
        self.load(weights)
        with torch.no_grad():
            chunks = [
                self._forward(self.inputs(x[at : at + _CHUNK]), 0).cpu().numpy()
                for at in range(0, x.shape[0], _CHUNK)
            ]
        return np.concatenate(chunks or [np.empty((0, self._builder.outputs), np.float32)])

    def gradient(self) -> Array:
        grads = (torch.zeros_like(x) if x.grad is None else x.grad for x in self._tensors())
        return _flat(grad.to_dense() for grad in grads)

    def trainable(self) -> Array:
        """Return 1 for each entry of the flat vector that is trained, and 0 for the others."""
        return _flat(torch.full_like(x, x.requires_grad) for x in self._tensors())

    def weights(self) -> Array:
        return _flat(self._tensors())

    def load(self, weights: Array, batch: int | None = None) -> None:
        """Load the weights, to evaluate or, given the rows in a `batch`, to train."""
        counters = [(self._module.get_buffer(name), x) for name, x in self._counters.items()]
        with torch.no_grad():
            for tensor, values in (*self.pieces(weights), *counters):
                tensor.copy_(values)
                tensor.grad = None
        self._training = batch is not None
        set_mode(self._module, self._training, self.traits.eval_layers)
        if batch == 1:  # one row has no statistics, so BatchNorm uses its running ones
            for layer in self._module.modules():
                if isinstance(layer, _BatchNorm):
                    layer.eval()

    def backward(
        self,
        inputs: torch.Tensor,
        criterion: Callable[[Array], tuple[float, Array]],
        seed: int,
        pull: float,
        centres: Mapping[torch.Tensor, torch.Tensor | float],
    ) -> float:
        """Return the loss + pull * |tensor - centre|^2, and backpropagate it if torch is recording.

        `criterion` gives the loss and its gradient in the outputs, so that any family serves.
        """
        roots = [pull * (tensor - centre).square().sum() for tensor, centre in centres.items()]
        value, gradients = sum(x.item() for x in roots), [torch.ones_like(x) for x in roots]
        if len(inputs):
            roots.append(outputs := self._forward(inputs, seed))
            loss, gradient = criterion(outputs.numpy(force=True))
            value += loss
            gradients.append(torch.from_numpy(gradient).to(outputs))
        if torch.is_grad_enabled():
            with self._builder.blamed("fails in training"):
                torch.autograd.backward(roots, gradients)
        return value

    def _tensors(self, module: torch.nn.Module | None = None) -> list[torch.Tensor]:
        """Return the tensors of the flat vector, in order.

        They are looked up each time, because a module may replace a buffer as it trains.
        """
        tensors = (self._module if module is None else module).state_dict(keep_vars=True)
        return [tensors[name] for name in self._names]

    def pieces(self, weights: Array) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Pair each of the module's tensors with its part of `weights`."""
        flat, tensors = torch.from_numpy(np.require(weights, np.float32, "W")), self._tensors()
        pieces = flat.to(self._device).split_with_sizes([tensor.numel() for tensor in tensors])
        return [(t, piece.view(t.shape)) for t, piece in zip(tensors, pieces, strict=True)]

    def inputs(self, x: Matrix) -> torch.Tensor:
        return self._builder.inputs(x, self._dtype).to(self._device)

    def _forward(self, inputs: torch.Tensor, seed: int) -> torch.Tensor:
        with seeded(seed, self._device) if self.traits.stochastic else nullcontext():
            outputs = self._builder.forward(self._module, inputs)
        return to_logits(outputs, self._last[self._training], self._builder.outputs)


@lru_cache(maxsize=64)
def runner(
    builder: Builder, device: str, last: Activations, names: tuple[str, ...], thread: int
) -> Runner:
    """Return a thread's own runner, since a module holds one site's weights at a time."""
    return Runner(builder, device, last, names)


def _flat(tensors: Iterable[torch.Tensor]) -> Array:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu().numpy()

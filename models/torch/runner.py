"""Running a torch module on flat weights."""

import threading
from collections.abc import Callable, Iterable
from contextlib import nullcontext
from copy import deepcopy
from functools import lru_cache, partial, reduce

import numpy as np
import torch
from torch.nn import functional
from torch.nn.modules.batchnorm import _BatchNorm

from base.arrays import Array, Matrix
from base.errors import FedkinError
from data.sites import Rows
from models.sgd.spec import MOMENTUM, Descent, Optimizer, Start, Steps
from models.torch.modules import Builder, layout, seeded

#: Rows that are scored at once. It bounds the memory for a large site.
_CHUNK = 1024
_OPTIMIZERS: dict[Optimizer, Callable[..., torch.optim.Optimizer]] = {
    "momentum": partial(torch.optim.SGD, momentum=MOMENTUM),
    "adam": torch.optim.Adam,
}


def runner(builder: Builder, device: str) -> "Runner":
    """Return this thread's runner: a module holds one site's weights at a time."""
    return _runner(builder, device, threading.get_ident())


@lru_cache(maxsize=64)
def _runner(builder: Builder, device: str, thread: int) -> "Runner":
    index = int(device.partition(":")[2] or 0)
    if device != "cpu" and index >= torch.cuda.device_count():
        raise FedkinError(
            f"device={device} cannot be used: torch {torch.__version__} finds "
            f"{torch.cuda.device_count()} CUDA devices. Set device=cpu, or install torch for CUDA."
        )
    return Runner(builder, torch.device(device))


class Runner:
    def __init__(self, builder: Builder, device: torch.device) -> None:
        self._builder, self._device = builder, device
        self._module = builder.build(0).to(device)
        self._names = list(layout(builder))
        self._trained = [tensor for tensor in self._tensors() if tensor.requires_grad]
        buffers = self._module.named_buffers()
        self._counters = {name: x.clone() for name, x in buffers if not x.is_floating_point()}
        self._norms = [layer for layer in self._module.modules() if isinstance(layer, _BatchNorm)]
        with seeded(0, torch.device("cpu")), torch.no_grad():
            before = torch.get_rng_state()
            builder.forward(builder.build(0).train(), builder.inputs(builder.blank()))
            self._draws = not torch.equal(before, torch.get_rng_state())

    def draw(self, seed: int) -> Array:
        return _flat(self._tensors(self._builder.build(seed)))

    def copy(self, weights: Array) -> torch.nn.Module:
        self._load(weights)
        return deepcopy(self._module)

    def outputs(self, weights: Array, x: Matrix) -> Array:
        self._load(weights)
        with torch.no_grad():
            chunks = [
                self._forward(self._inputs(x[at : at + _CHUNK]), 0).cpu().numpy()
                for at in range(0, x.shape[0], _CHUNK)
            ]
        return np.concatenate(chunks or [np.empty((0, self._builder.outputs), np.float32)])

    def objective(self, weights: Array, rows: Rows, ridge: float) -> tuple[float, Array]:
        """Evaluate as in scoring: no dropout, and BatchNorm by its running statistics."""
        if not len(rows):
            return 0, np.zeros_like(weights)
        self._load(weights)
        loss = self._loss(self._inputs(rows.x), *self._targets(rows), 0)
        if ridge:
            loss = loss + ridge * sum(tensor.square().sum() for tensor in self._trained)
        with self._builder.blamed("fails in training"):
            torch.autograd.backward(loss)
        return loss.item(), _flat(
            torch.zeros_like(tensor) if tensor.grad is None else tensor.grad.to_dense()
            for tensor in self._tensors()
        )

    def descend(self, start: Start, steps: Steps, ridge: float) -> Descent:
        rows = start.rows
        if not (len(rows) or start.pull):
            return Descent(np.zeros_like(start.weights), 0, 0, exact=False)
        self._load(start.weights)
        self._module.train()
        if (steps.batch if steps.batched(rows) else len(rows)) == 1:
            for layer in self._norms:  # one row has no statistics
                layer.eval()
        loss_in, take_step = self._step_losses(start, steps), self._stepper(steps, 2 * ridge)
        losses = []
        with self._builder.blamed("fails in training"):
            for step in range(steps.count):
                losses.append(loss_in(step))
                torch.autograd.backward(losses[-1])
                take_step()
        update = _flat(self._tensors())
        update -= start.weights
        update *= start.weight
        # The last step's loss stands for the end's, unless it cannot be compared with the first.
        if steps.batched(rows) or self._draws or steps.count == 1:
            with torch.no_grad():
                losses.append(loss_in(0))
        after = losses[-1].item() if np.isfinite(update).all() else np.inf
        return Descent(update, losses[0].item(), after, exact=False)

    def _step_losses(self, start: Start, steps: Steps) -> Callable[[int], torch.Tensor]:
        """Return a function that gives the loss of a step's rows, with the pull to the centre."""
        inputs, (y, prior) = self._inputs(start.rows.x), self._targets(start.rows)
        batches, centres = steps.batches(start.rows, start.seed), []
        if start.centre is not None:
            centres = [pair for pair in self._pieces(start.centre) if pair[0].requires_grad]

        def loss_in(step: int) -> torch.Tensor:
            batch = slice(None) if batches is None else torch.from_numpy(batches[step])
            terms = [start.pull / 2 * (own - centre).square().sum() for own, centre in centres]
            if len(y):
                terms.append(self._loss(inputs[batch], y[batch], prior, start.seed + step))
            return reduce(torch.add, terms)

        return loss_in

    def _stepper(self, steps: Steps, decay: float) -> Callable[[], None]:
        """Return a function that steps against the gradients, and clears them."""

        @torch.no_grad()
        def plainly() -> None:  # on a small site, an optimiser's bookkeeping shows
            for tensor in self._trained:
                if tensor.grad is not None:
                    slope = torch.add(decay * tensor, tensor.grad) if decay else tensor.grad
                    tensor.sub_(slope, alpha=steps.rate)
                    tensor.grad = None

        def by_torch() -> None:
            optimizer.step()
            optimizer.zero_grad()

        if steps.optimizer == "sgd":
            return plainly
        optimizer = _OPTIMIZERS[steps.optimizer](self._trained, steps.rate, weight_decay=decay)
        return by_torch

    def _load(self, weights: Array) -> None:
        counters = [(self._module.get_buffer(name), x) for name, x in self._counters.items()]
        with torch.no_grad():
            for tensor, values in (*self._pieces(weights), *counters):
                tensor.copy_(values)
                tensor.grad = None
        self._module.eval()

    def _tensors(self, module: torch.nn.Module | None = None) -> list[torch.Tensor]:
        """Look them up each time: a module may replace a buffer as it trains."""
        tensors = (self._module if module is None else module).state_dict(keep_vars=True)
        return [tensors[name] for name in self._names]

    def _pieces(self, weights: Array) -> list[tuple[torch.Tensor, torch.Tensor]]:
        """Pair each of the module's tensors with its part of `weights`."""
        flat, tensors = torch.from_numpy(np.require(weights, np.float32, "W")), self._tensors()
        pieces = flat.to(self._device).split_with_sizes([tensor.numel() for tensor in tensors])
        return [(t, piece.view(t.shape)) for t, piece in zip(tensors, pieces, strict=True)]

    def _inputs(self, x: Matrix) -> torch.Tensor:
        return self._builder.inputs(x).to(self._device)

    def _targets(self, rows: Rows) -> tuple[torch.Tensor, torch.Tensor | None]:
        kind = torch.int64 if self._builder.outputs > 1 else torch.float32
        y = torch.tensor(rows.y, device=self._device).to(kind)
        if rows.prior is None:
            return y, None
        return y, torch.tensor(rows.prior, dtype=torch.float32, device=self._device)

    def _forward(self, inputs: torch.Tensor, seed: int) -> torch.Tensor:
        with seeded(seed, self._device) if self._draws else nullcontext():
            return self._builder.forward(self._module, inputs)

    def _loss(
        self, inputs: torch.Tensor, y: torch.Tensor, prior: torch.Tensor | None, seed: int
    ) -> torch.Tensor:
        outputs = self._forward(inputs, seed)
        if y.is_floating_point():
            return functional.mse_loss(outputs[:, 0], y)
        return functional.cross_entropy(outputs if prior is None else outputs + prior, y)


def _flat(tensors: Iterable[torch.Tensor]) -> Array:
    return torch.cat([tensor.detach().reshape(-1) for tensor in tensors]).cpu().numpy()

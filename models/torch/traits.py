"""Finding out how a module behaves by running it on made-up rows.

Much that matters for training it is only in its `forward`, and cannot be read from its layers.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import lru_cache, partial
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import nn
from torch.overrides import TorchFunctionMode

from base.errors import FedkinError
from models.torch.blueprint import Activation, Activations
from models.torch.modules import FILLERS, Builder, Built, seeded

#: Outputs that are free keep one sign over so many draws of weights once in 65,000 modules.
_DRAWS = 16
_ROUNDING = 1e-4


class Traits(NamedTuple):
    """What running a module has shown."""

    stochastic: bool
    """Whether it draws random numbers, as dropout does."""
    eval_layers: frozenset[str]
    """The layers that stay in evaluation mode while the others train."""
    ids: tuple[int, ...]
    """The inputs that it takes as integers."""
    last: Activations
    """For classes, its last activation in evaluation and in training."""
    span: tuple[float, float] | None
    """For other tasks, the least and greatest output if an activation confines them."""
    ordered: bool
    """Whether it has layers that read a row as a sequence."""
    stochastic_in_eval: bool
    """Whether it draws random numbers even in evaluation."""
    mixes_rows: bool
    """Whether, in evaluation, a row's output depends on the other rows."""


@lru_cache(maxsize=4)
def traits(builder: Builder) -> Traits:
    """Build the module and try it."""
    built = builder.build(0)
    module, rows = built.module, built.rows
    with seeded(0, torch.device("cpu")), torch.no_grad():
        stochastic_in_eval = _draws_random_numbers(builder, module, rows)
        mixes = not stochastic_in_eval and _mixes_rows(builder, built)
        ids = _ids(builder, built)
        eval_layers = _eval_layers(builder, built)
        stochastic = stochastic_in_eval or _draws_random_numbers(
            builder, set_mode(module, True, eval_layers), rows
        )
        outputs = partial(_outputs_under_random_weights, builder, built)
        last: Activations = "none", "none"
        span = None
        if builder.outputs == 1:
            span = _output_range(outputs(training=False))
        else:
            last = (
                _last_activation(outputs(training=False), builder.source),
                _last_activation(outputs(training=True), builder.source),
            )
    ordered = any(isinstance(x, nn.RNNBase | nn.RNNCellBase | nn.Conv1d) for x in module.modules())
    return Traits(stochastic, eval_layers, ids, last, span, ordered, stochastic_in_eval, mixes)


def set_mode(module: nn.Module, training: bool, eval_layers: Iterable[str] = ()) -> nn.Module:
    """Put a module in training or evaluation mode. The `eval_layers` always evaluate."""
    module.train(training)  # a user's own `train` may return nothing
    for name in eval_layers:
        module.get_submodule(name).training = False
    return module


def _draws_random_numbers(builder: Builder, module: nn.Module, rows: torch.Tensor) -> bool:
    before = torch.get_rng_state()
    builder.forward(module, rows)
    return not torch.equal(before, torch.get_rng_state())


def _mixes_rows(builder: Builder, built: Built) -> bool:
    """Say whether a row's output changes when the rows beside it do."""
    same = built.rows[:1].repeat_interleave(3, dim=0)
    for filler in FILLERS:
        others = same.clone()
        others[::2] = filler
        with suppress(FedkinError):
            first, second = (builder.forward(built.module, x)[1] for x in (same, others))
            if ((first - second).abs() > _ROUNDING * (1 + first.abs())).any():
                return True
    return False


class _Truncations(TorchFunctionMode):
    """Collects the fractions that any operation cuts off, as `long` and `round` do."""

    def __init__(self) -> None:
        super().__init__()
        self.fractions: list[torch.Tensor] = []
        self.cast = False

    def __torch_function__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        result, given = function(*args, **kwargs or {}), args[0] if args else None
        if isinstance(given, torch.Tensor) and isinstance(result, torch.Tensor):
            plain = given.layout == result.layout == torch.strided and not given.is_nested
            numbers = plain and given.is_floating_point() and result.dtype != torch.bool
            alike = numbers and given.shape == result.shape and result.device == given.device
            if alike and ((result == given.floor()) | (result == given.trunc())).all():
                self.fractions.append(given.remainder(1).flatten())
                self.cast |= not result.is_floating_point()
        return result


def _ids(builder: Builder, built: Built) -> tuple[int, ...]:
    """Return the inputs that the module takes as integers.

    Each input gets a fraction of its own, to see which are cut off. Under one filler, `ones_like`
    or `sign` would look the same, so all fillers that the module takes must agree.
    """
    width, found = math.prod(builder.shape), []
    if not built.rows.is_floating_point():
        return tuple(range(width))
    steps = 2 ** max(width.bit_length() + 3, 16)
    marks = (1 + np.random.default_rng(0).choice(steps // 4, width, replace=False)) / steps
    for filler in FILLERS:
        rows = builder.inputs(np.tile(filler + marks, (2, 1)))
        with suppress(FedkinError):
            with _Truncations() as seen:
                builder.forward(built.module, rows)
            cuts = [x.numpy(force=True) for x in seen.fractions if seen.cast]
            # Any other fraction is that of a number which the module has worked out.
            plain = [x for x in cuts if np.isin(x, np.append(marks, 0)).all()]
            found.append(np.isin(marks, np.concatenate([[], *plain])))
    return tuple(np.flatnonzero(np.all(found, axis=0)).tolist()) if found else ()


def _eval_layers(builder: Builder, built: Built) -> frozenset[str]:
    """Name the layers that the user has put in evaluation mode, or that are frozen.

    What lies between two frozen layers of a `Sequential` counts as frozen too.
    """
    module, ran = built.module, set[nn.Module]()
    plain = (x for x in module.modules() if not isinstance(x, torch.jit.ScriptModule))
    hooks = [x.register_forward_pre_hook(lambda layer, _: ran.add(layer)) for x in plain]
    try:
        with torch.enable_grad():
            outputs = builder.forward(set_mode(module, True), built.rows)
            torch.autograd.backward(outputs.sum())
    except RuntimeError:  # training will say what is wrong
        ran.clear()
    for hook in hooks:
        hook.remove()

    def frozen(layer: nn.Module) -> bool | None:
        """Say whether a layer is not trained, or None if it has no parameters.

        One that runs and gets no gradient is under `no_grad`, or detached.
        """
        if not (own := [*layer.parameters()]):
            return None
        idle = not ran.isdisjoint(layer.modules()) and all(x.grad is None for x in own)
        return idle or not any(x.requires_grad for x in own)

    eval_layers = {x for layer in module.modules() if frozen(layer) for x in layer.modules()}
    for chain in (x for x in module.modules() if isinstance(x, nn.Sequential)):
        states = [(at, state) for at, x in enumerate(chain) if (state := frozen(x)) is not None]
        for (start, first), (stop, second) in pairwise(states):
            if first and second:  # what lies between frozen layers is part of the backbone
                eval_layers |= {x for layer in [*chain][start:stop] for x in layer.modules()}
    return frozenset(
        name
        for name, layer in module.named_modules()
        if (layer in eval_layers or name in built.evaluating)
        # cuDNN's backward pass needs training mode, which without dropout changes nothing.
        and not (isinstance(layer, nn.RNNBase) and not layer.dropout)
    )


def _outputs_under_random_weights(
    builder: Builder, built: Built, training: bool
) -> Iterator[torch.Tensor]:
    """Yield the outputs under one random draw of the weights after another.

    Matrices only change their sign, so that no output overflows.
    """
    module, rows = set_mode(built.module, training), built.rows
    for _ in range(_DRAWS):
        with suppress(FedkinError):
            if (outputs := builder.forward(module, rows)).isfinite().all():
                yield outputs.clone()
        for x in filter(torch.is_floating_point, module.parameters()):
            if x.ndim < 2:
                x.normal_(0, 3)
            else:
                x.mul_(torch.randn(()).sign())


def _last_activation(outputs: Iterator[torch.Tensor], source: str) -> Activation:
    """Tell from these outputs whether the module ends in a softmax or a sigmoid.

    Outputs that lie between 0 and 1 whatever the weights are probabilities.
    """
    seen = []
    for x in outputs:
        if x.min() < 0 or x.max() > 1 + _ROUNDING:
            return "none"
        seen.append(x)
    if not seen:
        return "none"
    rows = torch.cat(seen)
    if (rows.sum(dim=1) - 1).abs().max() < _ROUNDING:
        if rows.shape[1] == 1:
            raise FedkinError(
                f"{source} returns 1 whatever its weights, as a softmax of one unit does. "
                "Remove it, or give the last layer `outputs` units."
            )
        return "softmax"
    return "sigmoid" if len(seen) > _DRAWS / 2 and rows.max() > rows.min() else "none"


def _output_range(outputs: Iterator[torch.Tensor]) -> tuple[float, float] | None:
    """Return the least and greatest of these outputs, if an activation seems to confine them."""
    low, high, count = math.inf, -math.inf, 0
    for x in outputs:
        low, high, count = min(low, x.min().item()), max(high, x.max().item()), count + 1
        if low < 0 < high and max(-low, high) > 1:
            return None
    saturated = max(-low, high) > 0.99  # as tanh is; small weights alone give small outputs
    return (low, high) if count > _DRAWS / 2 and high and (low * high >= 0 or saturated) else None

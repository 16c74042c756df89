"""A module's head: its last layers in the order in which they run, or the layers that are named."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase
from functools import lru_cache
from typing import Any

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from base.errors import FedkinError, listing
from base.section import split_names
from models.torch.modules import Builder, seeded


class _Operands(TorchDispatchMode):
    """Lists the tensors that operations take. Unlike hooks, it sees bare Parameters and scripts."""

    def __init__(self) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self.seen: list[Any] = []

    @classmethod
    def _should_skip_dynamo(cls) -> bool:
        return False  # or torch imports its compiler, which takes seconds

    def __torch_dispatch__(
        self,
        function: Callable[..., Any],
        types: object,
        args: Sequence[Any] = (),
        kwargs: Mapping[str, Any] | None = None,
    ) -> Any:
        for operand in args:
            self.seen += operand if isinstance(operand, list) else [operand]
        return function(*args, **kwargs or {})


@lru_cache(maxsize=8)
def head_tensors(builder: Builder, head: int | str) -> set[str]:
    """Name the parameters and buffers of the last `head` layers, or of the layers that it names.

    Only layers that get a gradient are counted, each where it runs last. The head has all that runs
    from the first of them on.
    """
    module, rows, _ = builder.build(0)
    with seeded(0, torch.device("cpu")), torch.enable_grad(), builder.blamed("fails in training"):
        with _Operands() as operands:
            outputs = builder.forward(module, rows)
        torch.autograd.backward(outputs.sum())
    names = defaultdict(list)  # a tied tensor has several
    for name, tensor in module.state_dict(keep_vars=True).items():
        if isinstance(tensor, torch.Tensor):
            names[tensor].append(name)
    used = (x for x in reversed(operands.seen) if isinstance(x, torch.Tensor) and x in names)
    ran = [*dict.fromkeys(used)][::-1]
    layers = {tensor: {*map(_layer, names[tensor])} for tensor in ran}

    if isinstance(head, str):
        chosen = []
        for wanted in split_names(head):
            found = [x for x in names if any(fnmatchcase(f"{k}.", f"{wanted}.*") for k in names[x])]
            if layers.keys().isdisjoint(found):
                known = dict.fromkeys(_layer(k) or k for x in ran for k in names[x])
                raise FedkinError(
                    f"{builder.source} runs no layer {wanted!r}. For ifca.head or fedrep.head, "
                    f"choose from these, which run in this order: {listing(known, 200)}."
                )
            chosen += found
    else:
        starts, first = set(), 0
        for at, tensor in enumerate(ran):
            if at and layers[tensor].isdisjoint(layers[ran[at - 1]]):
                first = at
            if tensor.grad is not None:
                starts.add(first)
        chosen = ran[min(sorted(starts)[-head:], default=0) :]
    # Layers that never run are not worth sharing by themselves.
    return {name for x in (names if {*chosen} >= {*ran} else chosen) for name in names[x]}


def _layer(name: str) -> str:
    """Return the name of the layer that holds a tensor."""
    return name.rpartition(".")[0].partition(".parametrizations.")[0]
